"""Records a second that are read from a capture of exports, without and with stitching.

python -m benchmarks.netflow [--records N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import TOCSIN, Target, print_targets, print_timings, time_side_by_side
from tests.exports import messages
from tocsin.sources.format import Reading
from tocsin.sources.netflow.stored import read_records
from tocsin.sources.readers import exports

PER_DATAGRAM = 28
TEMPLATE_EVERY = 20
# NetFlow v5's layout, which serves the other two as a template.
LAYOUT = {
    "src": (8, ">u4"), "dst": (12, ">u4"), "next_hop": (15, ">u4"), "input": (10, ">u2"),
    "output": (14, ">u2"), "packets": (2, ">u4"), "bytes": (1, ">u4"), "first": (22, ">u4"),
    "last": (21, ">u4"), "src_port": (7, ">u2"), "dst_port": (11, ">u2"), "unused": (210, "u1"),
    "flags": (6, "u1"), "protocol": (4, "u1"), "tos": (5, "u1"), "src_as": (16, ">u2"),
    "dst_as": (17, ">u2"), "src_mask": (9, "u1"), "dst_mask": (13, "u1"), "padding": (210, ">u2"),
}  # fmt: skip
RECORD = np.dtype([(name, dtype) for name, (_, dtype) in LAYOUT.items()])
FIELDS = [(element, np.dtype(dtype).itemsize) for element, dtype in LAYOUT.values()]


def connections(count: int) -> np.ndarray:
    """Requests and their replies, in random order."""
    random, half = np.random.default_rng(0), count // 2
    requests = np.zeros(half, RECORD)
    for name, low, high in (
        ("src", 10 << 24, (10 << 24) + 5000), ("dst", 1 << 24, 2 << 24), ("src_port", 32768, 61000),
        ("packets", 3, 50), ("bytes", 2000, 50_000), ("first", 0, 90_000), ("last", 90_000, 99_000),
    ):  # fmt: skip
        requests[name] = random.integers(low, high, half)
    requests["dst_port"], requests["protocol"], requests["flags"] = 443, 6, 0x1B
    replies = requests.copy()
    replies[["src", "dst", "src_port", "dst_port"]] = requests[
        ["dst", "src", "dst_port", "src_port"]
    ]
    return np.concatenate([requests, replies], dtype=RECORD)[random.permutation(2 * half)]


def datagrams(version: int, records: np.ndarray) -> Iterable[bytes]:
    header = messages.v5(*[[*messages.flow(), 0, 0]] * PER_DATAGRAM)[:24]
    for number, start in enumerate(range(0, len(records), PER_DATAGRAM)):
        body = records[start : start + PER_DATAGRAM].tobytes()
        if version == 5:
            yield header + body
        else:
            template = b"" if number % TEMPLATE_EVERY else messages.template(version, FIELDS)
            yield messages.message(version, template, messages.a_set(256, body))


def best_seconds(read: Callable[[], Iterable[object]], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        for _ in read():
            pass
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    records = connections(options.records - options.records % PER_DATAGRAM)
    print("| Million records a second | Decoded | Decoded and stitched |\n|---|--:|--:|")
    targets = []
    for name, version in (("NetFlow v5", 5), ("NetFlow v9", 9), ("IPFIX", 10)):
        content = messages.capture(list(datagrams(version, records)))
        streams = [messages.stream(content)]
        decoded, stitched = (
            len(records) / 1e6 / best_seconds(partial(read, streams, Reading()), options.repeats)
            for read in (read_records, exports.read)
        )
        print(f"| {name} | {decoded:.1f} | {stitched:.1f} |", flush=True)
        targets.append(Target(f"{name}, million records a second", decoded, 1, at_least=True))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exports.pcap")
        path.write_bytes(content)
        command = [*TOCSIN, "flows", "--exports", path, "-o", "flows.parquet"]
        timings = time_side_by_side({"tocsin flows": command}, options.repeats)
        print_timings(f"{len(records):,} IPFIX records", timings)
    print_targets(targets)


if __name__ == "__main__":
    main()
