"""Exceptions that analysts add as they work. Each applies at once, to stored incidents too."""

import json
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice

from tocsin.errors import TocsinError
from tocsin.state.database import Database, count_change
from tocsin.state.exception_columns import covered_by, may_repeat
from tocsin.state.incident_sync import standing_exceptions, write_extents
from tocsin.state.incidents import Entry, Incidents
from tocsin.triage.allow_list import Allowance
from tocsin.triage.extent import Exemption


@dataclass(frozen=True)
class StoredException:
    number: int
    allowance: Allowance
    made: float  # Seconds since 1970, as is `undone`.
    undone: float | None
    hides: int  # Stored incidents.
    incident: str | None = None  # If set, it covers only this incident and its repeats.


class Exceptions:
    def __init__(self, database: Database, incidents: Incidents) -> None:
        self._database = database
        self._incidents = incidents

    def add(self, exception: Allowance | Exemption) -> StoredException:
        exemption = _as_exemption(exception)
        with self._database.transaction():
            covered = [id for id, _ in self._covered(exemption)]
            self._database.rows(
                "INSERT INTO exceptions VALUES (NULL, ?, ?, NULL, ?, ?)",
                json.dumps(asdict(exemption.allowance)),
                time.time(),
                exemption.incident,
                write_extents(exemption.extents),
            )
            self._rerank(covered)
            return self.history()[-1]

    def undo(self, number: int) -> None:
        undo = "UPDATE exceptions SET undone = ? WHERE number = ? AND undone IS NULL RETURNING 1"
        with self._database.transaction():
            if not self._database.value(undo, time.time(), number):
                raise TocsinError(f"No exception with the number {number} is in force.")
            hidden = self._database.rows("SELECT id FROM stories WHERE allowed_by = ?", number)
            self._rerank([id for (id,) in hidden])

    def standing(self) -> tuple[Allowance, ...]:
        return tuple(it.allowance for it in self.in_force().values())

    def in_force(self) -> dict[int, Exemption]:
        return standing_exceptions(self._database)

    def history(self) -> list[StoredException]:
        """Oldest first, with those that were undone."""
        hidden = "SELECT allowed_by, count(*) FROM incidents WHERE allowed_by NOT NULL GROUP BY 1"
        hides = dict(self._database.rows(hidden))
        rows = self._database.rows(
            "SELECT number, allowance, made, undone, incident FROM exceptions ORDER BY number"
        )
        return [
            StoredException(
                number, Allowance(**json.loads(rule)), made, undone, hides.get(number, 0), id
            )
            for number, rule, made, undone, id in rows
        ]

    def would_hide(self, exception: Allowance | Exemption, limit: int | None = None) -> list[Entry]:
        """The visible incidents, and parts of folded ones, that it covers, worst first."""
        exemption, found = _as_exemption(exception), {}
        for id, told_as in islice(self._covered(exemption), limit):
            if told_as in (id, exemption.incident):
                found[told_as] = self._incidents.get(told_as)
            elif part := self._incidents.stories.get(id):
                found[id] = Entry(**vars(part.incident), status=part.status)
        return list(filter(None, found.values()))

    def _covered(self, exemption: Exemption) -> Iterator[tuple[str, str]]:
        """The ids of stories that are not yet hidden, each with that of its incident."""
        condition, values = covered_by(exemption.allowance)
        repeats, hosts = may_repeat(exemption.extents)
        query = (
            f"SELECT id, told_as FROM stories WHERE {condition} AND allowed_by IS NULL "
            f"AND told_as IS NOT NULL AND {repeats} "
            "ORDER BY (SELECT score FROM incidents WHERE id = told_as) DESC, start, id"
        )
        # No column holds extents or accounts, so those are checked on the story itself.
        is_exact = not exemption.extents and exemption.allowance.account is None
        for id, told_as in self._database.rows(query, *values, *hosts):
            if is_exact or any(
                exemption.covers(it.story)
                for it in self._incidents.stories.where("id = ?", id, contacts=False, charts=False)
            ):
                yield id, told_as

    def _rerank(self, ids: list[str]) -> None:
        self._incidents.sync.rerank(ids)
        count_change(self._database)


def _as_exemption(exception: Allowance | Exemption) -> Exemption:
    return exception if isinstance(exception, Exemption) else Exemption(exception)
