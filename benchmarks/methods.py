"""Time every method's training and scoring on one thread, as commands and as Python calls.

python -m benchmarks.methods LABELLED_TABLE [--method NAME]... [--rows SMALL LARGE]

Times are processor seconds. A command's include its start-up and its reading of a CSV file.
"""

import argparse
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

from benchmarks.timing import TOCSIN, time_once
from tocsin.cli.terminal import limit_threads

HEADER = (
    "| Method | `train`, small | `train`, large | `score`, small | `score`, large | Peak MB "
    "| `tocsin.train`, small | `model.score`, rows a second | Model, kB |\n|---" + "|--:" * 8 + "|"
)
SCORED_ROWS = 20_000


def best_seconds(call):
    """The first of the two calls also loads libraries."""
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=2))


def commands(method, tables, model):
    """Train on each table, then score each with the large one's model."""
    one_thread = ("--threads", "1")
    trained = [
        time_once([*TOCSIN, "train", table, "--method", method, "-o", model, *one_thread])
        for table in tables
    ]
    return [*trained, *(time_once([*TOCSIN, "score", model, it, *one_thread]) for it in tables)]


def calls(method, tables, model):
    """Seconds to train, and rows scored a second, once the libraries are loaded."""
    import polars as pl

    import tocsin

    small, large = (pl.read_csv(table, infer_schema_length=None) for table in tables)
    train = partial(tocsin.train, small, method=method, threads=1)
    score = partial(tocsin.load(model).score, rows := large.head(SCORED_ROWS), threads=1)
    return best_seconds(train), rows.height / best_seconds(score)


def write_samples(source, sizes, tables):
    """Returns the rows of each."""
    from tocsin.sources.format import Reading
    from tocsin.sources.plain.tables import read_table

    shuffled = read_table(source, Reading()).sample(fraction=1, shuffle=True, seed=0)
    for size, table in zip(sizes, tables, strict=True):
        shuffled.head(size).write_csv(table)
    return [min(size, shuffled.height) for size in sizes]


def method_names():
    from tocsin.learning.methods import all_methods

    return list(all_methods())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--method", action="append", help="Repeatable. By default, all.")
    parser.add_argument("--rows", type=int, nargs=2, default=(2000, 100_000), help="Small, large.")
    arguments = parser.parse_args()
    limit_threads(1)  # Before the libraries load, which is why they are imported late.
    with tempfile.TemporaryDirectory() as folder:
        *tables, model = (Path(folder, name) for name in ("small.csv", "large.csv", "model"))
        small, large = write_samples(arguments.table, arguments.rows, tables)
        print(f"Small is {small:,} rows, and large {large:,}.\n\n{HEADER}")
        for method in arguments.method or method_names():
            timings = commands(method, tables, model)
            seconds, rate = calls(method, tables, model)
            cells = (
                *(f"{timing.cpu_seconds:.1f}" for timing in timings),
                f"{max(timing.peak_megabytes for timing in timings):,.0f}",
                f"{seconds:.2f}",
                f"{rate:,.0f}",
                f"{model.stat().st_size / 1000:,.0f}",
            )
            print(f"| `{method}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
