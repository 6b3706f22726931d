"""Exceptions that analysts add as they work. Each applies at once, to stored incidents too."""

import json
import time
from dataclasses import asdict, dataclass

from tocsin.errors import TocsinError
from tocsin.state.database import Database
from tocsin.state.incidents import Entry, Filter, Incidents, standing_allowances
from tocsin.state.reach import covered_by
from tocsin.triage.allow_list import Allowance


@dataclass(frozen=True)
class Granted:
    number: int
    allowance: Allowance
    made: float  # Seconds since 1970, as is `undone`.
    undone: float | None
    hides: int  # Stored incidents.


class Exceptions:
    def __init__(self, database: Database, incidents: Incidents) -> None:
        self._database = database
        self._incidents = incidents

    def add(self, allowance: Allowance) -> Granted:
        with self._database.transaction():
            number = self._database.value(
                "INSERT INTO exceptions VALUES (NULL, ?, ?, NULL) RETURNING number",
                json.dumps(asdict(allowance)),
                time.time(),
            )
            self._hide(number, allowance)
            self._incidents.count_change()
            return self.history()[-1]

    def undo(self, number: int) -> None:
        """What changed while it was hidden was told to no one, so it counts as revised now."""
        undo = "UPDATE exceptions SET undone = ? WHERE number = ? AND undone IS NULL RETURNING made"
        free = "UPDATE incidents SET allowed_by = NULL WHERE allowed_by = ? RETURNING id, stored"
        with self._database.transaction():
            if (made := self._database.value(undo, time.time(), number)) is None:
                raise TocsinError(f"No exception with the number {number} is in force.")
            untold = [id for id, stored in self._database.rows(free, number) if stored >= made]
            revisions = [(self._incidents.count_change(), id) for id in untold]
            self._database.for_each("UPDATE incidents SET revision = ? WHERE id = ?", revisions)
            for other in standing_allowances(self._database).items():
                self._hide(*other)
            self._incidents.count_change()

    def standing(self) -> tuple[Allowance, ...]:
        return tuple(standing_allowances(self._database).values())

    def history(self) -> list[Granted]:
        """Oldest first, with those that were undone."""
        hidden = "SELECT allowed_by, count(*) FROM incidents WHERE allowed_by GROUP BY allowed_by"
        hides = dict(self._database.rows(hidden))
        rows = self._database.rows("SELECT * FROM exceptions ORDER BY number")
        return [
            Granted(number, Allowance(**json.loads(rule)), made, undone, hides.get(number, 0))
            for number, rule, made, undone in rows
        ]

    def would_hide(
        self, allowance: Allowance, limit: int | None = None, charts: bool = True
    ) -> list[Entry]:
        """Those not yet hidden that it covers, worst first."""
        covered = Filter(statuses=(), allowance=allowance)
        return list(self._incidents.each(covered, limit=limit, charts=charts))

    def _hide(self, number: int, allowance: Allowance) -> None:
        covered, values = covered_by(allowance)
        hide = f"UPDATE incidents SET allowed_by = ? WHERE allowed_by IS NULL AND {covered}"
        self._database.rows(hide, number, *values)
