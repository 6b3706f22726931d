"""The outbox: the changes that each destination has yet to receive.

A destination is a place in the order of revisions. So an incident is in the outbox from the moment
that it is stored, and one that changes while a destination is down waits there only once.
One that the destination would not take is deferred, so that it holds up none behind it.
"""

from collections.abc import Iterable

from tocsin.state.database import Database
from tocsin.state.incidents import Entry, Incidents

_WAITING = "allowed_by IS NULL AND revision > (SELECT delivered FROM outbox WHERE destination = ?)"
_DEFERRED = "SELECT incident FROM deliveries WHERE destination = ? AND deferred IS NOT NULL"
_NOT_HIDDEN = "(SELECT allowed_by FROM incidents WHERE id = incident) IS NULL"


class Outbox:
    def __init__(self, database: Database, incidents: Incidents) -> None:
        self._database = database
        self._incidents = incidents

    def subscribe(self, destination: str) -> None:
        """A new destination is told of changes from now on. A known one keeps its place."""
        self._database.rows(
            "INSERT OR IGNORE INTO outbox SELECT ?, count FROM changes", destination
        )

    def waiting(self, destination: str, limit: int) -> list[Entry]:
        return self._incidents.where(f"{_WAITING} ORDER BY revision LIMIT ?", destination, limit)

    def next_deferred(self, destination: str) -> Entry | None:
        """The one that has waited longest since it was last tried."""
        first = f"id = ({_DEFERRED} AND {_NOT_HIDDEN} ORDER BY deferred LIMIT 1)"
        unchanged = f"{first} AND NOT ({_WAITING})"  # Or it takes its turn among the changes.
        return next(iter(self._incidents.where(unchanged, destination, destination)), None)

    def backlog(self, destination: str) -> int:
        waiting = f"SELECT id FROM incidents WHERE {_WAITING}"
        count = f"SELECT count(*) FROM ({waiting} UNION {_DEFERRED} AND {_NOT_HIDDEN})"
        return int(self._database.value(count, destination, destination))

    def level_sent(self, destination: str, id: str) -> int:
        """The worst severity with which an incident has been sent there, or 0 if never."""
        level = "SELECT level FROM deliveries WHERE incident = ? AND destination = ?"
        return int(self._database.value(level, id, destination) or 0)

    def delivered(self, destination: str, revision: int) -> None:
        advance = "UPDATE outbox SET delivered = max(delivered, ?) WHERE destination = ?"
        self._database.rows(advance, revision, destination)

    def note_sent(self, destination: str, entries: Iterable[Entry]) -> None:
        self._database.for_each(
            "INSERT INTO deliveries SELECT id, ?, ?, NULL FROM incidents WHERE id = ? "
            "ON CONFLICT DO UPDATE SET level = max(level, excluded.level)",
            [(destination, int(entry.level), entry.id) for entry in entries],
        )

    def defer(self, destination: str, entries: Iterable[Entry]) -> None:
        """Move entries to the end of the destination's retry queue."""
        last = "SELECT max(deferred) FROM deliveries WHERE destination = ? AND deferred IS NOT NULL"
        place = (self._database.value(last, destination) or 0) + 1
        self._database.for_each(
            "INSERT INTO deliveries SELECT id, ?, 0, ? FROM incidents WHERE id = ? "
            "ON CONFLICT DO UPDATE SET deferred = excluded.deferred",
            [(destination, place, entry.id) for entry in entries],
        )

    def stop_deferring(self, destination: str, entries: Iterable[Entry]) -> None:
        self._database.for_each(
            "UPDATE deliveries SET deferred = NULL WHERE incident = ? AND destination = ?",
            [(entry.id, destination) for entry in entries],
        )
