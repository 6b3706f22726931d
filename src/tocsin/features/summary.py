"""Summaries: tables that add up to the same result in whatever order rows arrive."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from threading import Lock
from typing import Protocol, TypeVar

import polars as pl

from tocsin.features.merging import Groups, Merge, merge_by_key
from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType

Result = TypeVar("Result")

SHARDS = 127  # A prime, so that addresses assigned in steps still spread evenly.
HOUR, DAY = 60, 24 * 60  # In minutes, the unit of every window.


def minute_of(time: pl.Expr) -> pl.Expr:
    return (time.dt.epoch("us") // 60_000_000).cast(pl.Int32)


@dataclass(frozen=True)
class Summary:
    """How to summarise a batch, and how to merge the results.

    Every summary has a `minute` key, the start of its window, by which a sensor forgets it.
    """

    name: str
    rows: Callable[[Batch], pl.LazyFrame] = field(compare=False)  # Not yet merged.
    keys: tuple[str, ...]
    values: Mapping[str, Merge] = field(compare=False)  # With none, rows are kept as they are.
    shard_by: str  # Rows that agree in this integer key are judged together.
    # A quick test. Where it fails, `rows` would be empty and is not called.
    applies: Callable[[Batch], bool] | None = field(default=None, compare=False)

    @cached_property
    def empty(self) -> pl.DataFrame:
        return self.rows(Batch()).collect(engine="in-memory")

    def of(self, batch: Batch) -> pl.DataFrame:
        """A batch's rows, not yet merged."""
        if self.applies and not self.applies(batch):
            return self.empty
        # On one batch, the streaming engine's tasks and morsels are only overhead.
        return self.rows(batch).collect(engine="in-memory")

    def merge(self, rows: pl.DataFrame, groups: Groups | None = None) -> pl.DataFrame:
        return (
            merge_by_key(rows, self.keys, self.values, groups)[rows.columns]
            if self.values
            else rows
        )


def has_events(*types: EventType) -> Callable[[Batch], bool]:
    """`Summary.applies`, for one that reads only these types."""
    return partial(_has_events, types)


def _has_events(types: Iterable[EventType], batch: Batch) -> bool:
    return any(map(batch.count, types))


def has_values(column: str) -> Callable[[Batch], bool]:
    """`Summary.applies`, for one that reads only the flows in which this column is known."""
    return partial(_has_values, column)


def _has_values(column: str, batch: Batch) -> bool:
    return batch.flows[column].count() > 0


Rows = tuple[Summary, pl.DataFrame]  # Some rows of a summary.


class Shard:
    """All the rows of some shards, small enough to hold in memory."""

    def __init__(self, load: Callable[[Summary], pl.LazyFrame], threads: int = 1) -> None:
        self._load = load
        self.threads = threads  # That one detector may use. More than 1 only for a lone shard.
        self._kept: dict[object, pl.DataFrame] = {}
        self._locks: dict[object, Lock] = {}

    def __getitem__(self, summary: Summary) -> pl.LazyFrame:
        """The merged table, with one row for each key."""
        return self._keep(summary, lambda: summary.merge(self._load_eagerly(summary)))

    def in_memory(self, threads: int = 1) -> "Shard":
        """The same rows, each table read once, for work that asks many questions of them."""
        return Shard(
            lambda summary: self._keep(summary.name, lambda: self._load_eagerly(summary)), threads
        )

    def derived(self, query: "Callable[[Shard], pl.LazyFrame]") -> pl.LazyFrame:
        """A table that several detectors want, computed once."""
        return self._keep(query, lambda: query(self).collect())

    def unmerged(self, summary: Summary) -> pl.LazyFrame:
        """The table with keys that may repeat. Cheaper, for a query that aggregates anyway."""
        return self._load(summary)

    def _load_eagerly(self, summary: Summary) -> pl.DataFrame:
        # The streaming engine would cut the columns into chunks, to be copied together again.
        return self._load(summary).collect(engine="in-memory")

    def _keep(self, key: object, make: Callable[[], pl.DataFrame]) -> pl.LazyFrame:
        with self._locks.setdefault(key, Lock()):  # A second thread waits for the first's table.
            if key not in self._kept:
                self._kept[key] = make().rechunk()
        return self._kept[key].lazy()


class Store(Protocol):
    """Where summaries wait to be judged: memory and disk, a sensor's state, or a cluster."""

    def map(
        self, work: Callable[[Shard], Result], only: pl.Series | None = None
    ) -> Iterable[Result]:
        """Apply `work` to groups of shards that cover them all, at least once, in any order.

        With `only`, which holds `shard_by` keys, shards that have none of them may be left out.
        """
        ...


@dataclass(frozen=True)
class DerivedStore:
    """A store whose rows are what `load` makes of another's."""

    store: Store
    load: Callable[[Shard, Summary], pl.LazyFrame]

    def map(
        self, work: Callable[[Shard], Result], only: pl.Series | None = None
    ) -> Iterable[Result]:
        load = self.load  # A cluster sends the function below to its workers, but not the store.
        return self.store.map(lambda shard: work(Shard(partial(load, shard))), only)


@dataclass(frozen=True)
class ResidentStore:
    """A store that is small enough to be one shard, whose tables stay in memory between passes."""

    shard: Shard

    def map(self, work: Callable[[Shard], Result], only: pl.Series | None = None) -> list[Result]:
        return [work(self.shard)]


def gather(store: Store, query: Callable[[Shard], pl.LazyFrame]) -> pl.DataFrame:
    """Run a query on every shard and join up its results, which should be small."""
    return pl.concat(store.map(lambda shard: query(shard).collect()))
