"""Each host's risk and incidents, from the stored incidents that still stand."""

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
        "grave": pl.Boolean(),
        "incidents": pl.List(pl.String),
    }
)
_DETAILS = """
SELECT number, id, kind, severity, score, start,
    json_extract(document, '$.sources', '$.targets', '$.log_odds')
FROM incidents JOIN documents USING (number) WHERE number IN (SELECT value FROM json_each(?))
"""


class _Charge(NamedTuple):
    """The part of an incident that risk depends on. The rest is slow to read."""

    id: str
    kind: str
    level: Severity
    score: float
    start: float
    sources: list[str]
    targets: list[str]
    log_odds: float | None


class _Ledger:
    """Reads only the incidents that have changed, and works out only their hosts again."""

    def __init__(self, wanted: Filter) -> None:
        self._wanted, self._lock, self._changes = wanted, threading.Lock(), -1
        self._revisions: set[tuple[int, int]] = set()
        self._charges: dict[int, _Charge] = {}
        self._naming: defaultdict[str, set[int]] = defaultdict(set)
        self._table = pl.DataFrame(schema=_SCHEMA)

    def table(self, state: State) -> pl.DataFrame:
        with self._lock, state.database.snapshot():
            if (changes := state.incidents.changes) != self._changes:
                hosts = {host: to_number(host) for host in self._take_in(state)}
                is_stale = pl.col("address").is_in(
                    pl.Series(hosts.values(), dtype=ADDRESS).implode()
                )
                rows = [(it, *self._row(host)) for host, it in hosts.items() if self._naming[host]]
                fresh = pl.DataFrame(rows, _SCHEMA, orient="row")
                self._table, self._changes = self._table.remove(is_stale).vstack(fresh), changes
            return self._table

    def _take_in(self, state: State) -> set[str]:
        """Return the hosts whose incidents have changed."""
        condition, values = self._wanted.sql()
        query = f"SELECT number, revision FROM incidents WHERE {condition} AND verdict IS NOT 0"
        now = set(map(tuple, state.database.rows(query, *values)))
        new = json.dumps([number for number, _ in now - self._revisions])
        details, touched = state.database.rows(_DETAILS, new), set()
        for number, _ in self._revisions - now:
            old = self._charges.pop(number)
            for host in (*old.sources, *old.targets):
                self._naming[host].discard(number)
                touched.add(host)
        for number, id, kind, severity, score, start, rest in details:
            charge = _Charge(id, kind, Severity[severity.upper()], score, start, *json.loads(rest))
            self._charges[number] = charge
            for host in (*charge.sources, *charge.targets):
                self._naming[host].add(number)
                touched.add(host)
        self._revisions = now
        return touched

    def _row(self, host: str) -> tuple[float, bool, list[str]]:
        charges = (self._charges[number] for number in self._naming[host])
        own = sorted(charges, key=lambda it: (-it.score, it.start, it.id))
        against = [it._replace(sources=[host]) for it in own if host in it.sources]
        return (
            risks(cast(list[Incident], against)).get(host, 0.0),
            any(it.level > Severity.LOW for it in against),
            [it.id for it in own[:MAX_INCIDENTS]],
        )


# The console asks again and again.
_LEDGERS: WeakKeyDictionary[State, _Ledger] = WeakKeyDictionary()


def host_risks(scope: Scope) -> pl.DataFrame:
    """Without the incidents that were withdrawn, allowed or marked false.

    `incidents` name the host on either side, worst first. `grave`: it is accused above `low`.
    """
    state, asked = scope.state, scope.asked
    if not (asked.since or asked.until) and (state in _LEDGERS or len(asked.hosts) != 1):
        ledger = _LEDGERS.setdefault(state, _Ledger(QUEUE))
    else:
        host = str(asked.hosts[0]) if len(asked.hosts) == 1 else None
        ledger = _Ledger(replace(QUEUE, host=host, since=asked.since, until=asked.until))
    return scope.of_hosts(ledger.table(state).lazy(), "address").collect()
