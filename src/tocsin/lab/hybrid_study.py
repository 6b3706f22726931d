"""How the hybrid's design is chosen and tested. docs/hybrid.md gives the protocol.

python -m tocsin.lab.hybrid_study validate|test DATA_DIR [--method NAME]
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.attack_types import category_of
from tocsin.features.labels import BENIGN, Labelling
from tocsin.features.leaks import unfit_columns
from tocsin.lab import datasets
from tocsin.learning import metrics
from tocsin.learning.classifier import Classifier
from tocsin.learning.scorers.base import UNKNOWN
from tocsin.learning.scorers.fusion import Fusion
from tocsin.learning.training import Training, fit
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.plain.tables import read_table
from tocsin.stored import Array, Flags

FOLDS = 4
MOST_BENIGN, MOST_OF_A_TYPE = 40_000, 3000  # Rows, in validation.
FALSE_ALARM_WEIGHT = 5
PUBLISHED_MLP_ACCURACY = 0.99484
# The contest's cost of each answer, by true category. `unknown` is charged as a wrong category.
ANSWERS = (BENIGN, "probe", "dos", "u2r", "r2l", UNKNOWN)
COSTS = {
    BENIGN: (0, 1, 2, 2, 2, 2),
    "probe": (1, 0, 2, 2, 2, 2),
    "dos": (2, 1, 0, 2, 2, 2),
    "u2r": (3, 2, 2, 0, 2, 2),
    "r2l": (4, 2, 2, 2, 0, 2),
}


class Rows(NamedTuple):
    features: pl.DataFrame
    types: pl.Series

    @property
    def is_attack(self) -> Flags:
        return (self.types != BENIGN).to_numpy()

    def where(self, chosen: Flags) -> "Rows":
        return Rows(self.features.filter(chosen), self.types.filter(chosen))


def read(folder: Path, name: str) -> Rows:
    path = datasets.find(folder).get(name)
    table = read_table(path, Reading()) if path else None
    if table is None or (labelling := Labelling.find(table)) is None:
        raise TocsinError(f"{folder} has no labelled table called {datasets.FILES[name][0]}.")
    rest, types = labelling.labelled(table, Tally())
    return Rows(rest.drop(unfit_columns(rest, types)), types)


def split(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """80% and 20%, at random."""
    fifth = datasets.random_fifth(len(rows.types), seed)
    return rows.where(~fifth), rows.where(fifth)


def thinned(rows: Rows) -> Rows:
    """Distinct rows in their own order, with no class over its cap."""
    rows = rows.where(
        rows.features.select(pl.struct(pl.all()).is_first_distinct())[:, 0].to_numpy()
    )
    place = pl.int_range(pl.len()).shuffle(seed=0).over("type")
    cap = pl.when(pl.col("type") == BENIGN).then(MOST_BENIGN).otherwise(MOST_OF_A_TYPE)
    return rows.where(rows.types.to_frame("type").select(place < cap)[:, 0].to_numpy())


def folds(rows: Rows) -> Iterator[tuple[Rows, Rows]]:
    """Each holds out whole attack types, a stretch of the benign rows, and some other attacks."""
    counts = rows.types.filter(rows.is_attack).to_frame("type").group_by("type").len()
    by_size = counts.sort("len", "type", descending=True)["type"].to_list()
    benign = ~rows.is_attack
    stretch = (np.cumsum(benign) - 1) * FOLDS // benign.sum()
    share = np.where(benign, stretch, np.random.default_rng(0).integers(FOLDS, size=len(benign)))
    for fold in range(FOLDS):
        held_out = (share == fold) | rows.types.is_in(by_size[fold::FOLDS]).to_numpy()
        yield rows.where(~held_out), rows.where(held_out)


def merit(outcomes: pl.DataFrame) -> dict[str, float]:
    """Sum up rows of `type`, `seen` and `flagged`. Large types count for more, but not much."""
    types = outcomes.group_by("type", "seen").agg(pl.col("flagged").mean(), rows=pl.len())
    weight = pl.col("rows").clip(upper_bound=1000).sqrt()
    recall = (pl.col("flagged") * weight).sum() / weight.sum()
    attacks = types.filter(pl.col("type") != BENIGN)
    seen, unseen = (attacks.filter(seen=s).select(recall).item() for s in (True, False))
    fpr = types.filter(type=BENIGN)["flagged"].item()
    total = (seen + unseen) / 2 - FALSE_ALARM_WEIGHT * fpr
    return {"seen": seen, "unseen": unseen, "fpr": fpr, "merit": total}


def validation_tables(folder: Path) -> Iterator[tuple[str, Rows]]:
    yield "KDDTrain+", thinned(read(folder, "KDDTrain+"))
    yield "KDD Cup 99, 10%", thinned(read(folder, "KDD Cup 99"))
    yield "UNSW-NB15, training part", thinned(_unsw(folder)[0])


def validate(folder: Path, method: str) -> Iterator[tuple[str, dict[str, float]]]:
    for name, rows in validation_tables(folder):
        outcomes = []
        for known, later in folds(rows):
            classifier = fit(*known, Training(method))
            flagged = classifier.score(later.features)["verdict"] != BENIGN
            seen = later.types.is_in(list(classifier.trained_on))
            outcomes.append(pl.DataFrame({"type": later.types, "seen": seen, "flagged": flagged}))
        yield name, merit(pl.concat(outcomes))


def test(folder: Path, method: str) -> Iterator[tuple[str, dict[str, float]]]:
    known = read(folder, "KDDTrain+")
    start = time.perf_counter()
    classifier = fit(*known, Training(method))
    yield "KDDTrain+", {"seconds": time.perf_counter() - start}
    for name in ("KDDTest+", "KDDTest-21"):
        yield name, _figures(classifier, read(folder, name))

    kaggle = read(folder, "Kaggle")
    errors = float(np.mean([_least_errors(kaggle, method, seed) for seed in range(10)]))
    yield "Kaggle", {"accuracy": 1 - errors, "of_mlp_errors": errors / (1 - PUBLISHED_MLP_ACCURACY)}

    classifier = fit(*read(folder, "KDD Cup 99"), Training(method))
    later = read(folder, "corrected")
    yield "KDD Cup 99", _figures(classifier, later) | _costs(classifier, later)

    known, later = _unsw(folder)
    for name in dict.fromkeys((method, "boosted-trees")):
        yield f"UNSW-NB15, {name}", _figures(fit(*known, Training(name)), later)


def _unsw(folder: Path) -> tuple[Rows, Rows]:
    return split(read(folder, "UNSW-NB15"), seed=0)


def _figures(classifier: Classifier, rows: Rows) -> dict[str, float]:
    result = metrics.evaluation(classifier, classifier.score(rows.features), rows.types)
    names = ("accuracy", "fpr", "recall", "unseen_recall", "roc_auc")
    return {name: result[name] for name in names if result[name] is not None}


def _least_errors(rows: Rows, method: str, seed: int) -> float:
    """The error rate on a test fifth, at the threshold that is best on a fifth of the rest."""
    rest, later = split(rows, seed)
    known, validation = split(rest, seed)
    classifier = fit(*known, Training(method, seed=seed))
    scores, later_scores = (classifier.score(r.features)["score"] for r in (validation, later))
    threshold = best_threshold(scores.to_numpy(), validation.is_attack)
    return float(np.mean((later_scores.to_numpy() > threshold) != later.is_attack))


def best_threshold(scores: Array, is_attack: Flags) -> float:
    distinct, place = np.unique(scores, return_inverse=True)
    gain = np.cumsum(np.bincount(place, np.where(is_attack, -1, 1)))
    best = int(gain.argmax())
    return float(distinct[best : best + 2].mean())


def _costs(classifier: Classifier, rows: Rows) -> dict[str, float]:
    given = classifier.score(rows.features)["category"].to_numpy()
    nearest = given.copy()
    if isinstance(scorer := classifier.scorer, Fusion):
        matrix = classifier.encoding.matrix(rows.features.filter(given == UNKNOWN))
        nearest[given == UNKNOWN] = np.array(scorer.categories)[scorer.nearest_category(matrix)]

    def cost(answers: Array) -> float:
        named = pl.Series(answers, dtype=pl.String).replace("attack", UNKNOWN)
        pairs = pl.DataFrame({"type": rows.types, "answer": named}).group_by(pl.all()).len()
        total: int = sum(COSTS[category_of(t)][ANSWERS.index(a)] * n for t, a, n in pairs.rows())
        return total / len(answers)

    return {"cost": cost(nearest), "cost_charging_unknown": cost(given)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("validate", "test"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", default="hybrid")
    arguments = parser.parse_args()
    study = validate if arguments.study == "validate" else test
    for name, figures in study(arguments.folder, arguments.method):
        print(f"{name:<26}", *(f"{key} {value:.4f}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
