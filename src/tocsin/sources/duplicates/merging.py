"""Merges the events that several tools logged of the same traffic."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.records.tally import Tally
from tocsin.sources.temporary.frames import FrameFile, FrameLocation

MAX_HELD_ROWS = 1 << 17  # Of one type, in memory.
_PARTITIONS = 64


class EventMerger:
    """Holds events until every input is read, then yields each once, with all tools' fields.

    Among events of one identity that are close in time, one tool's nth is the other's nth. Where
    both have a value, that of the lower `origin` is kept.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._held: defaultdict[EventType, list[pl.DataFrame]] = defaultdict(list)
        self._spilled: dict[EventType, defaultdict[int, list[FrameLocation]]] = {}
        self._file: FrameFile | None = None

    def hold(self, batch: Batch, origin: int) -> Batch:
        """Take the events that may have duplicates, and return the rest of the batch."""
        for type, rows in batch.events.items():
            if type.identity and rows.height:
                self._held[type].append(rows.with_columns(origin=pl.lit(origin, pl.UInt32)))
                if sum(map(len, self._held[type])) > MAX_HELD_ROWS:
                    self._spill(type)
        return Batch(batch.flows, {t: rows for t, rows in batch.events.items() if not t.identity})

    def release(self) -> Iterator[Batch]:
        for type in self._held:
            for rows in self._partitions(type):
                once = merge_events(type, rows)
                self._tally.skip(type.duplicates_as, rows.height - once.height)
                yield Batch(events={type: once})
        if self._file:
            self._file.close()

    def _spill(self, type: EventType) -> None:
        self._file = self._file or FrameFile("the events read so far")
        extents = self._spilled.setdefault(type, defaultdict(list))
        rows = pl.concat(self._held[type]).with_columns(_partition=type.key % _PARTITIONS)
        parts = rows.partition_by("_partition", as_dict=True, include_key=False)
        for (number,), part in parts.items():
            extents[number].append(self._file.append(part))
        self._held[type].clear()

    def _partitions(self, type: EventType) -> Iterator[pl.DataFrame]:
        if self._file is None or type not in self._spilled:
            yield pl.concat(self._held[type])
            return
        if self._held[type]:
            self._spill(type)
        for extents in self._spilled[type].values():
            yield pl.concat(map(self._file.read, extents))


def merge_events(type: EventType, rows: pl.DataFrame) -> pl.DataFrame:
    """Merge the duplicates among events from several origins."""
    if rows["origin"].min() == rows["origin"].max():
        return rows.drop("origin")
    key, gap = pl.col("_key"), pl.col("time").to_physical().diff()
    begins_run = (key != key.shift()) | (gap > type.tolerance * 1e6)
    return (
        rows.lazy()
        .with_columns(_key=type.key)
        .sort("_key", "time", maintain_order=True)
        .with_columns(_run=begins_run.fill_null(True).cum_sum())
        .with_columns(_nth=pl.int_range(pl.len()).over("_run", "origin"))
        .sort("origin", maintain_order=True)
        .group_by("_run", "_nth", maintain_order=True)
        .agg(pl.col(type.schema.names()).first(ignore_nulls=True))
        .drop("_run", "_nth")
        .collect()
    )
