"""Summaries: tables that add up to the same result in whatever order rows arrive."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from tocsin.features.merging import Merge, identities, merge_by_key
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

    def merge(self, rows: pl.DataFrame) -> pl.DataFrame:
        return merge_by_key(rows, self.keys, self.values)[rows.columns] if self.values else rows


Summarise = Callable[[Batch], pl.LazyFrame]


def from_events(*types: EventType) -> Callable[[Summarise], Summarise]:
    """Marks a summary's `rows` that read only these types: other batches skip its queries."""

    def decorate(summarise: Summarise) -> Summarise:
        no_rows = cache(lambda: summarise(Batch()).collect())

        @wraps(summarise)
        def rows(batch: Batch) -> pl.LazyFrame:
            return summarise(batch) if any(batch[it].height for it in types) else no_rows().lazy()

        return rows

    return decorate


Rows = tuple[Summary, pl.DataFrame]  # Some rows of a summary.


class Shard:
    """All the rows of some shards, small enough to hold in memory."""

    def __init__(self, load: Callable[[Summary], pl.LazyFrame]) -> None:
        self._load = load
        self._kept: dict[object, pl.DataFrame] = {}

    def __getitem__(self, summary: Summary) -> pl.LazyFrame:
        """The merged table, with one row for each key."""
        return self._keep(summary, lambda: summary.merge(self._load(summary).collect()).lazy())

    def in_memory(self) -> "Shard":
        """The same rows, each table read once, for work that asks many questions of them."""
        return Shard(lambda summary: self._keep(summary.name, lambda: self._load(summary)))

    def derived(self, query: "Callable[[Shard], pl.LazyFrame]") -> pl.LazyFrame:
        """A table that several detectors want, computed once."""
        return self._keep(query, lambda: query(self))

    def unmerged(self, summary: Summary) -> pl.LazyFrame:
        """The table with keys that may repeat. Cheaper, for a query that aggregates anyway."""
        return self._load(summary)

    def _keep(self, key: object, make: Callable[[], pl.LazyFrame]) -> pl.LazyFrame:
        if key not in self._kept:
            self._kept[key] = make().collect().rechunk()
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


def frequent(rows: pl.DataFrame, keys: Sequence[str], count: str, least: int) -> pl.DataFrame:
    """A quick sieve before a grouping: it keeps every key whose `count` adds up to `least`.

    Keys share buckets, so it keeps some others too.
    """
    return rows.filter(may_be_frequent(rows, keys, count, least))


def may_be_frequent(rows: pl.DataFrame, keys: Sequence[str], count: str, least: int) -> pl.Series:
    """For each row, whether `frequent` keeps it."""
    mask = 2 ** rows.height.bit_length() - 1
    buckets = identities(rows, keys).to_numpy().view(np.int64) & mask
    return pl.Series(np.bincount(buckets, rows[count].to_numpy())[buckets] >= least)


def gather(store: Store, query: Callable[[Shard], pl.LazyFrame]) -> pl.DataFrame:
    """Run a query on every shard and join up its results, which should be small."""
    return pl.concat(store.map(lambda shard: query(shard).collect()))
