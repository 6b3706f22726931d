"""Traffic that an earlier run on the same state directory has had, and that comes again."""

from dataclasses import replace

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.state.directory import State


class Rerun:
    """Stored flows show what has been seen. Those that `detect` stored are in no summary yet."""

    def __init__(self, state: State) -> None:
        self._flows = state.flows
        segments = state.flows.segments()
        self._first = min((segment.first for segment in segments), default=0) - 1
        self._newest = max((segment.newest for segment in segments), default=-3) + 1
        self._minutes = [minute for piece in state.checkpoint.pieces() for minute in piece.minutes]
        self._has_repeated = self._has_differed = False

    def unstored(self, flows: pl.DataFrame) -> pl.DataFrame:
        return self._without_stored(flows, pl.lit(True))

    def unsummarised(self, batch: Batch, tally: Tally) -> Batch:
        """Events go by their minute, while every flow repeats."""
        flows = self._without_stored(batch.flows, self._in_horizon("start"))
        tally.skip("repeated_flow", batch.flows.height - flows.height)
        self._has_repeated |= flows.height < batch.flows.height
        self._has_differed |= not flows.filter(self._in_horizon("start")).is_empty()
        if self._has_differed or not self._has_repeated:
            return replace(batch, flows=flows)
        events = {t: rows.remove(self._in_horizon("time")) for t, rows in batch.traffic.items()}
        for type, rows in events.items():
            tally.skip(type.duplicates_as, batch[type].height - rows.height)
        return replace(batch, flows=flows).with_events(events)

    def _in_horizon(self, time: str) -> pl.Expr:
        return (pl.col(time).dt.epoch("s") // 60).is_in(self._minutes)

    def _without_stored(self, flows: pl.DataFrame, among: pl.Expr) -> pl.DataFrame:
        may_repeat = pl.col("start").dt.epoch("s").is_between(self._first, self._newest) & among
        if (suspects := flows.filter(may_repeat)).is_empty():
            return flows
        new = self._flows.absent_from(self._flows.segments(), suspects)
        return pl.concat([flows.remove(may_repeat), new])
