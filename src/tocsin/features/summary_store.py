"""Summaries on one machine: in memory while they are small, then in temporary files."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from threading import Lock, Semaphore
from typing import Self, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.merging import identities
from tocsin.features.spill import Spill, by_shard
from tocsin.features.summary import SHARDS, Result, Rows, Shard, Summary
from tocsin.parallel import in_parallel
from tocsin.records.batch import Batch

ROWS_IN_MEMORY = 500_000
_MAX_FULL_TABLES = 3  # The room for all tables together, until one of them spills.
_MANY_ROWS = 50_000  # With fewer, a query's fixed cost outweighs the work.
# Polars spreads each query over the cores, but leaves gaps. A second query fills them.
MAX_THREADS = 2
_ALL_SHARDS = range(SHARDS)
_is_at_work = ContextVar("is_at_work", default=False)  # Whether this thread is inside a `map`.


def shards_of(keys: pl.Series) -> NDArray[np.uint8]:
    low_bits = keys.cast(pl.UInt32, wrap_numerical=True)
    return (low_bits % SHARDS).cast(pl.UInt8).to_numpy()


class _Table:
    """One summary's rows: the recent ones in memory, and the others spilled."""

    def __init__(self, summary: Summary, empty: pl.DataFrame) -> None:
        self.summary, self.recent = summary, empty
        self.spill: Spill | None = None
        self._lock = Lock()
        self._bounds: NDArray[np.int64] | None = None  # Of each shard, while `recent` is in order.

    @property
    def height(self) -> int:
        return self.recent.height + (int(self.spill.sizes.sum()) if self.spill else 0)

    def add(self, rows: pl.DataFrame, max_rows: int) -> None:
        if rows.height > _MANY_ROWS:  # Most repeats lie within a batch, where merging is cheapest.
            rows = self._merged_if_worthwhile(rows)
        with self._lock:
            self.recent, self._bounds = self.recent.vstack(rows), None
            if self.recent.height <= max_rows:
                return
            rows, self.recent = self.recent, self.recent.clear()
        # The slow steps run outside the lock, so that another thread can add rows meanwhile.
        rows = self._merged_if_worthwhile(rows)
        with self._lock:
            if rows.height <= max_rows // 2:
                self.recent, self._bounds = self.recent.vstack(rows), None
                return
            self.spill = self.spill or Spill(rows.schema)
        shards = shards_of(rows[self.summary.shard_by])
        rows = self.spill.narrowed(rows)  # Frees the wide rows.
        self.spill.write(rows, shards)

    def sizes(self) -> NDArray[np.int64]:
        """The rows in each shard."""
        recent = np.diff(self._put_in_order())
        return recent + self.spill.sizes if self.spill else recent

    def rows(self, shards: range) -> pl.LazyFrame:
        spilled = self.spill.read(shards) if self.spill else []
        if shards == _ALL_SHARDS:
            return pl.concat([*spilled, self.recent.lazy()])
        bounds = self._put_in_order()
        return pl.concat([*spilled, self.recent[bounds[shards.start] : bounds[shards.stop]].lazy()])

    def _put_in_order(self) -> NDArray[np.int64]:
        """Sort the recent rows by shard, so that every later pass takes slices of them."""
        with self._lock:
            if self._bounds is None:
                shards = shards_of(self.recent[self.summary.shard_by])
                self.recent, self._bounds = by_shard(self.recent, shards)
            return self._bounds

    def _merged_if_worthwhile(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Merging costs more than spilling, so the keys are counted first, roughly."""
        if not self.summary.values:
            return rows
        keys = cast("int", identities(rows, self.summary.keys).approx_n_unique())
        return self.summary.merge(rows) if 2 * keys < rows.height else rows


class LocalStore:
    """A `Store` whose memory does not grow with the input. Use it in a `with` block.

    Each table keeps up to `rows_in_memory` rows. As many spilled rows are judged at once, by all
    `threads`, however many callers use `map` at the same time.
    """

    def __init__(
        self, summaries: Iterable[Summary], rows_in_memory: int = ROWS_IN_MEMORY, threads: int = 1
    ) -> None:
        self._rows_in_memory, self.threads = rows_in_memory, threads
        self._working = Semaphore(threads)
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
        table, most = self._tables[summary], self._rows_in_memory
        others = sum(it.recent.height for it in self._tables.values() if it is not table)
        # Every pass over a spilled table reads it again, so an input that nearly fits gets more
        # room. Once one has spilled, holding the rest gains little: DNS fills three tables at once.
        room = 2 * most - 3 * others // 2 if self._has_spilled else _MAX_FULL_TABLES * most - others
        table.add(rows, min(max(room, most // 2), most))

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

    @property
    def _has_spilled(self) -> bool:
        return any(table.spill for table in self._tables.values())

    def _summarise(self, batch: Batch) -> list[pl.DataFrame]:
        return pl.collect_all(summary.rows(batch) for summary in self._summaries)

    def _shard(self, shards: range) -> Shard:
        return Shard(cache(lambda summary: self._tables[summary].rows(shards)))

    def _groups(self) -> list[range]:
        """Neighbouring shards, in groups of even size that fit in memory and occupy all threads."""
        tables = self._tables.values()
        rows = sum(table.height for table in tables)
        # Each group repeats the fixed cost of every query. Rows in memory are sliced, not copied.
        room = self._rows_in_memory * (1 if self._has_spilled else _MAX_FULL_TABLES)
        count = max(math.ceil(rows * self.threads / room), 1)
        if rows > _MANY_ROWS * self.threads:
            count = math.ceil(count / self.threads) * self.threads
        if count == 1:
            return [_ALL_SHARDS]
        reached = np.sum(list(in_parallel(_Table.sizes, tables, self.threads)), axis=0).cumsum()
        ends = reached.searchsorted(np.arange(1, count) * rows / count) + 1
        bounds = {0, SHARDS, *ends.clip(max=SHARDS).tolist()}
        return [range(*span) for span in pairwise(sorted(bounds))]


def schemas(summaries: Iterable[Summary]) -> dict[Summary, pl.Schema]:
    return {summary: summary.rows(Batch()).collect().schema for summary in summaries}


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
