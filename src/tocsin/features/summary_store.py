"""Summaries on one machine: in memory while they are small, then packed in temporary files."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from threading import Lock, Semaphore
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.merging import groups_by, take_rows
from tocsin.features.packing import can_pack, shard_bounds
from tocsin.features.spill import Spill
from tocsin.features.summary import SHARDS, Result, Rows, Shard, Summary
from tocsin.parallel import in_parallel
from tocsin.records.batch import Batch

ROWS_IN_MEMORY = 500_000
MAX_THREADS = 8  # Each holds a batch or a group of shards, and Polars has threads of its own.
_MANY_ROWS = 50_000  # With fewer, a query's fixed cost outweighs the work.
_PACKED_ROW_BYTES = 64  # At most, for most summaries.
# Where nearly all keys were distinct, some batches pass before they are counted again.
_NEARLY_ALL, _MAX_UNCHECKED = 0.9, 3
_ALL_SHARDS = range(SHARDS)
_is_at_work = ContextVar("is_at_work", default=False)  # Whether this thread is inside a `map`.


def shards_of(keys: pl.Series) -> NDArray[np.uint8]:
    low_bits = keys.cast(pl.UInt32, wrap_numerical=True)
    return (low_bits % SHARDS).cast(pl.UInt8).to_numpy()


class _Table:
    """One summary's rows: in a frame while they are few, and from then on packed in a `Spill`."""

    def __init__(self, summary: Summary, rows_in_memory: int) -> None:
        self.summary = summary
        self.spill: Spill | None = None
        self._run_rows, self._max_bytes = rows_in_memory // 4, rows_in_memory * _PACKED_ROW_BYTES
        self._recent: list[pl.DataFrame] = []
        self._recent_rows = self._unchecked = 0
        self._lock = Lock()
        self._bounds: NDArray[np.int64] | None = None  # Of each shard, while they are in order.

    @property
    def height(self) -> int:
        return self._recent_rows + (int(self.spill.sizes.sum()) if self.spill else 0)

    def add(self, rows: pl.DataFrame, max_rows: int) -> None:
        """The slow steps run outside the lock, so that other threads can add rows meanwhile."""
        if rows.height > _MANY_ROWS:  # Most duplicates lie within a batch.
            rows = self._merged_if_worthwhile(rows)
        if self.spill and rows.height > max(_MANY_ROWS, self._run_rows // 2):
            self._pack(rows)
            return
        with self._lock:
            self._hold(rows)
            if self._recent_rows <= max_rows:
                return
            rows = self._take()
        rows = self._merged_if_worthwhile(rows)
        with self._lock:
            if rows.height <= max_rows // 2 or not (self.spill or can_pack(rows.schema)):
                self._hold(rows)
                return
            self.spill = self.spill or Spill(rows.clear(), self._max_bytes)
        self._pack(rows)

    def sizes(self) -> NDArray[np.int64]:
        """The rows in each shard."""
        with self._lock:
            return self._packed().sizes if self.spill else np.diff(self._sort_by_shard()[1])

    def rows(self, shards: range) -> pl.LazyFrame:
        with self._lock:
            if self.spill:
                return self._packed().scan(shards)
            if not self._recent:
                return self.summary.empty.lazy()
            if shards == _ALL_SHARDS:
                return pl.concat(self._recent).lazy()
            rows, bounds = self._sort_by_shard()
            return rows[bounds[shards.start] : bounds[shards.stop]].lazy()

    def _hold(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._recent.append(rows)
            self._recent_rows, self._bounds = self._recent_rows + rows.height, None

    def _take(self) -> pl.DataFrame:
        rows, self._recent, self._recent_rows = pl.concat(self._recent), [], 0
        return rows

    def _pack(self, rows: pl.DataFrame) -> None:
        """In runs that fit the processor's cache."""
        assert self.spill
        runs = max(rows.height // max(self._run_rows, _MANY_ROWS), 1)
        for run in rows.iter_slices(math.ceil(rows.height / runs)):
            self.spill.write(run, shards_of(run[self.summary.shard_by]))

    def _packed(self) -> Spill:
        assert self.spill
        if self._recent:
            self._pack(self._take())
        return self.spill

    def _sort_by_shard(self) -> tuple[pl.DataFrame, NDArray[np.int64]]:
        """The rows by shard, so that every later pass takes slices of them."""
        if not self._recent:
            return pl.DataFrame(), np.zeros(SHARDS + 1, np.int64)
        if self._bounds is None:
            rows = pl.concat(self._recent)
            shards = shards_of(rows[self.summary.shard_by])
            self._recent = [take_rows(rows, shards.argsort(kind="stable"))]
            self._bounds = shard_bounds(shards)
        return self._recent[0], self._bounds

    def _merged_if_worthwhile(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Merging the values costs more than packing them, so it must at least halve the rows."""
        if not self.summary.values:
            return rows
        if self._unchecked > 0:
            self._unchecked -= 1
            return rows
        groups = groups_by(rows, self.summary.keys)
        distinct = len(groups.first_rows) / rows.height
        if self.spill and distinct > _NEARLY_ALL:
            self._unchecked = _MAX_UNCHECKED
        return self.summary.merge(rows, groups) if distinct < 0.5 else rows


class LocalStore:
    """A `Store` whose memory does not grow with the input. Use it in a `with` block.

    Up to three times `rows_in_memory` rows are judged at once, by all `threads`, however many
    callers use `map` at the same time.
    """

    def __init__(
        self, summaries: Iterable[Summary], rows_in_memory: int = ROWS_IN_MEMORY, threads: int = 1
    ) -> None:
        self._rows_in_memory, self.threads = rows_in_memory, threads
        self._working = Semaphore(threads)
        self._tables = {it: _Table(it, rows_in_memory) for it in dict.fromkeys(summaries)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for table in self._tables.values():
            if table.spill:
                table.spill.close()

    def add(self, batch: Batch) -> None:
        for summary in self._tables:
            if summary.applies is None or summary.applies(batch):
                self.add_rows(summary, summary.of(batch))

    def add_rows(self, summary: Summary, rows: pl.DataFrame) -> None:
        # An input that fits is not worth packing. Once it does not, holding rows gains nothing.
        fits = not any(table.spill for table in self._tables.values()) and (
            sum(table.height for table in self._tables.values()) < 3 * self._rows_in_memory
        )
        self._tables[summary].add(rows, self._rows_in_memory // (1 if fits else 4))

    def map(
        self, work: Callable[[Shard], Result], only: pl.Series | None = None
    ) -> Iterator[Result]:
        """The results come in the order of the shards."""
        groups = self._groups()
        if only is not None and only.count() and len(groups) > 1:
            wanted = set(np.unique(shards_of(only.drop_nulls())).tolist())
            shares = filter(None, (wanted.intersection(group) for group in groups))
            groups = [range(min(share), max(share) + 1) for share in shares]
        if _is_at_work.get():  # It would wait for ever for the place that it holds itself.
            return (work(self._shard(shards)) for shards in groups)

        def worked(shards: range) -> Result:
            with self._working:
                token = _is_at_work.set(True)
                try:
                    return work(self._shard(shards))
                finally:
                    _is_at_work.reset(token)

        return in_parallel(worked, groups, self.threads)

    def as_one_shard(self) -> Shard | None:
        """All the rows, if they are few enough for several detectors to work on at once."""
        return self._shard(_ALL_SHARDS) if self._is_small() else None

    def _is_small(self) -> bool:
        heights, room = [table.height for table in self._tables.values()], self._rows_in_memory
        return max(heights, default=0) <= room and sum(heights) <= 3 * room

    def _shard(self, shards: range) -> Shard:
        return Shard(cache(lambda summary: self._tables[summary].rows(shards)))

    def _groups(self) -> list[range]:
        """Neighbouring shards, in groups of even size that fit in memory and occupy all threads."""
        tables = self._tables.values()
        rows = sum(table.height for table in tables)
        # Each group repeats the fixed cost of every query, so a small input gets more room, and
        # beyond four threads the groups get no smaller.
        room = self._rows_in_memory * (3 if self._is_small() else 1.5)
        count = max(math.ceil(rows * min(self.threads, 4) / room), 1)
        if rows > _MANY_ROWS * self.threads:
            count = math.ceil(count / self.threads) * self.threads
        if count == 1:
            return [_ALL_SHARDS]
        reached = np.sum(list(in_parallel(_Table.sizes, tables, self.threads)), axis=0).cumsum()
        ends = reached.searchsorted(np.arange(1, count) * rows / count) + 1
        bounds = {0, SHARDS, *ends.clip(max=SHARDS).tolist()}
        return [range(*span) for span in pairwise(sorted(bounds))]


def schemas(summaries: Iterable[Summary]) -> dict[Summary, pl.Schema]:
    return {summary: summary.empty.schema for summary in summaries}


@contextmanager
def store_from_rows(
    summaries: Iterable[Summary], parts: Iterable[Rows], threads: int
) -> Iterator[LocalStore]:
    """A store of rows that have been summarised already."""
    with LocalStore(summaries, threads=min(threads, MAX_THREADS)) as store:
        for summary, rows in parts:
            store.add_rows(summary, rows)
        yield store


@contextmanager
def summarise_batches(
    summaries: Iterable[Summary], batches: Iterable[Batch], threads: int
) -> Iterator[LocalStore]:
    """A store of all the batches. They are summarised while this thread reads the next."""
    threads = min(threads, MAX_THREADS)
    with LocalStore(summaries, threads=threads) as store:
        for _ in in_parallel(store.add, batches, threads):
            pass
        yield store
