"""Makes batches of the records of logs that have an end."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.sources.duplicates.replays import ReplayFilter
from tocsin.sources.duplicates.rows import SAME_TOOL_SLACK, Deduplicator, without_origins
from tocsin.sources.format import Reading
from tocsin.sources.stitching.stitcher import Stitcher
from tocsin.sources.tabular.layout import Records
from tocsin.sources.tabular.linking import Linker, hold_back
from tocsin.sources.temporary.frames import FrameQueue

_AFTER_ALL_STREAMS = pl.lit(0xFFFFFFFF, pl.UInt32)


class Assembler:
    """Links rows, drops duplicates, and holds back what later rows may add to."""

    def __init__(self, reading: Reading, may_be_duplicate: bool = False) -> None:
        self.stitcher = Stitcher()
        self.linker = Linker(reading.tally)
        self._reading = reading
        self._has_whole_flows = False
        self._held: FrameQueue[EventType] = FrameQueue("the events read so far")
        self._replays = ReplayFilter(reading.tally)
        self._repeats = Deduplicator(reading.tally, SAME_TOOL_SLACK) if may_be_duplicate else None

    def batch(self, records: Records) -> Batch:
        if self._reading.flows_only:
            records = replace(records, events={}, dns_messages=None)
        if records.flows is not None and "link" not in records.flows:
            records = replace(records, flows=self._replays.new(records.flows))
        records = self.linker.add(records)
        if records.one_way is not None:
            self.stitcher.add(records.one_way)
        self._has_whole_flows |= records.flows is not None and records.flows.height > 0
        return self._new(self.linker.linked(hold_back(records, self._held.put)))

    def finish(self) -> Iterator[Batch]:
        """Give all that was held back."""
        for type, events in self._held:
            yield self._new(self.linker.linked(Records(events={type: events})))
        unfinished = self.linker.give_up()
        flows = unfinished.flows.with_columns(origin=_AFTER_ALL_STREAMS)
        yield self._new(replace(unfinished, flows=flows))
        for flows in self.stitcher.drain(self._reading.threads):
            if self._has_whole_flows:
                yield self._new(Batch(flows.with_columns(origin=_AFTER_ALL_STREAMS)))
            else:
                yield Batch(flows)

    def all(self, records: Iterator[Records]) -> Iterator[Batch]:
        yield from map(self.batch, records)
        yield from self.finish()

    def _new(self, batch: Batch) -> Batch:
        return without_origins(self._repeats.new(batch) if self._repeats else batch)
