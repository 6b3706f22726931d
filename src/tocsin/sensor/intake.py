"""Summarises batches, and checkpoints them in one transaction with the source's position."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import polars as pl

from tocsin.features.merging import SUM
from tocsin.features.summary import Summary
from tocsin.records.batch import Batch, concat_batches
from tocsin.records.flow import end
from tocsin.records.tally import Tally
from tocsin.runtime.duplicates import Duplicates, fingerprints
from tocsin.runtime.history import History
from tocsin.sensor.clock import TrafficClock
from tocsin.sensor.health import SensorHealth
from tocsin.sensor.live.source import Source, rows_in
from tocsin.sensor.load_shedding import LoadShedder, SampledFlows
from tocsin.sources.format import Reading
from tocsin.sources.sampling import at_rate
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.checkpoint import Piece, Tables
from tocsin.state.directory import State
from tocsin.state.events import EventDraft

_BATCH_ROWS = 1 << 17
_RESERVE_BYTES, _RESERVE_SHARE = 500e6, 0.1  # Of the disk, the lesser: kept free of flows.


class Intake:
    def __init__(
        self, state: State, source: Source, health: SensorHealth, reading: Reading
    ) -> None:
        self._state, self._source, self._health, self._tally = state, source, health, reading.tally
        self._period = TrafficFilter.of(
            replace(reading, host=())
        )  # A host is judged among the others.
        self._sampling_rate = reading.sampling_rate
        self.history = History(state.checkpoint)
        stopped_at = state.notes.get("clock")
        self.clock = TrafficClock(0.99, stopped_at and datetime.fromisoformat(stopped_at))
        self.summaries: Sequence[Summary] = ()
        self.failed: set[Summary] = set()  # Those that raised an error on the latest batch.
        self.shedder = LoadShedder(state.notes.get("thinned hours", ()))
        self._duplicates = Duplicates(state)
        self._pending: list[Batch] = []
        self._flows: list[pl.DataFrame] = []
        self._events = EventDraft(state.events)
        self._unsaved_records = 0

    @property
    def is_full(self) -> bool:
        """Backpressure: add no more until `save` has succeeded."""
        return self._unsaved_records >= _BATCH_ROWS

    def add(self, batches: list[Batch]) -> None:
        self._pending += batches
        self._unsaved_records += rows_in(batches)

    def provisional(self) -> list[Tables]:
        """Take the source's finished records, and return summaries of its open flows."""
        finished, unfinished = self._source.snapshot()
        self.add(finished)
        batch = self._filtered(concat_batches(unfinished), Tally())
        self._summarise_pending()
        if not batch.rows:
            return []
        if not self._source.resumes:  # Open flows show the time; a log's unanswered queries do not.
            self.clock.observe(batch.flows.select(end).to_series())
        return self._summarised(batch, self.shedder.sampled(batch.flows, is_final=False))

    def save(self, in_use: Sequence[Piece]) -> None:
        self._summarise_pending()
        state, flows = self._state, pl.concat([Batch().flows, *self._flows])
        disk = shutil.disk_usage(state.path)
        has_room = disk.free > min(_RESERVE_BYTES, _RESERVE_SHARE * disk.total)
        with state.database.transaction():
            self.history.save(self.summaries, in_use)
            state.checkpoint.move_bookmark(self._source.bookmark())
            state.notes.put("thinned hours", self.shedder.hours)
            state.notes.put("clock", (now := self.clock.now) and now.isoformat())
            if has_room and state.retention.gigabytes:
                state.flows.add(self._duplicates.unstored(flows))
                self._events.commit()
        self._health.count("unstored_flows_total", 0 if has_room else flows.height)
        self._health.report("flows", None if has_room else "The disk is too full to keep flows.")
        self.history.clear()
        self._events.clear()
        self._flows, self._unsaved_records = [], 0

    def summarise(self, batch: Batch) -> Tables:
        """A summary that fails is reported and left out."""
        tables = {}
        for summary in self.summaries:
            self.failed.add(summary)
            with self._health.guarding(f"summary {summary.name}"):
                tables[summary.name] = summary.merge(summary.of(batch))
                self.failed.remove(summary)
        return tables

    def _summarise_pending(self) -> None:
        pending, self._pending = self._pending, []
        if rows_in(pending):
            batch = concat_batches(pending)
            self._tally.read.update(batch.counts)
            batch = self._filtered(batch, self._tally)
            times = (rows["time"] for type, rows in batch.traffic.items() if type.has_connection)
            self.clock.observe(pl.concat([batch.flows.select(end).to_series(), *times]))
            sampled = self.shedder.sampled(batch.flows, is_final=True)
            self._health.count("thinned_flows_total", sampled.left_out)
            self._flows += [sampled.whole, sampled.sample]
            self._events.add(batch.events)
            self.history.unsaved += self._summarised(batch, sampled)
            kept = replace(batch, flows=sampled.whole.vstack(sampled.sample))
            self.history.unsaved_fingerprints.append(fingerprints(kept))

    def _filtered(self, batch: Batch, tally: Tally) -> Batch:
        batch = at_rate(batch, self._sampling_rate)
        if self._period:
            (batch,) = self._period.narrowed([batch], tally)
        return self._duplicates.unsummarised(batch, tally)

    def _summarised(self, batch: Batch, sampled: SampledFlows) -> list[Tables]:
        whole = self.summarise(replace(batch, flows=sampled.whole))
        if sampled.sample.is_empty():
            return [whole]
        sample = self.summarise(Batch(sampled.sample))
        for summary in set(self.summaries) - self.failed:
            sums = [name for name, how in summary.values.items() if how is SUM]
            table = sample[summary.name]
            sample[summary.name] = table.with_columns(pl.col(sums) * sampled.weight).cast(
                table.schema
            )
        return [whole, sample]
