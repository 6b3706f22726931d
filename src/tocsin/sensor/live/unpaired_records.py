"""Unidirectional flow records that wait for the reverse direction, in bounded memory."""

from datetime import timedelta

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.flow import end
from tocsin.sensor.clock import TrafficClock
from tocsin.sources.stitching.connections import TCP_IDLE
from tocsin.sources.stitching.stitcher import Stitcher

MAX_RECORDS = 1 << 18
_MAX_EXPORT_DELAY = timedelta(minutes=5)  # Covers an exporter's timeouts.


class UnpairedRecords:
    def __init__(self, held: pl.DataFrame | None) -> None:
        self._stitcher = Stitcher()
        self._clock = TrafficClock(quantile=0.01)  # The slowest exporter sets the pace.
        self._arrived: list[pl.Series] = []
        self.released_early = 0
        if held is not None:
            self.add(held)

    def add(self, records: pl.DataFrame) -> list[Batch]:
        """Return the flows that must go to make room, oldest first."""
        if records.is_empty():
            return []
        self._stitcher.add(records)
        self._arrived.append(records["start"])
        batches = []
        if (held := self.held()).height > MAX_RECORDS:
            middle = held.select(end.sort().get(pl.len() // 2)).item()
            batches = list(map(Batch, self._stitcher.release(middle + timedelta(seconds=TCP_IDLE))))
            if self.held().height > MAX_RECORDS * 3 // 4:
                batches += self.drain()
            self.released_early += sum(len(batch.flows) for batch in batches)
        return batches

    def release(self) -> list[Batch]:
        """The flows to which no more records can belong."""
        if self._arrived:
            self._clock.observe(pl.concat(self._arrived))
            self._arrived = []
        now = self._clock.now
        return list(map(Batch, self._stitcher.release(now - _MAX_EXPORT_DELAY))) if now else []

    def preview(self) -> list[Batch]:
        """The open flows so far. Their records stay buffered."""
        if (held := self.held()).is_empty():
            return []
        copy = Stitcher()
        copy.add(held)
        return list(map(Batch, copy.drain()))

    def drain(self) -> list[Batch]:
        return list(map(Batch, self._stitcher.drain()))

    def held(self) -> pl.DataFrame:
        return pl.concat([pl.DataFrame(), *self._stitcher.held()], how="diagonal")
