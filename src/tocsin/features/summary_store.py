"""Summaries on one machine: in memory while they are small, then in temporary files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.spill import SHARDS_IN_EARLY_PIECE, Spill
from tocsin.features.summary import SHARDS, Result, Shard, Summary
from tocsin.parallel import in_parallel
from tocsin.records.batch import Batch

ROWS_IN_MEMORY = 400_000
# Polars spreads each query over the cores, but leaves gaps. A second query fills them.
_MOST_THREADS = 2


class _Table:
    """One summary's rows: the recent ones in memory, and the others spilled."""

    def __init__(self, summary: Summary, empty: pl.DataFrame) -> None:
        self.summary, self.recent = summary, empty
        self.spill: Spill | None = None
        self._lock = Lock()

    def add(self, rows: pl.DataFrame, most_rows: int) -> None:
        with self._lock:
            self.recent = self.recent.vstack(rows)
            if self.recent.height <= most_rows:
                return
            rows, self.recent = self.recent, self.recent.clear()
        rows = self._merged_if_worthwhile(rows)
        with self._lock:
            if rows.height <= most_rows // 2:
                self.recent = self.recent.vstack(rows)
                return
            self.spill = self.spill or Spill(rows.schema)
        self.spill.write(rows, self._shards_of(rows))

    def sizes(self) -> NDArray[np.int64]:
        """The rows in each shard."""
        recent = np.bincount(self._shards_of(self.recent), minlength=SHARDS)
        return recent + self.spill.sizes if self.spill else recent

    def rows(self, shards: range) -> pl.LazyFrame:
        rows = pl.concat([*(self.spill.read(shards) if self.spill else ()), self.recent.lazy()])
        return rows.filter(self.summary.shard().is_between(shards[0], shards[-1]))

    def _merged_if_worthwhile(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Merging costs more than spilling, so the keys are counted first, roughly."""
        if not self.summary.values:
            return rows
        keys = rows.select(pl.struct(self.summary.keys).hash().approx_n_unique()).item()
        return self.summary.merge(rows.lazy()).collect() if 2 * keys < rows.height else rows

    def _shards_of(self, rows: pl.DataFrame) -> NDArray[np.uint8]:
        return rows.select(self.summary.shard()).to_series().to_numpy()


class LocalStore:
    """A `Store` whose memory does not grow with the input. Use it in a `with` block.

    It works on `threads` batches or groups of shards at once, and holds as many in memory.
    """

    def __init__(
        self, summaries: Iterable[Summary], rows_in_memory: int = ROWS_IN_MEMORY, threads: int = 1
    ) -> None:
        self._rows_in_memory, self._threads = rows_in_memory, threads
        self._summaries = list(dict.fromkeys(summaries))
        self._tables = {
            summary: _Table(summary, rows)
            for summary, rows in zip(self._summaries, self._summarise(Batch()), strict=True)
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for table in self._tables.values():
            if table.spill:
                table.spill.close()

    def add(self, batch: Batch) -> None:
        for summary, rows in zip(self._summaries, self._summarise(batch), strict=True):
            self.add_rows(summary, rows)

    def add_rows(self, summary: Summary, rows: pl.DataFrame) -> None:
        self._tables[summary].add(rows, self._rows_in_memory)

    def map(self, work: Callable[[Shard], Result]) -> Iterator[Result]:
        """The results come in the order of the shards."""
        if any(table.spill for table in self._tables.values()):
            yield from in_parallel(lambda it: work(self._shard(it)), self._groups(), self._threads)
        else:
            yield work(Shard(lambda summary: self._tables[summary].recent.lazy()))

    def _summarise(self, batch: Batch) -> list[pl.DataFrame]:
        return pl.collect_all(summary.rows(batch) for summary in self._summaries)

    def _shard(self, shards: range) -> Shard:
        return Shard(cache(lambda summary: self._tables[summary].rows(shards)))

    def _groups(self) -> Iterator[range]:
        """Neighbouring shards, as many at a time as fit in memory."""
        sizes = np.sum([table.sizes() for table in self._tables.values()], axis=0)
        bounds = np.concatenate([[0], sizes.cumsum()])
        first = 0
        while first < SHARDS:
            fitting = np.searchsorted(bounds, bounds[first] + self._rows_in_memory, "right") - 1
            end = max(int(fitting), first + 1)
            if first + SHARDS_IN_EARLY_PIECE < end < SHARDS:  # Or two groups would read one piece.
                end -= end % SHARDS_IN_EARLY_PIECE
            yield range(first, end)
            first = end


@contextmanager
def summarised(summaries: Iterable[Summary], batches: Iterable[Batch]) -> Iterator[LocalStore]:
    """A store of all the batches. They are summarised while this thread reads the next."""
    threads = min(pl.thread_pool_size(), _MOST_THREADS)
    with LocalStore(summaries, threads=threads) as store:
        for _ in in_parallel(store.add, batches, threads):
            pass
        yield store
