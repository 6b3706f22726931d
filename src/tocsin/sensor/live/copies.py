"""Keeps traffic that two followed logs hold from being counted twice, in bounded memory.

The latest records are remembered here. For older ones, the stored flows are searched, but only if
there is a sign of copies: logs of two tools, or a log that begins with the same flow as another.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sensor.live.lines import Lines
from tocsin.sensor.live.log_files import LogFiles
from tocsin.sources.repeats.rows import OTHER_TOOL_SLACK, SAME_TOOL_SLACK, Repeats
from tocsin.state.flows import IDENTITY, Flows

MOST_RECENT = 1 << 18  # More than the sensor takes in before it stores them.
_MOST_STORED = 1 << 20  # Compared with one batch.
_MOST_CHUNKS = 64
_SECOND = timedelta(seconds=1)
_FLOW_COLUMNS = (*IDENTITY, "duration", "src_bytes", "dst_bytes", "sampling_rate")
_QUERY_COLUMNS = ("time", "src_ip", "dst_ip", "name")


class _Recent:
    """The latest records of one kind, as far as `Repeats` looks at them. Time comes first."""

    def __init__(self, empty: pl.DataFrame) -> None:
        self._columns = empty.columns
        self.rows = empty.with_columns(log=pl.lit(0, pl.Int64))

    def of_others(self, log: Lines, near: pl.DataFrame) -> pl.DataFrame:
        others = self.rows.filter(pl.col("log") != id(log.mark))
        return others.filter(_about_then(near, self._columns[0])).drop("log")

    def add(self, rows: pl.DataFrame, log: Lines) -> None:
        number = pl.lit(id(log.mark), pl.Int64)  # A mark outlasts the rotations of its log.
        self.rows = self.rows.vstack(rows.select(self._columns, log=number)).tail(MOST_RECENT)
        if self.rows.n_chunks() > _MOST_CHUNKS:
            self.rows = self.rows.rechunk()


class Copies:
    def __init__(self, files: LogFiles, stored: Flows, tally: Tally) -> None:
        self._files, self._stored, self._tally = files, stored, tally
        self._flows = _Recent(Batch().flows.select(_FLOW_COLUMNS))
        self._queries = _Recent(Batch().queries.select(_QUERY_COLUMNS))

    def new(self, batch: Batch, log: Lines) -> Batch:
        """Without the records that another log has given."""
        flows, queries, is_mixed = batch.flows, batch.queries, self._files.are_of_several_tools
        repeats = Repeats(self._tally, OTHER_TOOL_SLACK if is_mixed else SAME_TOOL_SLACK)
        if flows.height:
            earlier = self._flows.of_others(log, near=flows)
            if self._files.begins_like_another(log, flows[0, IDENTITY].row(0)) or is_mixed:
                earlier = earlier.vstack(self._stored_near(flows))
            self._flows.add(flows := _beyond(earlier, flows, repeats.new_flows), log)
        if queries.height:
            earlier = self._queries.of_others(log, near=queries)
            self._queries.add(queries := _beyond(earlier, queries, repeats.new_queries), log)
        return replace(batch, flows=flows, queries=queries)

    def _stored_near(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Those that are no longer among the recent ones."""
        since, until = flows.select(a=pl.min("start") - _SECOND, b=pl.max("start") + _SECOND).row(0)
        near = _about_then(flows, "start")
        stored = self._stored.find(since=since, until=until, where=near, limit=_MOST_STORED)
        recent = self._flows.rows.filter(near)
        return stored.select(_FLOW_COLUMNS).join(recent, IDENTITY, "anti", nulls_equal=True)


def _about_then(rows: pl.DataFrame, time: str) -> pl.Expr:
    """Whether a record began within a second of one of these."""
    second = pl.col(time).dt.epoch("s")
    seconds = rows.select(pl.concat([second.unique() + step for step in (-1, 0, 1)]))
    return second.is_in(seconds.to_series().implode())


def _beyond(
    earlier: pl.DataFrame, rows: pl.DataFrame, unrepeated: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    if earlier.is_empty():
        return rows
    unrepeated(earlier.with_columns(origin=pl.lit(0, pl.UInt32)))
    return unrepeated(rows.with_columns(origin=pl.lit(1, pl.UInt32))).drop("origin")
