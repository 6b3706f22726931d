"""Keeps traffic that two followed logs hold from being counted twice, in bounded memory."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sensor.live.lines import Lines
from tocsin.sources.repeats.rows import OTHER_TOOL_SLACK, SAME_TOOL_SLACK, Repeats
from tocsin.state.flows import IDENTITY

MOST_RECENT = 1 << 18  # More than the sensor takes in before it stores them.
_MOST_CHUNKS = 64


class _Recent:
    """The latest records of one kind, as far as `Repeats` looks at them. Time comes first."""

    def __init__(self, *columns: str) -> None:
        self._columns = columns
        self._rows = pl.DataFrame()

    def new(
        self, rows: pl.DataFrame, log: Lines, unrepeated: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        number = pl.lit(id(log.mark), pl.Int64)  # A mark outlasts the rotations of its log.
        if self._rows.height and (others := self._rows.filter(pl.col("log") != number)).height:
            second = pl.col(self._columns[0]).dt.epoch("s")
            near = rows.select(pl.concat([second.unique() + step for step in (-1, 0, 1)]))
            unrepeated(_from(0, others.filter(second.is_in(near.to_series().implode()))))
            rows = unrepeated(_from(1, rows)).drop("origin")
        both = [self._rows, rows.select(self._columns, log=number)]
        self._rows = pl.concat(both, how="diagonal").tail(MOST_RECENT)
        if self._rows.n_chunks() > _MOST_CHUNKS:
            self._rows = self._rows.rechunk()
        return rows


class Copies:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._flows = _Recent(*IDENTITY, "duration", "src_bytes", "dst_bytes", "sampling_rate")
        self._queries = _Recent("time", "src_ip", "dst_ip", "name")
        self._formats: set[str] = set()

    def new(self, batch: Batch, log: Lines) -> Batch:
        """Without the records that another log has lately given."""
        self._formats.add(log.table.layout.name)
        slack = OTHER_TOOL_SLACK if len(self._formats) > 1 else SAME_TOOL_SLACK
        return replace(
            batch,
            flows=self._flows.new(batch.flows, log, Repeats(self._tally, slack).new_flows),
            queries=self._queries.new(batch.queries, log, Repeats(self._tally, slack).new_queries),
        )


def _from(origin: int, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(origin=pl.lit(origin, pl.UInt32))
