"""Reading each text format, against the time that Polars needs just to parse the same file.

    python -m benchmarks.text_formats [--rows N] [--repeats N] [FORMAT...]

Both run in this process, in turn, so that start-up is left out. Inputs go to a temporary folder.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.log_samples import SAMPLES, ZEEK_DNS, Sample
from benchmarks.timing import Target, print_targets
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

FORMATS = SAMPLES | {"zeek-dns": ZEEK_DNS}


def parse_with_polars(sample: Sample, path: Path) -> None:
    function, options = sample.polars_reader
    getattr(pl, function)(path, **options)


def read_with_tocsin(path: Path) -> None:
    reading = Reading()
    for _ in read_batches(path, reading):
        pass
    if reading.tally.skipped:
        raise SystemExit(reading.tally.sentence())


def seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS, help=", ".join(FORMATS))
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"| {options.rows:,} rows | MB | Polars, s | Tocsin, s |\n|---|--:|--:|--:|")
    targets = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        for name in options.formats:
            FORMATS[name].write(path, 100)
            read_with_tocsin(path)  # Loads the compiled kernels.
            FORMATS[name].write(path, options.rows)
            both = (
                partial(parse_with_polars, FORMATS[name], path),
                partial(read_with_tocsin, path),
            )
            runs = [[seconds(work) for work in both] for _ in range(options.repeats)]
            polars, ours = map(min, zip(*runs, strict=True))
            print(
                f"| {name} | {path.stat().st_size / 1e6:,.0f} | {polars:.3f} | {ours:.3f} |",
                flush=True,
            )
            targets.append(Target(f"{name}, times Polars", ours / polars, 3))
    print_targets(targets)


if __name__ == "__main__":
    main()
