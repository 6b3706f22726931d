"""How `detect` scales with its input and its threads, beside merely parsing a Zeek log.

python -m benchmarks.scaling WORK_FOLDER [--capture FILE]

The capture, such as the one that benchmarks.peers builds, is repeated ten times in a row, which
takes editcap and ten times its size on disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.log_samples import SAMPLES
from benchmarks.timing import (
    TOCSIN,
    Command,
    Target,
    print_targets,
    print_timings,
    time_side_by_side,
    two_threads_over_one,
)

PARSE_LOG = (
    "import sys, polars; polars.read_csv("
    "sys.argv[1], separator='\\t', has_header=False, comment_prefix='#', null_values='-')"
)
COPY_SECONDS = 3_600  # Between the starts of a capture's copies.


def detect(path: Path) -> Command:
    return [*TOCSIN, "detect", path, "--format", "jsonl"]


def growth(name: str, small: Path, large: Path, repeats: int, **others: Command) -> list[Target]:
    commands = {"detect, a tenth": detect(small), "detect": detect(large), **others}
    os.sync()  # Or the first command would share the cores with the writing of its input.
    timings = time_side_by_side(commands, repeats)
    print_timings(name, timings)
    ours = timings.pop("detect")
    tenth = timings.pop("detect, a tenth")
    return [
        Target(f"{name}: time over that of a tenth", ours.seconds / tenth.seconds, 11),
        Target(f"{name}: MB", ours.peak_megabytes, 1000),
        *(
            Target(f"{name}: time over that of {other}", ours.seconds / timing.seconds, 5)
            for other, timing in timings.items()
        ),
    ]


def zeek(folder: Path, flows: int, repeats: int) -> list[Target]:
    small, large = folder / "small.log", folder / "conn.log"
    for path, rows in ((small, flows // 10), (large, flows)):
        SAMPLES["zeek"].write(path, rows)
    parse = [sys.executable, "-c", PARSE_LOG, large]
    name = f"{flows:,} Zeek flows"
    return [*growth(name, small, large, repeats, Polars=parse), speedup(name, large, repeats)]


def speedup(name: str, path: Path, repeats: int) -> Target:
    commands = {f"detect --threads {it}": [*detect(path), f"--threads={it}"] for it in (1, 2)}
    timings = time_side_by_side(commands, repeats)
    print_timings(name, timings)
    return two_threads_over_one(name, timings)


def repeated(folder: Path, capture: Path, repeats: int) -> list[Target]:
    ring = folder / "ring"
    ring.mkdir()
    for copy in range(10):
        shift = ["-F", "pcap", "-t", str(copy * COPY_SECONDS)]
        subprocess.run(["editcap", *shift, capture, ring / f"{copy}.pcap"], check=True)
    return growth(f"Ten times {capture.name}", ring / "0.pcap", ring, repeats)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path, help="a folder with room for the inputs")
    parser.add_argument("--flows", type=int, default=5_000_000, help="0 leaves the log out")
    parser.add_argument("--capture", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.work.resolve()) as folder:
        targets = zeek(Path(folder), options.flows, options.repeats) if options.flows else []
        if options.capture:
            targets += repeated(Path(folder), options.capture, options.repeats)
    print_targets(targets)
    return int(not all(target.met for target in targets))


if __name__ == "__main__":
    raise SystemExit(main())
