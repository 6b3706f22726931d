"""What a flow costs on Spark, and whether the incidents are those of one machine. Linux only.

python -m benchmarks.spark TRAFFIC [--copies 4]
"""

import argparse
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import polars as pl
from pyspark import SparkContext

import tocsin
from tocsin.api.detection import plan
from tocsin.features.site import survey
from tocsin.features.summary_store import LocalStore
from tocsin.runtime.cluster import files
from tocsin.runtime.cluster.arrow_chunks import unpack
from tocsin.runtime.cluster.driver import Sizes, SparkPipeline
from tocsin.runtime.cluster.session import spark_context, start_session
from tocsin.runtime.cluster.store import Sharding
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches
from tocsin.sources.recognition import open_inputs

MASTER = "local-cluster[2,1,1024]"
DAY_OF_FLOWS = 10**10


def write_inputs(traffic: str, copies: int, folder: Path) -> int:
    """The traffic several times in a row: in one file, in one for each, and with a busy host."""
    flows, start = tocsin.read_flows(traffic), pl.col("start")
    span = flows.select(start.max() - start.min()).item()
    parts = [flows.with_columns(start + n * span) for n in range(copies)]
    (folder / "many").mkdir()
    for n, part in enumerate(parts):
        part.write_parquet(folder / "many" / f"{n}.parquet")
    whole = pl.concat(parts)
    whole.write_parquet(folder / "one.parquet")
    busiest = pl.col("src_ip").mode().min()
    skewed = pl.when(pl.row_index() % 2 == 0).then(busiest).otherwise("src_ip")
    whole.with_columns(src_ip=skewed).write_parquet(folder / "skewed.parquet")
    return whole.height


def family(process: int) -> Iterator[Path]:
    folder = Path(f"/proc/{process}")
    yield folder
    for listing in folder.glob("task/*/children"):
        with suppress(OSError):
            for child in listing.read_text().split():
                yield from family(int(child))


def cpu_seconds() -> float:
    """Of this process and all that it started."""
    stats = ((it / "stat").read_text().rpartition(")")[2].split() for it in family(os.getpid()))
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def workers() -> set[Path]:
    """The Python processes on the executors."""
    return {it for it in family(os.getpid()) if b"pyspark.daemon" in (it / "cmdline").read_bytes()}


def worker_megabytes() -> float:
    peaks = ((it / "status").read_text().partition("VmHWM:")[2].split()[0] for it in workers())
    return max(map(int, peaks)) / 1e3


def spark_bytes(context: SparkContext, group: str) -> Counter[str]:
    tracker, status = context.statusTracker(), context._jsc.sc().statusStore()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup(group))
    total: Counter[str] = Counter()
    for stage in map(status.lastStageAttempt, {it for job in jobs for it in job.stageIds}):
        total.update(shuffled=stage.shuffleWriteBytes(), returned=stage.resultSize())
    return total


def measure(context: SparkContext, name: str, run: Callable, path: Path, flows: int) -> None:
    began = time.process_time()
    expected = tocsin.detect(path).incidents
    alone = time.process_time() - began
    context.setJobGroup(name, name)
    began, working = cpu_seconds(), workers()
    found = run().incidents
    spent, moved = cpu_seconds() - began, spark_bytes(context, name)
    if working - workers():  # Nobody waits for them, so Linux forgets their time.
        raise SystemExit("A Python worker ended during the run, so its CPU time is unknown.")
    print(
        f"| {name} | {len(found)} | {'yes' if found == expected else 'NO'} "
        f"| {1e6 * alone / flows:.1f} | {1e6 * spent / flows:.1f} "
        f"| {moved['shuffled'] / flows:.0f} | {moved['returned'] / flows:.2f} "
        f"| {worker_megabytes():,.0f} |",
        flush=True,
    )
    if found != expected:
        raise SystemExit("The incidents differ.")


def print_cost_of_parcels(path: Path, partitions: int) -> None:
    """More partitions mean smaller parcels. This needs no Spark: it packs and unpacks them."""
    batches = list(read_batches(path, Reading()))
    flows = sum(batch.flows.height for batch in batches)
    pieces = files.file_splits(open_inputs(path, Reading()), flows)
    sharding = Sharding(plan().summaries, partitions, Sizes.rows_in_memory)
    shuffles = {
        "summaries": sharding.summarise(batches),
        "pairs": files.split_by_pair(sharding, pieces, Reading(threads=1)),
    }
    for name, parcels in shuffles.items():
        began, size = time.process_time(), 0
        for _, (_, parcel) in parcels:
            unpack(parcel).collect()
            size += len(parcel)
        spent = 1e6 * (time.process_time() - began)
        print(f"| {name} | {partitions} | {spent / flows:.1f} | {size / flows:.0f} |")


def print_load_on_driver(path: Path, rows_in_memory: int) -> None:
    """What the detectors' first look returns, which grows with the number of groups."""
    pipeline = plan()
    with LocalStore(pipeline.summaries, rows_in_memory) as store:
        for batch in read_batches(path, Reading()):
            store.add(batch)
        site = survey(store)
        able = [detector for detector in pipeline.detectors if not detector.lacks(site)]
        sizes = list(
            store.map(
                lambda shard: sum(it.screen(shard, site).collect().estimated_size() for it in able)
            )
        )
    print(f"| {len(sizes)} | {sum(sizes) / site.flows:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traffic")
    parser.add_argument("--copies", type=int, default=4)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        start_session(MASTER) as spark,
        spark_context(spark) as context,
    ):
        folder = Path(name)
        flows = write_inputs(options.traffic, options.copies, folder)
        one, first = folder / "one.parquet", folder / "many" / "0.parquet"
        tocsin.detect(first, spark=spark)  # Warms Java and the executors up.
        print(
            f"\n| {flows:,} flows | Incidents | Same | CPU µs, one machine | CPU µs, Spark ", end=""
        )
        print("| Bytes shuffled | Bytes to the driver | Peak MB so far |\n|---" + "|--:" * 7 + "|")
        for path in (one, folder / "many", folder / "skewed.parquet"):
            measure(context, path.name, partial(tocsin.detect, path, spark=spark), path, flows)
        pipeline = SparkPipeline(**vars(plan()), context=context)
        frame = partial(pipeline.run_on_frame, spark.read.parquet(str(one)), Reading())
        measure(context, "DataFrame", frame, one, flows)
        print("\n| Shuffle | Partitions | CPU µs | Bytes |\n|---|--:|--:|--:|")
        for partitions in (context.defaultParallelism, DAY_OF_FLOWS // Sizes.flows_in_partition):
            print_cost_of_parcels(one, partitions)
        print("\n| Groups | Bytes that the driver holds |\n|--:|--:|")
        for rows_in_memory in (Sizes.rows_in_memory, 10_000):
            print_load_on_driver(first, rows_in_memory)


if __name__ == "__main__":
    main()
