"""Each host's risk and incidents, from the stored incidents that still stand."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple, cast

import polars as pl

from tocsin.hunting.scope import Scope
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.finding import Severity
from tocsin.records.incident import Incident
from tocsin.state.incidents import ORDERS, QUEUE
from tocsin.triage.risk import risks

MAX_INCIDENTS = 100  # Listed for one host.
_SCHEMA = pl.Schema(
    {"address": ADDRESS, "risk": pl.Float64, "grave": pl.Boolean, "incidents": pl.List(pl.String)}
)


class _Charge(NamedTuple):
    """The part of an incident that risk depends on. The rest is slow to read."""

    id: str
    kind: str
    level: Severity
    score: float
    sources: list[str]
    targets: list[str]
    log_odds: float | None


def accusations(scope: Scope) -> pl.DataFrame:
    """`incidents` name the host on either side, worst first. `grave`: accused, and not as `low`."""
    charges = _charges(scope)
    risk = risks(cast(list[Incident], charges))
    ids: defaultdict[str, list[str]] = defaultdict(list)
    for charge in charges:
        for host in {*charge.sources, *charge.targets}:
            ids[host].append(charge.id)
    grave = {host for it in charges if it.level > Severity.LOW for host in it.sources}
    rows = [
        (to_number(host), risk.get(host, 0.0), host in grave, own[:MAX_INCIDENTS])
        for host, own in ids.items()
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _charges(scope: Scope) -> list[_Charge]:
    """Without those that were withdrawn, allowed or marked false."""
    asked = scope.asked
    host = str(asked.hosts[0]) if len(asked.hosts) == 1 else None
    condition, values = replace(QUEUE, host=host, since=asked.since, until=asked.until).sql()
    query = (
        "SELECT id, kind, severity, score, "
        "json_extract(document, '$.sources', '$.targets', '$.log_odds') "
        f"FROM incidents JOIN documents USING (number) WHERE {condition} AND verdict IS NOT 0 "
        f"ORDER BY {ORDERS['worst']}"
    )
    return [
        _Charge(id, kind, Severity[severity.upper()], score, *json.loads(rest))
        for id, kind, severity, score, rest in scope.state.database.rows(query, *values)
    ]
