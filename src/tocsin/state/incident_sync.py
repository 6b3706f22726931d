"""Keeps the stored incidents equal to what `triage.ranking` makes of the stories."""

import json
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from tocsin.kinds import kind_of
from tocsin.records import address_sets
from tocsin.records.incident import Incident
from tocsin.state.database import LISTED, Database, count_change
from tocsin.state.intrusions import Intrusions
from tocsin.state.stories import Status, StoryTable
from tocsin.triage.allow_list import Allowance
from tocsin.triage.extent import Exemption, Extent
from tocsin.triage.intrusions import can_take_part
from tocsin.triage.ranking import SAME_ATTACK, RankedIncident, Witness, rank_incidents

_SLACK = SAME_ATTACK.total_seconds()
# These stories, and those that accuse the same host at about the same time.
_WITH_WITNESSES = f"""
    SELECT number FROM stories WHERE id IN {LISTED} UNION
    SELECT other.number FROM (
        SELECT host, min(start) AS since, max("end") AS until FROM stories
        WHERE id IN {LISTED} GROUP BY host, day
    ) JOIN stories AS other USING (host)
    WHERE other.start <= until + {_SLACK} AND other."end" >= since - {_SLACK}
"""
# Only stories of one kind, day and pool are folded together.
_WITH_FOLDS = f"""
    SELECT id, told_as FROM stories WHERE (kind, day, pool) IN (
        SELECT kind, day, pool FROM stories WHERE number IN ({_WITH_WITNESSES})
    )
"""
_ONLY_WITNESSES = f"""
    SELECT host, kind, level, start, "end", allowed_by IS NOT NULL FROM stories
    WHERE number IN ({_WITH_WITNESSES}) AND id NOT IN {LISTED} AND told_as IS NOT NULL
"""
# Charts are most of a document and play no part in ranking, so they never pass through Python.
_WITH_CHART = """
    SELECT json_set(?, '$.chart', json_extract(document, '$.chart'))
    FROM stories JOIN details USING (number) WHERE id = ?
"""


class IncidentSync:
    """Call its methods in a transaction."""

    def __init__(self, database: Database, stories: StoryTable) -> None:
        self._database, self._stories = database, stories

    def dependents(self, ids: Iterable[str]) -> dict[str, str | None]:
        """The stories that must be ranked again when these change, each with its incident's id."""
        listed = json.dumps(list(ids))
        return dict(self._database.rows(_WITH_FOLDS, listed, listed))

    def rerank(
        self,
        ids: Iterable[str],
        keep_withdrawn: bool = False,
        also: dict[str, str | None] | None = None,
    ) -> None:
        """Bring up to date the incidents that depend on some stories.

        `also` is what they had a bearing on before they changed. An incident that is no longer
        told is deleted, unless someone must learn that it was withdrawn, or with `keep_withdrawn`.
        """
        database, earlier = self._database, self.dependents(ids) | (also or {})
        listed = json.dumps(list(earlier))
        condition = f"status != 'withdrawn' AND id IN {LISTED}"
        stories = self._stories.where(condition, listed, contacts=False, charts=False)
        ongoing = {it.incident.id for it in stories if it.status == "open"}
        hosts = {it.incident.id: it.incident.sources + it.incident.targets for it in stories}
        standing = database.rows("SELECT DISTINCT incident FROM verdicts WHERE undone IS NULL")
        judged = {id for (id,) in standing}
        witnesses = [_witness(*row) for row in database.rows(_ONLY_WITNESSES, *3 * [listed])]
        now = rank_incidents(
            (it.story for it in stories), standing_exceptions(database), judged, witnesses
        )
        places = {id: (it.incident.id, it.allowed_by) for it in now for id in it.stories}
        database.for_each(
            "UPDATE stories SET told_as = ?, allowed_by = ? "
            "WHERE id = ? AND (told_as, allowed_by) IS NOT (?, ?)",
            [(*(place := places.get(id, (None, None))), id, *place) for id in earlier],
        )
        changed = []
        for it in now:
            status: Status = "closed" if ongoing.isdisjoint(it.stories) else "open"
            is_changed = self._write(it, status, {host for id in it.stories for host in hosts[id]})
            if it.incident.id in judged:
                is_changed |= self._note_verdict(it.incident.id)
            changed += [it.incident.id] * is_changed
        gone = set(filter(None, earlier.values())) - {it.incident.id for it in now}
        self._retire(gone, keep_withdrawn)
        Intrusions(database).update([*changed, *gone])

    def extents(self, id: str) -> list[Extent]:
        return [Extent.of(story) for story in self._stories.told_as(id)]

    def apply_verdict(self, id: str) -> None:
        is_false = "SELECT verdict IS 0 FROM incidents WHERE id = ?"
        was_false = self._database.value(is_false, id)
        if self._note_verdict(id) and self._database.value(is_false, id) != was_false:
            Intrusions(self._database).update([id])

    def _note_verdict(self, id: str) -> bool:
        """Apply an incident's latest verdict, unless the incident has outgrown it.

        Like `_write`, it returns whether anything changed.
        """
        latest = self._database.rows(
            "SELECT number, is_attack, level, extents FROM verdicts "
            "WHERE incident = ? AND undone IS NULL ORDER BY number DESC LIMIT 1",
            id,
        )
        verdict = None, None
        for number, is_attack, level, stored in latest:
            seen = read_extents(stored)
            score = self._database.value("SELECT score FROM incidents WHERE id = ?", id)
            if (is_attack or int(score) <= level) and all(
                any(it.bears_out(is_attack, now) for it in seen) for now in self.extents(id)
            ):
                verdict = is_attack, number
        update = "UPDATE incidents SET verdict = ?, verdict_number = ? WHERE id = ?"
        update += " AND verdict_number IS NOT ? RETURNING 1"
        return bool(self._database.value(update, *verdict, id, verdict[1]))

    def _write(self, it: RankedIncident, status: Status, hosts: set[str]) -> bool:
        database, incident = self._database, it.incident
        chartless = json.dumps(incident.to_dict(), allow_nan=False)
        document = database.value(_WITH_CHART, chartless, it.stories[0])
        # What changed while it was hidden was told to no one, so it counts as revised once shown.
        same = database.rows(
            "SELECT allowed_by, stored >= (SELECT made FROM exceptions WHERE number = allowed_by) "
            "FROM incidents JOIN documents USING (number) "
            "WHERE id = ? AND status = ? AND json(document) = ?",
            *(incident.id, status, document),
        )
        for allowed_by, is_untold in same:
            if allowed_by == it.allowed_by:
                return False
            if not is_untold:
                hide = "UPDATE incidents SET allowed_by = ? WHERE id = ?"
                database.rows(hide, it.allowed_by, incident.id)
                return True
        copied = ("id", "kind", "subject", "severity", "score", "summary")
        row = {name: getattr(incident, name) for name in copied} | {
            "start": incident.start.timestamp(),
            '"end"': incident.end.timestamp(),
            "status": status,
            "allowed_by": it.allowed_by,
            "revision": count_change(database),
            "stored": time.time(),
            **derived_columns(incident),
        }
        number = database.upsert("incidents", "id", row)
        database.rows("REPLACE INTO documents VALUES (?, ?)", number, document)
        old = {it for (it,) in database.rows("SELECT address FROM hosts WHERE number = ?", number)}
        new = {address_sets.pack([host]) for host in hosts}
        remove = "DELETE FROM hosts WHERE address = ? AND number = ?"
        database.for_each(remove, [(address, number) for address in old - new])
        database.for_each("INSERT INTO hosts VALUES (?, ?)", [(it, number) for it in new - old])
        return True

    def _retire(self, ids: Collection[str], keep_withdrawn: bool) -> None:
        database = self._database
        has_listeners = keep_withdrawn or database.value("SELECT 1 FROM outbox")
        is_known = (
            "SELECT (? AND allowed_by IS NULL) OR id IN (SELECT incident FROM verdicts) "
            "OR EXISTS (SELECT 1 FROM deliveries WHERE incident = id) FROM incidents WHERE id = ?"
        )
        withdraw = (
            "UPDATE incidents SET status = 'withdrawn', allowed_by = NULL, "
            "revision = ?, stored = ? WHERE id = ?"
        )
        for id in sorted(ids):
            if database.value("SELECT 1 FROM stories WHERE told_as = ?", id):
                continue
            revision = count_change(database)
            if database.value(is_known, bool(has_listeners), id):
                database.rows(withdraw, revision, time.time(), id)
            else:
                database.rows("DELETE FROM incidents WHERE id = ?", id)


def _witness(host: str, kind: str, level: int, start: float, end: float, hidden: int) -> Witness:
    since, until = (datetime.fromtimestamp(it, UTC) for it in (start, end))
    return Witness(host, kind, level, since, until, bool(hidden))


def derived_columns(incident: Incident) -> dict[str, str | None]:
    """`words` is what the pages show of an incident, for a search by text."""
    users = [user for some in incident.users.values() for user in some]
    words = [incident.summary, incident.id, incident.kind, kind_of(incident.kind).noun]
    words += [*incident.names.values(), *incident.selector.domains, *users, *incident.accounts]
    source = incident.sources[0] if can_take_part(incident) else None
    return {"source": source, "words": "\n".join(dict.fromkeys(words)).casefold()}


def standing_exceptions(database: Database) -> dict[int, Exemption]:
    rows = database.rows(
        "SELECT number, allowance, incident, extents FROM exceptions WHERE undone IS NULL"
    )
    return {
        number: Exemption(Allowance(**json.loads(allowance)), incident, read_extents(extents))
        for number, allowance, incident, extents in rows
    }


def write_extents(extents: Iterable[Extent]) -> str:
    return json.dumps([extent.to_dict() for extent in extents])


def read_extents(text: str) -> list[Extent]:
    return [Extent.from_dict(values) for values in json.loads(text)]
