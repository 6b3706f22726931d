"""Small records: named JSON values, and the log of runs."""

import json
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tocsin.records.detection import Detection
from tocsin.records.tally import Tally
from tocsin.state.database import Database


class Notes:
    """JSON values by name, such as the sensor's "health"."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str, default: Any = None) -> Any:
        value = self._database.value("SELECT value FROM notes WHERE name = ?", name)
        return default if value is None else json.loads(value)

    def put(self, name: str, value: Any) -> None:
        self._database.rows("REPLACE INTO notes VALUES (?, ?)", name, json.dumps(value))


@dataclass(frozen=True)
class Run:
    number: int
    command: str
    detection: Detection  # Without its incidents: what was read, and what could not be judged.
    stored: float  # Seconds since 1970.
    input: str = ""  # What it was given to read. Version 1 did not note that.


class Runs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(
        self, command: str, detection: Detection, number: int | None = None, input: str = ""
    ) -> int:
        """Add a run, or bring the one with this number up to date."""
        account: dict[str, Any] = vars(detection) | {"incidents": [], "hidden": [], "stories": []}
        account["tally"] = vars(detection.tally)
        account["input"] = input
        text = json.dumps(account, default=datetime.isoformat)
        replace = "REPLACE INTO runs VALUES (?, ?, ?, ?) RETURNING number"
        return int(self._database.value(replace, number, command, text, time.time()))

    def recent(self, limit: int = 20) -> list[Run]:
        """Newest first."""
        rows = self._database.rows("SELECT * FROM runs ORDER BY stored DESC LIMIT ?", limit)
        return [_run(*row) for row in rows]

    def expire(self, before: float) -> None:
        self._database.rows("DELETE FROM runs WHERE stored < ?", before)


def _run(number: int, command: str, text: str, stored: float) -> Run:
    account, empty = json.loads(text), vars(Tally())
    tally = Tally(**{name: type(empty[name])(kept) for name, kept in account["tally"].items()})
    times = {end: account[end] and datetime.fromisoformat(account[end]) for end in ("start", "end")}
    input = account.pop("input", "")
    return Run(number, command, Detection(**account | times | {"tally": tally}), stored, input)
