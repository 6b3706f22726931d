"""Each host's risk score and incidents, from the stored incidents."""

import json
import threading
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import polars as pl

from tocsin.hunting.scope import Scope
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.finding import Severity
from tocsin.records.incident import Incident
from tocsin.state.directory import State
from tocsin.state.incidents import QUEUE, Filter
from tocsin.triage.risk import risks

MAX_INCIDENTS = 100  # Listed for one host.
_SCHEMA = pl.Schema(
    {
        "address": ADDRESS,
        "risk": pl.Float64(),
        "is_accused": pl.Boolean(),
        "incidents": pl.List(pl.String),
    }
)
_DETAILS = """
SELECT number, id, kind, severity, score, start,
    json_extract(document, '$.sources', '$.targets', '$.log_odds')
FROM incidents JOIN documents USING (number) WHERE number IN (SELECT value FROM json_each(?))
"""


class _RiskFields(NamedTuple):
    """The fields of an incident that risk depends on. The rest is slow to parse."""

    id: str
    kind: str
    level: Severity
    score: float
    start: float
    sources: list[str]
    targets: list[str]
    log_odds: float | None


class _RiskCache:
    """Updates incrementally: it reads only changed incidents, and rescores only their hosts."""

    def __init__(self, wanted: Filter) -> None:
        self._wanted, self._lock, self._changes = wanted, threading.Lock(), -1
        self._revisions: set[tuple[int, int]] = set()
        self._incidents: dict[int, _RiskFields] = {}
        self._by_host: defaultdict[str, set[int]] = defaultdict(set)
        self._table = pl.DataFrame(schema=_SCHEMA)

    def table(self, state: State) -> pl.DataFrame:
        with self._lock, state.database.snapshot():
            if (changes := state.incidents.changes) != self._changes:
                hosts = {host: to_number(host) for host in self._read_changes(state)}
                is_stale = pl.col("address").is_in(
                    pl.Series(hosts.values(), dtype=ADDRESS).implode()
                )
                rows = [(it, *self._row(host)) for host, it in hosts.items() if self._by_host[host]]
                fresh = pl.DataFrame(rows, _SCHEMA, orient="row")
                self._table, self._changes = self._table.remove(is_stale).vstack(fresh), changes
            return self._table

    def _read_changes(self, state: State) -> set[str]:
        """Read the changed incidents, and return their hosts."""
        condition, values = self._wanted.sql()
        query = f"SELECT number, revision FROM incidents WHERE {condition} AND verdict IS NOT 0"
        now = set(map(tuple, state.database.rows(query, *values)))
        new = json.dumps([number for number, _ in now - self._revisions])
        details, touched = state.database.rows(_DETAILS, new), set()
        for number, _ in self._revisions - now:
            old = self._incidents.pop(number)
            for host in (*old.sources, *old.targets):
                self._by_host[host].discard(number)
                touched.add(host)
        for number, id, kind, severity, score, start, rest in details:
            incident = _RiskFields(
                id, kind, Severity[severity.upper()], score, start, *json.loads(rest)
            )
            self._incidents[number] = incident
            for host in (*incident.sources, *incident.targets):
                self._by_host[host].add(number)
                touched.add(host)
        self._revisions = now
        return touched

    def _row(self, host: str) -> tuple[float, bool, list[str]]:
        incidents = (self._incidents[number] for number in self._by_host[host])
        own = sorted(incidents, key=lambda it: (-it.score, it.start, it.id))
        against = [it._replace(sources=[host]) for it in own if host in it.sources]
        return (
            risks(cast(list[Incident], against)).get(host, 0.0),
            any(it.level > Severity.LOW for it in against),
            [it.id for it in own[:MAX_INCIDENTS]],
        )


# Kept for each open directory, since the console asks for every page.
_CACHES: WeakKeyDictionary[State, _RiskCache] = WeakKeyDictionary()


def host_risks(scope: Scope) -> pl.DataFrame:
    """A row for each host. Incidents that were withdrawn, allowed or marked false are left out.

    `incidents` name the host on either side, worst first. `is_accused`: it is accused above `low`.
    """
    state, asked = scope.state, scope.asked
    if not (asked.since or asked.until) and (state in _CACHES or len(asked.hosts) != 1):
        cache = _CACHES.setdefault(state, _RiskCache(QUEUE))
    else:
        host = str(asked.hosts[0]) if len(asked.hosts) == 1 else None
        cache = _RiskCache(replace(QUEUE, host=host, since=asked.since, until=asked.until))
    return scope.of_hosts(cache.table(state).lazy(), "address").collect()
