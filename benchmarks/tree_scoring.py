"""Time compiled tree scoring beside LightGBM's `predict`, on one thread.

python benchmarks/tree_scoring.py LABELLED_TABLE
"""

import argparse
import sys
import timeit

import lightgbm
import numpy as np

from tocsin.features.encoding import Encoding
from tocsin.features.label_leakage import leak
from tocsin.features.labels import BENIGN, Labelling
from tocsin.learning.tree_import import from_lightgbm
from tocsin.sources.format import Reading
from tocsin.sources.plain.tables import read_table

TARGET = 10
TIMED_ROWS = 50_000


def best_rate(score, matrix):
    return len(matrix) / min(timeit.repeat(lambda: score(matrix), number=1, repeat=3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--trees", type=int, default=200)
    arguments = parser.parse_args()

    table = read_table(arguments.table, Reading()).head(TIMED_ROWS)
    is_attack = Labelling.find(table).types(table).ne_missing(BENIGN).to_numpy()
    features = table.select(column for column in table if not leak(column))
    matrix = np.ascontiguousarray(Encoding.fit(features).matrix(features))
    settings = {"objective": "binary", "verbosity": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(matrix, is_attack), arguments.trees)
    trees = from_lightgbm(booster)

    def predict(rows):
        return booster.predict(rows, raw_score=True, num_threads=1)

    difference = np.abs(trees.apply(matrix)[:, 0] - predict(matrix)).max()
    ours, theirs = best_rate(trees.apply, matrix), best_rate(predict, matrix)
    print(f"{len(trees.roots)} trees, {len(matrix):,} rows, largest difference {difference:g}")
    print(f"LightGBM {theirs:>12,.0f} rows/s")
    print(f"Tocsin   {ours:>12,.0f} rows/s, {ours / theirs:.1f}x (target {TARGET}x)")
    sys.exit(0 if ours >= TARGET * theirs and difference < 1e-9 else 1)


if __name__ == "__main__":
    main()
