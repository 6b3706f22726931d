"""Summaries on a cluster: shuffled once, then kept on the executors' disks.

Spark's partitions divide the keys, and a `LocalStore` divides each partition into its own shards.
So the shards multiply with the partitions, while the shuffle keeps to few, large chunks.
"""

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import polars as pl
from pyspark import RDD, StorageLevel

from tocsin.features.summary import Result, Shard, Summary
from tocsin.features.summary_store import LocalStore
from tocsin.records.batch import Batch
from tocsin.runtime.cluster.arrow_chunks import in_bundles, low_bits, pack, split, unpack

Summarised = tuple[int, tuple[str, bytes]]  # A partition, and a summary's name and rows.
_Group = dict[str, bytes]  # All the merged rows of some shards, by summary.


@dataclass(frozen=True)
class Sharding:
    """What executors need to know to fill a store."""

    summaries: Sequence[Summary]
    partitions: int
    rows_in_memory: int

    def summarise(self, batches: Iterable[Batch]) -> Iterator[Summarised]:
        """Many batches are merged at a time, since a small chunk costs as much as many rows."""
        merged = ([it.merge(it.of(b)) for it in self.summaries] for b in batches)
        for bundle in in_bundles(merged, lambda tables: sum(map(len, tables)), self.rows_in_memory):
            for summary, parts in zip(self.summaries, zip(*bundle, strict=True), strict=True):
                yield from self.partition(summary, summary.merge(pl.concat(parts)))

    def partition(self, summary: Summary, rows: pl.DataFrame) -> Iterator[Summarised]:
        for partition, chunk in split(rows, low_bits(summary.shard_by), self.partitions):
            yield partition, (summary.name, chunk)

    def group(self, partition: Iterable[Summarised]) -> Iterator[_Group]:
        by_name = {summary.name: summary for summary in self.summaries}
        with LocalStore(self.summaries, self.rows_in_memory) as store:
            for _, (name, chunk) in partition:
                store.add_rows(by_name[name], unpack(chunk).collect())
            yield from store.map(
                lambda shard: {name: pack(shard[it].collect()) for name, it in by_name.items()}
            )


class SparkStore:
    """A `Store` whose work runs on the executors. Use it in a `with` block."""

    def __init__(self, rows: RDD[Summarised], sharding: Sharding) -> None:
        self._groups = rows.partitionBy(sharding.partitions, int).mapPartitions(sharding.group)

    def __enter__(self) -> Self:
        self._groups.persist(StorageLevel.DISK_ONLY)
        return self

    def __exit__(self, *error: object) -> None:
        self._groups.unpersist()

    def map(
        self, work: Callable[[Shard], Result], only: pl.Series | None = None
    ) -> Iterator[Result]:
        results = self._groups.map(partial(_run_on_group, work)).collect()
        return (pickle.loads(zlib.decompress(result)) for result in results)


def _run_on_group(work: Callable[[Shard], object], group: _Group) -> bytes:
    """Results are compressed: most are empty tables, whose schemas would add up."""
    result = work(Shard(lambda summary: unpack(group[summary.name])))
    return zlib.compress(pickle.dumps(result), level=1)
