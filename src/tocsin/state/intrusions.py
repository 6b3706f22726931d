"""Keeps the stored intrusions equal to what `triage.intrusions` makes of the queue.

Incidents that were allowed, withdrawn or marked false are part of none.
"""

import json
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import cast

import msgspec

from tocsin.kinds import declared
from tocsin.records import address_sets
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence
from tocsin.records.incident import Incident
from tocsin.records.intrusion import Hop, Intrusion
from tocsin.state.database import LISTED, Database, count_change
from tocsin.triage.hops import is_hop_kind
from tocsin.triage.intrusions import MAX_LISTED, intrusions
from tocsin.triage.ranking import SAME_ATTACK

_COUNTS = (
    "status != 'withdrawn' AND incidents.allowed_by IS NULL "
    "AND verdict IS NOT 0 AND source IS NOT NULL"
)
_SHRUNK = """
    SELECT id FROM intrusions
    WHERE size != (SELECT count(*) FROM incidents WHERE intrusion = intrusions.id)
"""
_IS_ACCUSED = f"SELECT 1 FROM incidents WHERE source = ? AND start BETWEEN ? AND ? AND {_COUNTS}"
# A hop links what begins between these two times.
_WINDOW = f'start, "end" + {SAME_ATTACK.total_seconds() + 1}'
_HOPS = f"FROM incidents JOIN hosts USING (number) WHERE +kind IN {LISTED} AND {_COUNTS}"
_HOPS_FROM = f"SELECT address, {_WINDOW} {_HOPS} AND source = ?"
_HOPS_TO = f"SELECT source, {_WINDOW} {_HOPS} AND address = ? AND source != ?"


class _Domains(msgspec.Struct, gc=False):
    domains: list[str] = []


class _Member(msgspec.Struct, gc=False):
    """The fields of an incident that intrusions depend on. The rest is slow to parse."""

    id: str
    kind: str
    severity: str
    start: datetime
    end: datetime
    sources: list[str]
    source_count: int
    targets: list[str]
    target_count: int
    evidence_json: msgspec.Raw = msgspec.field(name="evidence")
    selector: _Domains
    names: dict[str, str] = {}
    users: dict[str, list[str]] = {}
    hops: list[Hop] = []

    level, accounts = Incident.level, Incident.accounts

    @property
    def evidence(self) -> list[Evidence]:
        return [Evidence(**it) for it in json.loads(bytes(self.evidence_json))]


_read_member = msgspec.json.Decoder(_Member).decode


class Intrusions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id: str) -> Intrusion | None:
        return read_intrusion(self._database.value("SELECT body FROM intrusions WHERE id = ?", id))

    def waiting(self, limit: int) -> list[Intrusion]:
        """Those with an incident that waits for review, worst first."""
        members = "FROM incidents WHERE intrusion = intrusions.id"
        rows = self._database.rows(
            f"SELECT id FROM intrusions WHERE EXISTS (SELECT 1 {members} AND verdict IS NULL) "
            f"ORDER BY (SELECT max(score) {members}) DESC, id LIMIT ?",
            limit,
        )
        return list(filter(None, (self.get(id) for (id,) in rows)))

    def update(self, changed: Iterable[str] = ()) -> None:
        """Relink after these incidents changed or any were deleted, in the same transaction."""
        database, ids = self._database, json.dumps(list(changed))
        theirs = f"SELECT intrusion FROM incidents WHERE id IN {LISTED} UNION {_SHRUNK}"
        touched = f"id IN {LISTED} AND {_COUNTS} OR intrusion IN ({theirs})"
        seeds = database.rows(f"SELECT DISTINCT source FROM incidents WHERE {touched}", ids, ids)
        hosts = json.dumps(self._linked_hosts({host for (host,) in seeds if host}))
        rows = database.each(
            "SELECT document FROM incidents JOIN documents USING (number) "
            f"WHERE source IN {LISTED} AND {_COUNTS}",
            hosts,
        )
        now = intrusions(cast(Incident, _read_member(document)) for (document,) in rows)
        before = database.rows(
            "SELECT id, intrusion FROM incidents WHERE intrusion IS NOT NULL "
            f"AND (source IN {LISTED} OR intrusion IN ({theirs}))",
            hosts,
            ids,
        )
        stored = {name: self.get(name) for name in {name for _, name in before}}
        self._write({id: stored[name] for id, name in before}, now)

    def _linked_hosts(self, seeds: set[str]) -> list[str]:
        """The accused hosts that made or followed a hop, and that hops connect with the seeds."""
        database, kinds = self._database, json.dumps(list(filter(is_hop_kind, declared())))
        linked, queue = [], list(seeds)

        def is_accused(*host_and_window: object) -> bool:
            return bool(database.value(_IS_ACCUSED, *host_and_window))

        for host in queue:
            made = database.rows(_HOPS_FROM, kinds, host)
            met = database.rows(_HOPS_TO, kinds, address_sets.pack([host]), host)
            aims = [(to_text(int.from_bytes(address)), *window) for address, *window in made]
            targets = {it[0] for it in aims if it[0] not in seeds and is_accused(*it)}
            origins = {it for it, *window in met if it in seeds or is_accused(host, *window)}
            linked += [host] if made or origins else []
            new = (targets | origins) - seeds
            seeds |= new
            queue += new
        return linked

    def _write(self, before: dict[str, Intrusion | None], now: dict[str, Intrusion]) -> None:
        database, stored = self._database, {it.id: it for it in before.values() if it}
        distinct = {it.id: it for it in now.values()}
        changed = {id: it for id, it in distinct.items() if it != stored.get(id)}
        rows = [(id, it.incident_count, json.dumps(it.to_dict())) for id, it in changed.items()]
        database.for_each("REPLACE INTO intrusions VALUES (?, ?, ?)", rows)
        for id in sorted(before.keys() | now.keys()):
            it, old = now.get(id), before.get(id)
            # Without the limit, each new victim of a worm would have all the others sent again.
            has_stayed = it and old and it.id == old.id
            if has_stayed and (now[id].id not in changed or now[id].incident_count > MAX_LISTED):
                continue
            revise = "UPDATE incidents SET intrusion = ?, revision = ? WHERE id = ?"
            database.rows(revise, it and it.id, count_change(database), id)
        database.rows(f"DELETE FROM intrusions WHERE id IN ({_SHRUNK})")


@lru_cache(maxsize=64)  # Each of its incidents brings the same text.
def read_intrusion(body: str | None) -> Intrusion | None:
    return Intrusion.from_dict(json.loads(body)) if body else None
