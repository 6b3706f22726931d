"""The tables that SQL sees. Their columns are those that `flows`, `events` and `hosts` write."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import polars as pl

from tocsin.hunting import channels, inventory
from tocsin.hunting.scope import Scope
from tocsin.outputs import events, flows
from tocsin.outputs.rankings import format_rows
from tocsin.outputs.tables import plain_types
from tocsin.parallel import in_parallel
from tocsin.records import flow, incident_table
from tocsin.records.address import Prefix
from tocsin.records.events.event_type import EventType
from tocsin.records.events.known import event_types
from tocsin.records.flow import FLOW
from tocsin.state.incidents import EVERYTHING
from tocsin.state.rollups import AnySegment

_REVIEW_COLUMNS = {"status": pl.String(), "verdict": pl.Boolean(), "allowed_by": pl.Int64()}
_INCIDENTS = pl.Schema({**incident_table.SCHEMA, **_REVIEW_COLUMNS})
_INCIDENTS_AT_ONCE = 5_000
_MAX_READERS = 2


@dataclass(frozen=True)
class Table:
    schema: pl.Schema
    # Frames with at least the named columns and, if hosts are given, at least their rows.
    frames: Callable[[list[str], tuple[Prefix, ...]], Iterator[pl.DataFrame]]
    hosts: Sequence[str] = ()  # The address columns that it is indexed by.


def tables(scope: Scope) -> dict[str, Table]:
    own = {
        "flows": _traffic(scope, None),
        "hosts": Table(
            format_rows(pl.DataFrame(schema=inventory.SCHEMA)).schema,
            lambda *_: iter([format_rows(scope.answer(inventory.inventory))]),
        ),
        "incidents": Table(_INCIDENTS, lambda *_: _incidents(scope)),
        "channels": _channels(scope),
    }
    return own | {
        name: _traffic(scope, it) for name, it in event_types().items() if name not in own
    }


def _traffic(scope: Scope, type: EventType | None) -> Table:
    schema = _shown(type, (type or FLOW).empty()).schema
    return Table(schema, partial(_stored, scope, type), _host_columns(type))


def _host_columns(type: EventType | None) -> Sequence[str]:
    return type.hosts if type else ("src_ip", "dst_ip")


def _shown(type: EventType | None, rows: pl.DataFrame) -> pl.DataFrame:
    return plain_types(events.format_events(type, rows) if type else flows.format_flows(rows))


def _stored(
    scope: Scope, type: EventType | None, names: list[str], hosts: tuple[Prefix, ...]
) -> Iterator[pl.DataFrame]:
    state, asked = scope.state, scope.asked
    start, end = (pl.col("time"), pl.col("time")) if type else (pl.col("start"), flow.end)
    is_asked = asked.keeps(start, end, *_host_columns(type))
    columns = [it for it in (type or FLOW).columns if (it.shown_as or it.name) in names]

    def read(segments: Sequence[AnySegment]) -> pl.DataFrame:
        rows = state.rollups.rows(type, segments, hosts or asked.hosts).filter(is_asked)
        if "community_id" in names:  # It is worked out from other columns.
            return _shown(type, rows.collect())
        stored = rows.select(it.name for it in columns).collect()
        return plain_types(
            pl.DataFrame([events.format_cells(it, stored[it.name]) for it in columns])
        )

    def begin(_: Scope) -> tuple[pl.DataFrame, list[AnySegment]]:
        # Only small segments are merged away, so they are read first.
        segments = state.rollups.segments(type, asked.since, asked.until)
        small = [it for it in segments if it.may_be_merged]
        return read(small), [it for it in segments if not it.may_be_merged]

    first, rest = scope.answer(begin)
    yield first
    yield from in_parallel(read, ([it] for it in rest), min(pl.thread_pool_size(), _MAX_READERS))


def _channels(scope: Scope) -> Table:
    rows = channels.measurements(scope)
    schema = format_rows(rows.clear().collect()).schema
    return Table(schema, lambda *_: iter([format_rows(rows.collect())]))


def _incidents(scope: Scope) -> Iterator[pl.DataFrame]:
    wanted = replace(EVERYTHING, statuses=("open", "closed"))
    entries = filter(scope.asked.concerns, scope.state.incidents.each(wanted))
    # All at once, since the engine may go on from another thread.
    parts = [
        incident_table.as_frame(some, _INCIDENTS)
        for some in iter(lambda: list(islice(entries, _INCIDENTS_AT_ONCE)), [])
    ]
    return iter(parts)
