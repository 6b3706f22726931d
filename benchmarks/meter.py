"""Times the flow meter alone, from packets to finished batches, each run in a new process.

python -m benchmarks.meter WORK_FOLDER    with the captures that benchmarks.peers builds
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from tests.capture.frames import CLIENT, SERVER, blocks, dialogue, metered, microseconds, pcap, tcp
from tocsin.capture.meter import Meter
from tocsin.capture.packets import PACKET, Block
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

_SOURCES, _SOURCES_IN_BLOCK = 10_000_000, 25_000


def read_capture(path: Path, threads: int) -> int:
    return sum(batch.flows.height for batch in read_batches([path], Reading(threads=threads)))


def meter_flood(threads: int) -> int:
    """SYNs from ten million sources in ten seconds, in the middle of one real connection."""
    flows = survivors = 0
    for batch in _flood_batches(threads):
        flows += batch.flows.height
        survivors += (batch.flows["state"] == "SF").sum()
    if survivors != 1:
        raise SystemExit("The flood pushed out the established connection.")
    return flows


def _syn_block(first: int) -> Block:
    syn, numbers = np.frombuffer(tcp(CLIENT, SERVER, "S"), ">u4"), np.arange(_SOURCES_IN_BLOCK)
    frames = np.tile(syn, (_SOURCES_IN_BLOCK, 1))
    frames[:, 3] = (11 << 24) + first + numbers  # The source address.
    packets = np.full(_SOURCES_IN_BLOCK, np.array((0, 0, syn.nbytes, 0, 101), PACKET))
    packets["time"] = microseconds(0) + first + numbers
    packets["offset"] = numbers * syn.nbytes
    return Block(frames.ravel().view(np.uint8), packets)


def _flood_batches(threads: int) -> Iterator[Batch]:
    with Meter(Tally(), threads) as meter:
        yield from meter.feed(*blocks(pcap(dialogue(">S <SA >A", start=-1))))
        yield from meter.run(map(_syn_block, range(0, _SOURCES, _SOURCES_IN_BLOCK)))
        yield from meter.feed(*blocks(pcap(dialogue(">FA <FA", start=11))))
        yield from meter.finish()


def _measure(job: Callable[[int], int], threads: int) -> tuple[float, int, float]:
    metered(pcap(dialogue(">S <SA")))  # Loads the kernels.
    started = time.perf_counter()
    flows = job(threads)
    seconds = time.perf_counter() - started
    return seconds, flows, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    jobs = {
        name: partial(read_capture, arguments.folder / f"{name}.pcap")
        for name in ("mixed", "manyflows")
    }
    print("| Input | Threads | Flows | Seconds | Peak MB |\n|---|--:|--:|--:|--:|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        for name, job in (*jobs.items(), ("spoofed flood", meter_flood)):
            for threads in (1, 2):
                runs = processes.map(partial(_measure, job), [threads] * arguments.repeats)
                seconds, flows, peak = min(runs)
                print(f"| {name} | {threads} | {flows:,} | {seconds:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
