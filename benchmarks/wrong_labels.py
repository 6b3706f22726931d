"""Recall of the default method when attacks are labelled benign: evenly, or from one type.

    python -m benchmarks.wrong_labels DATA_DIR [--seed N] [--untyped]

It trains on 20,000 rows, and tests on 15,000 others that keep their right labels.
"""

import argparse
import logging
from collections.abc import Iterator
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import polars as pl

import tocsin
from benchmarks.labelled_tables import training_rows
from tocsin.features.labels import BENIGN

TRAINING_ROWS, TEST_ROWS = 20_000, 15_000
SHARES = (0.01, 0.1)


def relabellings(labels: pl.Series, seed: int) -> Iterator[tuple[str, float, pl.Series]]:
    yield "none", 0, labels
    attacks = labels != BENIGN
    pools = {"evenly": attacks} | {
        it: labels == it for it in labels.filter(attacks).unique().sort()
    }
    for share in SHARES:
        for name, pool in pools.items():
            if pool.sum() > (count := round(share * len(labels))):
                rows = np.random.default_rng(seed).choice(pool.arg_true(), count, replace=False)
                yield name, share, labels.clone().scatter(rows, BENIGN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--untyped", action="store_true", help="Label every attack just `attack`.")
    given = parser.parse_args()
    logging.getLogger("tocsin").addHandler(log := BufferingHandler(capacity=1000))
    for family in ("NSL-KDD", "UNSW-NB15"):
        rows = training_rows(given.folder, family).sample(fraction=1, shuffle=True, seed=given.seed)
        known, later = rows[:TRAINING_ROWS], rows[TRAINING_ROWS:][:TEST_ROWS]
        for name, share, labels in relabellings(known["label"], given.seed):
            log.flush()
            table = known.with_columns(labels != BENIGN if given.untyped else labels)
            result = tocsin.evaluate(tocsin.train(table, threads=1), later, threads=1)
            warned = any("cannot be trusted" in record.getMessage() for record in log.buffer)
            print(
                f"{family:<11}{name:<16}{share:>4.0%}  recall {result['recall']:.3f}  "
                f"false-positive rate {result['fpr']:.3f}{'  labels not trusted' * warned}",
                flush=True,
            )


if __name__ == "__main__":
    main()
