"""Keeps traffic that two followed logs hold from being counted twice, in bounded memory.

The latest records are remembered here. For older ones, the stored flows are searched, but only if
there is a sign of copies: logs of two tools, or a log that begins with the same flow as another.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.records.tally import Tally
from tocsin.sensor.live.log_files import LogFiles
from tocsin.sources.duplicates.rows import (
    OTHER_TOOL_SLACK,
    SAME_TOOL_SLACK,
    Deduplicator,
    without_origins,
)
from tocsin.state.flows import IDENTITY, Flows

MAX_RECENT = 1 << 18  # More than the sensor takes in before it stores them.
_MAX_STORED = 1 << 20  # Compared with one batch.
_MAX_CHUNKS = 64
_EARLIER, _STITCHED = 0, 2  # Origins. Those of logs are odd.
_SECOND = timedelta(seconds=1)
_FLOW_COLUMNS = (
    *IDENTITY,
    "duration",
    "src_bytes",
    "dst_bytes",
    "sampling_rate",
    "icmp_type",
    "icmp_code",
)


class _Recent:
    """The latest records of one kind, as far as `Deduplicator` looks at them. Time comes first."""

    def __init__(self, empty: pl.DataFrame) -> None:
        self.rows = _with_origin(empty)

    def like(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Those from other logs than these rows, and from about their time."""
        is_own = pl.col("origin").is_in(rows["origin"].unique().implode())
        return self.rows.filter(~is_own, _near_in_time(rows, self.rows.columns[0])).drop("origin")

    def add(self, rows: pl.DataFrame) -> None:
        self.rows = self.rows.vstack(rows.select(self.rows.columns)).tail(MAX_RECENT)
        if self.rows.n_chunks() > _MAX_CHUNKS:
            self.rows = self.rows.rechunk()


class LiveDeduplicator:
    def __init__(self, files: LogFiles, stored: Flows, tally: Tally) -> None:
        self._files, self._stored, self._tally = files, stored, tally
        self._flows = _Recent(Batch().flows.select(_FLOW_COLUMNS))
        self._events: dict[EventType, _Recent] = {}

    def new(self, batch: Batch) -> Batch:
        """Without the records that another log has given. Several logs in it must all be new."""
        batch = self._deduplicate(batch, self._tally)
        self._flows.add(batch.flows)
        for type, rows in _keyed(batch).items():
            self._events.setdefault(type, _Recent(rows.select("time", "_key").clear())).add(rows)
        return without_origins(batch)

    def preview(self, batch: Batch) -> Batch:
        """The same, for records that will come again."""
        return without_origins(self._deduplicate(batch, Tally()))

    def _deduplicate(self, batch: Batch, tally: Tally) -> Batch:
        flows, events = _with_origin(batch.flows), dict(batch.events)
        is_mixed = self._files.are_of_several_tools
        repeats = Deduplicator(tally, OTHER_TOOL_SLACK if is_mixed else SAME_TOOL_SLACK)
        if flows.height:
            earlier = self._flows.like(flows)
            if self._begins_like_another(flows) or is_mixed:
                earlier = earlier.vstack(self._stored_near(flows))
            flows = _beyond(earlier, flows, repeats.new_flows)
        for type, rows in _keyed(batch).items():
            earlier = self._events[type].like(rows) if type in self._events else rows.clear()
            new = partial(repeats.new_by_key, key=pl.col("_key"), reason=type.duplicates_as)
            events[type] = _beyond(earlier, rows, new).drop("_key")
        return Batch(flows, events)

    def _begins_like_another(self, flows: pl.DataFrame) -> bool:
        firsts = flows.select("origin", *IDENTITY).filter(pl.col("origin").is_first_distinct())
        return sum(self._files.begins_like_another(row[0], row[1:]) for row in firsts.rows()) > 0

    def _stored_near(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Those that are no longer among the recent ones."""
        since, until = flows.select(a=pl.min("start") - _SECOND, b=pl.max("start") + _SECOND).row(0)
        near = _near_in_time(flows, "start")
        stored = self._stored.find(since=since, until=until, where=near, limit=_MAX_STORED)
        recent = self._flows.rows.filter(near)
        return stored.select(_FLOW_COLUMNS).join(recent, IDENTITY, "anti", nulls_equal=True)


def _keyed(batch: Batch) -> dict[EventType, pl.DataFrame]:
    """The events that may have duplicates, each with a hash of its identity."""
    return {
        type: _with_origin(rows).with_columns(_key=type.key)
        for type, rows in batch.events.items()
        if type.identity and rows.height
    }


def _near_in_time(rows: pl.DataFrame, time: str) -> pl.Expr:
    """Whether a record began within a second of one of these."""
    second = pl.col(time).dt.epoch("s")
    seconds = rows.select(pl.concat([second.unique() + step for step in (-1, 0, 1)]))
    return second.is_in(seconds.to_series().implode())


def _beyond(
    earlier: pl.DataFrame, rows: pl.DataFrame, deduplicate: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    if earlier.is_empty() and rows["origin"].n_unique() == 1:
        return rows
    deduplicate(earlier.with_columns(origin=pl.lit(_EARLIER, pl.UInt32)))
    return deduplicate(rows)


def _with_origin(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if "origin" in rows else rows.with_columns(origin=pl.lit(_STITCHED, pl.UInt32))
