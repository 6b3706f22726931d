"""Analysts' verdicts on incidents. The table is append-only, so each can be undone.

A verdict is in force while its incident stays within the extent that it had when it was judged.
"""

import time
from dataclasses import dataclass

from tocsin.errors import TocsinError
from tocsin.records.finding import Severity
from tocsin.state.database import Database, count_change
from tocsin.state.incident_sync import write_extents
from tocsin.state.incidents import Incidents


@dataclass(frozen=True)
class Verdict:
    number: int
    incident: str
    is_attack: bool
    severity: str  # The incident's at the time.
    label: str  # The type of attack, where the analyst named one.
    note: str
    made: float  # Seconds since 1970, as is `undone`.
    undone: float | None


class Verdicts:
    def __init__(self, database: Database, incidents: Incidents) -> None:
        self._database = database
        self._incidents = incidents

    def record(self, incident: str, is_attack: bool, label: str = "", note: str = "") -> Verdict:
        """Idempotent: repeating the verdict in force adds no row, so one undo takes it back."""
        with self._database.transaction():
            entry = self._incidents[incident]
            for it in self._where("number = ?", entry.verdict_number):
                is_same = (it.is_attack, it.severity) == (is_attack, entry.severity)
                if is_same and label in ("", it.label) and note in ("", it.note):
                    return it
            extents = write_extents(self._incidents.sync.extents(entry.id))
            values = (entry.id, is_attack, entry.level, label, note, time.time(), extents)
            insert = "INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL, ?)"
            self._database.rows(insert, *values)
            self._incidents.sync.apply_verdict(entry.id)
            count_change(self._database)
            return self.history(entry.id)[-1]

    def undo(self, incident: str) -> None:
        """Take back an incident's verdict. The one before it, if any, stands again."""
        with self._database.transaction():
            id = self._incidents[incident].id
            if not (standing := self._where("incident = ? AND undone IS NULL", id)):
                raise TocsinError(f"Incident {id} has no verdict to undo.")
            undo = "UPDATE verdicts SET undone = ? WHERE number = ?"
            self._database.rows(undo, time.time(), standing[-1].number)
            self._incidents.sync.apply_verdict(id)
            count_change(self._database)

    def history(self, incident: str) -> list[Verdict]:
        """Oldest first, with those that were undone."""
        return self._where("incident = ?", incident)

    def standing(self) -> list[Verdict]:
        """The verdict in force on each incident that has one, oldest first."""
        return self._where("number IN (SELECT verdict_number FROM incidents)")

    def _where(self, condition: str, *values: object) -> list[Verdict]:
        columns = "number, incident, is_attack, level, label, note, made, undone"
        query = f"SELECT {columns} FROM verdicts WHERE {condition} ORDER BY number"
        return [
            Verdict(number, incident, bool(is_attack), str(Severity(level)), *rest)
            for number, incident, is_attack, level, *rest in self._database.rows(query, *values)
        ]
