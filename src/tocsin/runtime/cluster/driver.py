"""Runs the pipeline on Spark: from batches read on the driver, from files, or from a DataFrame."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from pyspark import RDD, Broadcast, SparkContext
from pyspark.sql import DataFrame

from tocsin.errors import TocsinError
from tocsin.features.summary import Rows
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.events.event_type import EventType
from tocsin.runtime.cluster import files, frames
from tocsin.runtime.cluster.arrow_chunks import Item, in_bundles, pack, unpack
from tocsin.runtime.cluster.session import InputRefused, spark_errors
from tocsin.runtime.cluster.store import Sharding, SparkStore, Summarised
from tocsin.runtime.cluster.tallies import Reader, TaskTallies
from tocsin.runtime.pipeline import Pipeline
from tocsin.sources.format import Reading
from tocsin.sources.recognition import OpenInputs, count_strays
from tocsin.sources.tabular.times import check_zone
from tocsin.sources.traffic_filter import TrafficFilter

_PackedBatches = list[tuple[bytes, dict[EventType, bytes]]]  # Each batch's flows and events.


@dataclass(frozen=True)
class Sizes:
    """How the work is divided. No result depends on it."""

    flows_read: int = 4_000_000  # By one task.
    flows_in_partition: int = 25_000_000
    rows_in_memory: int = 1_000_000  # Shipped, shuffled or judged at once.


@dataclass(frozen=True, kw_only=True)
class SparkPipeline(Pipeline):
    context: SparkContext
    sizes: Sizes = Sizes()

    def run(self, batches: Iterable[Batch]) -> Detection:
        return self._run_broadcast(batches, attrgetter("rows"), _pack_batch, _summarise_broadcast)

    def run_on_summaries(self, parts: Iterable[Rows]) -> Detection:
        return self._run_broadcast(parts, lambda it: len(it[1]), _pack_rows, _partition_broadcast)

    def run_on_files(self, opened: OpenInputs, reading: Reading) -> Detection | None:
        """None if the executors cannot read the input, or find nothing in it."""
        if not (splits := files.file_splits(opened, self.sizes.flows_read)):
            return None
        if any(len(given.strays) == len(given.streams) for given in opened.inputs):
            return None
        asked, tallies = TrafficFilter.of(reading), TaskTallies(self.context, reading)
        try:
            with spark_errors():
                detection = self._judge_splits(splits, tallies)
        except InputRefused as reason:
            reading.tally.warn(f"The driver read the input, since an executor could not: {reason}")
            return None
        if not tallies.found_traffic:
            return None
        if not tallies.matched:
            list(asked.insisting([]))  # Says what was asked for.
        count_strays(opened, reading.tally)
        reading.tally.formats.update({it.name: len(own) for it, own in opened.tables.items()})
        tallies.add_to(reading.tally)
        return detection

    def run_on_frame(self, flows: DataFrame, reading: Reading) -> Detection:
        check_zone(reading.timezone)
        tallies, sharding = TaskTallies(self.context, reading), self._sharding(flows.count())
        summarise = partial(_summarise_partition, sharding, tallies, frames.read_arrow)
        detection = self._judge_rdd(frames.summarise_frame(flows, summarise), sharding)
        tallies.add_to(reading.tally)
        if not tallies.found_traffic:
            raise TocsinError(f"The DataFrame holds no flows. {reading.tally.sentence()}")
        return detection

    def _run_broadcast(
        self,
        items: Iterable[Item],
        rows_in: Callable[[Item], int],
        packed: Callable[[Item], Any],
        task: Callable[[Sharding, Broadcast[Any], None], Iterator[Summarised]],
    ) -> Detection:
        """Ship the items as broadcasts, which Spark moves to disk when memory is short."""
        with ExitStack() as stack:
            broadcasts, rows = [], 0
            for bundle in in_bundles(items, rows_in, self.sizes.rows_in_memory):
                broadcasts.append(self.context.broadcast(list(map(packed, bundle))))
                stack.callback(broadcasts[-1].destroy)
                rows += sum(map(rows_in, bundle))
            sharding = self._sharding(rows)
            one_task = self.context.parallelize([None], 1)
            tasks = [one_task.flatMap(partial(task, sharding, it)) for it in broadcasts]
            return self._judge_rdd(self.context.union(tasks), sharding)

    def _judge_splits(self, splits: list[files.FileSplit], tallies: TaskTallies) -> Detection:
        flows = sum(split.flows for split in splits)
        sharding = self._sharding(flows)
        tasks = min(len(splits), self._tasks(flows, self.sizes.flows_read))
        parts: RDD[Any] = self.context.parallelize(splits, tasks)
        read: Reader[Batch] = files.read_alone
        if len({split.origin for split in splits}) > 1:
            parse = partial(tallies.parsing, partial(files.split_by_pair, sharding))
            parts = parts.mapPartitions(parse).repartitionAndSortWithinPartitions(
                sharding.partitions, itemgetter(0)
            )
            read = files.assemble_pairs
        summarise = partial(_summarise_partition, sharding, tallies, read)
        return self._judge_rdd(parts.mapPartitions(summarise), sharding)

    def _judge_rdd(self, rows: RDD[Summarised], sharding: Sharding) -> Detection:
        with SparkStore(rows, sharding) as store:
            return self.judge(store)

    def _sharding(self, flows: int) -> Sharding:
        partitions = self._tasks(flows, self.sizes.flows_in_partition)
        return Sharding(self.summaries, partitions, self.sizes.rows_in_memory)

    def _tasks(self, flows: int, flows_each: int) -> int:
        return max(math.ceil(flows / flows_each), self.context.defaultParallelism)


def _pack_batch(batch: Batch) -> tuple[bytes, dict[EventType, bytes]]:
    return pack(batch.flows), {type: pack(rows) for type, rows in batch.events.items()}


def _pack_rows(part: Rows) -> tuple[str, bytes]:
    summary, rows = part
    return summary.name, pack(rows)


def _summarise_broadcast(
    sharding: Sharding, broadcast: Broadcast[_PackedBatches], _: None
) -> Iterator[Summarised]:
    batches = (
        Batch(unpack(flows).collect(), {type: unpack(it).collect() for type, it in events.items()})
        for flows, events in broadcast.value
    )
    return sharding.summarise(batches)


def _partition_broadcast(
    sharding: Sharding, broadcast: Broadcast[list[tuple[str, bytes]]], _: None
) -> Iterator[Summarised]:
    by_name = {summary.name: summary for summary in sharding.summaries}
    for name, chunk in broadcast.value:
        yield from sharding.partition(by_name[name], unpack(chunk).collect())


def _summarise_partition(
    sharding: Sharding, tallies: TaskTallies, read: Reader[Batch], partition: Iterable[Any]
) -> Iterator[Summarised]:
    return sharding.summarise(tallies.batches(read, partition))
