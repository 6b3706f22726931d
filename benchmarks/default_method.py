"""The default method against plain boosted trees, on attack types that neither was trained on.

    python -m benchmarks.default_method DATA_DIR [--method NAME] [--seeds N]

Each table is cut to its distinct rows, at most 10,000 benign ones and 1,000 of each attack type.
"""

import argparse
from pathlib import Path

import polars as pl

import tocsin
from benchmarks.labelled_tables import FILES, training_rows
from tocsin.features.labels import BENIGN
from tocsin.learning.methods import WITH_LABELS

PLAIN = "boosted-trees"
MAX_BENIGN, MAX_OF_A_TYPE = 10_000, 1000
FIGURES = ("unseen_recall_at_fpr_0.01", "unseen_recall_at_fpr_0.001", "unseen_recall", "fpr")


def thinned(rows: pl.DataFrame) -> pl.DataFrame:
    cap = pl.when(pl.col("label") == BENIGN).then(MAX_BENIGN).otherwise(MAX_OF_A_TYPE)
    rows = rows.unique(maintain_order=True).sample(fraction=1, shuffle=True, seed=1)
    return rows.filter(pl.int_range(pl.len()).over("label") < cap)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", default=WITH_LABELS)
    parser.add_argument("--seeds", type=int, default=8)
    given = parser.parse_args()
    for family in FILES:
        rows = thinned(training_rows(given.folder, family))
        found = tocsin.compare(
            rows, [given.method, PLAIN], split="attack-type", seeds=given.seeds, threads=1
        ).to_dict()
        ours, plain = found[given.method], found[PLAIN]
        for figure in FIGURES:
            if test := ours["paired"][PLAIN].get(figure):
                print(
                    f"{family:<13}{figure:<28}{ours['mean'][figure]:.4f} against "
                    f"{plain['mean'][figure]:.4f}: {test['difference']:+.4f} "
                    f"[{test['low']:+.4f}, {test['high']:+.4f}], p {test['p_value']:.2g}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
