"""The three ways onto a cluster: batches read here, files read there, and a Spark DataFrame."""

import math
from collections.abc import Iterable, Iterator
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
from tocsin.runtime.cluster.arrow_chunks import in_bundles, pack, unpack
from tocsin.runtime.cluster.session import InputRefused, spark_errors
from tocsin.runtime.cluster.store import Sharding, SparkStore, Summarised
from tocsin.runtime.cluster.tallies import Reader, TaskTallies
from tocsin.runtime.pipeline import Pipeline
from tocsin.sources.format import Reading
from tocsin.sources.recognition import OpenInputs, count_strays
from tocsin.sources.tabular.times import check_zone
from tocsin.sources.traffic_filter import TrafficFilter

_Shipment = list[tuple[bytes, dict[EventType, bytes]]]  # Each batch's flows and events.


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
        """Ship the batches as broadcasts, which Spark moves to disk when memory is short."""
        with ExitStack() as stack:
            shipments, flows = [], 0
            for some in in_bundles(batches, attrgetter("rows"), self.sizes.rows_in_memory):
                packed = [
                    (pack(batch.flows), {type: pack(rows) for type, rows in batch.events.items()})
                    for batch in some
                ]
                shipments.append(self.context.broadcast(packed))
                stack.callback(shipments[-1].destroy)
                flows += sum(batch.rows for batch in some)
            sharding = self._sharding(flows)
            one_task = self.context.parallelize([None], 1)
            tasks = [one_task.flatMap(partial(_shipped, sharding, it)) for it in shipments]
            return self._judged(self.context.union(tasks), sharding)

    def run_on_summaries(self, parts: Iterable[Rows]) -> Detection:
        with ExitStack() as stack:
            shipments, total = [], 0
            for some in in_bundles(parts, lambda part: len(part[1]), self.sizes.rows_in_memory):
                shipments.append(
                    self.context.broadcast([(it.name, pack(rows)) for it, rows in some])
                )
                stack.callback(shipments[-1].destroy)
                total += sum(len(rows) for _, rows in some)
            sharding = self._sharding(total)
            one_task = self.context.parallelize([None], 1)
            tasks = [one_task.flatMap(partial(_shipped_rows, sharding, it)) for it in shipments]
            return self._judged(self.context.union(tasks), sharding)

    def run_on_files(self, opened: OpenInputs, reading: Reading) -> Detection | None:
        """None if the executors cannot read the input, or find nothing in it."""
        if not (pieces := files.file_splits(opened, self.sizes.flows_read)):
            return None
        if any(len(given.strays) == len(given.streams) for given in opened.inputs):
            return None
        narrowing, accounts = TrafficFilter.of(reading), TaskTallies(self.context, reading)
        try:
            with spark_errors():
                detection = self._judged_pieces(pieces, accounts)
        except InputRefused as reason:
            reading.tally.warn(f"The driver read the input, since an executor could not: {reason}")
            return None
        if not accounts.found_traffic:
            return None
        if not accounts.matched:
            list(narrowing.insisting([]))  # Says what was asked for.
        count_strays(opened, reading.tally)
        reading.tally.formats.update({it.name: len(own) for it, own in opened.tables.items()})
        accounts.add_to(reading.tally)
        return detection

    def run_on_frame(self, flows: DataFrame, reading: Reading) -> Detection:
        check_zone(reading.timezone)
        accounts, sharding = TaskTallies(self.context, reading), self._sharding(flows.count())
        summarise = partial(_summarised, sharding, accounts, frames.read_arrow)
        detection = self._judged(frames.summarise_frame(flows, summarise), sharding)
        accounts.add_to(reading.tally)
        if not accounts.found_traffic:
            raise TocsinError(f"The DataFrame holds no flows. {reading.tally.sentence()}")
        return detection

    def _judged_pieces(self, pieces: list[files.FileSplit], accounts: TaskTallies) -> Detection:
        flows = sum(piece.flows for piece in pieces)
        sharding = self._sharding(flows)
        tasks = min(len(pieces), self._tasks(flows, self.sizes.flows_read))
        parts: RDD[Any] = self.context.parallelize(pieces, tasks)
        read: Reader[Batch] = files.read_alone
        if len({piece.origin for piece in pieces}) > 1:
            parse = partial(accounts.parsing, partial(files.split_by_pair, sharding))
            parts = parts.mapPartitions(parse).repartitionAndSortWithinPartitions(
                sharding.partitions, itemgetter(0)
            )
            read = files.assemble_pairs
        summarise = partial(_summarised, sharding, accounts, read)
        return self._judged(parts.mapPartitions(summarise), sharding)

    def _judged(self, rows: RDD[Summarised], sharding: Sharding) -> Detection:
        with SparkStore(rows, sharding) as store:
            return self.judge(store)

    def _sharding(self, flows: int) -> Sharding:
        partitions = self._tasks(flows, self.sizes.flows_in_partition)
        return Sharding(self.summaries, partitions, self.sizes.rows_in_memory)

    def _tasks(self, flows: int, flows_each: int) -> int:
        return max(math.ceil(flows / flows_each), self.context.defaultParallelism)


def _shipped(sharding: Sharding, shipment: Broadcast[_Shipment], _: None) -> Iterator[Summarised]:
    batches = (
        Batch(unpack(flows).collect(), {type: unpack(it).collect() for type, it in events.items()})
        for flows, events in shipment.value
    )
    return sharding.summarise(batches)


def _shipped_rows(
    sharding: Sharding, shipment: Broadcast[list[tuple[str, bytes]]], _: None
) -> Iterator[Summarised]:
    by_name = {summary.name: summary for summary in sharding.summaries}
    for name, parcel in shipment.value:
        yield from sharding.deal(by_name[name], unpack(parcel).collect())


def _summarised(
    sharding: Sharding, accounts: TaskTallies, read: Reader[Batch], partition: Iterable[Any]
) -> Iterator[Summarised]:
    return sharding.summarise(accounts.batches(read, partition))
