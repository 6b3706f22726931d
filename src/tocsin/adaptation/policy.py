"""Champion/challenger policy: when a model is replaced, and by which. Used by sensor and lab."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.adaptation.correction import (
    base_classifier,
    fit_correction,
    prior_classifier,
    relax_threshold,
)
from tocsin.features.labels import BENIGN
from tocsin.learning.classifier import Classifier
from tocsin.learning.scorers.corrected import margins
from tocsin.learning.training import MIN_BENIGN_ROWS, Training
from tocsin.stored import Flags

POOL_SIZE = 8  # Earlier models that stay candidates.
_MIN_WEIGHT = 0.25
_MAX_FPR = 0.1
_MIN_RETAINED = 0.95  # For each case of attacks, of the rows that the champion finds.


class RowUse(IntEnum):
    """What a labelled row is for. No model is tested on a row that it was fitted on."""

    LEARN = 0
    TEST = 1  # Only while it is recent. After that it is learned from.
    CALIBRATE = 2  # Benign rows that were drawn without regard to their scores. They also test.


@dataclass(frozen=True)
class LabelledRows:
    """Labelled rows. `facts` has, for each, its `type`, `use`, `age` and `case`.

    Age is in half-lives, and a row is recent up to 1. In a test each case has one vote, however
    many rows it has: a case is an incident, or else a type.
    """

    rows: pl.DataFrame
    facts: pl.DataFrame

    def where(self, condition: pl.Expr) -> "LabelledRows":
        chosen = self.mask(condition)
        return LabelledRows(self.rows.filter(chosen), self.facts.filter(chosen))

    def mask(self, condition: pl.Expr) -> Flags:
        return self.facts.select(condition).to_series().to_numpy()


class Loss(NamedTuple):
    """The loss on recent held-out rows. They are few, so the Brier score often breaks a tie."""

    mistakes: float
    brier: float

    def __str__(self) -> str:
        return f"{self.mistakes:.2%} wrong (Brier score {self.brier:.4f})"


class Trial(NamedTuple):
    loss: Loss
    found: dict[str, int]  # For each case of attacks, past ones too, the rows that were flagged.
    is_flawless: bool  # On all recent rows.


@dataclass(frozen=True)
class Decision:
    reason: str
    challenger: Classifier | None = None  # A new model that is to be promoted.
    recalled: str | None = None  # The name of a pooled model that is to be promoted.


is_attack, is_recent = pl.col("type") != BENIGN, pl.col("age") <= 1
calibrates = pl.col("use") == RowUse.CALIBRATE
_tests = is_recent & (pl.col("use") != RowUse.LEARN)


def review(
    champion: Classifier | None,
    pool: Mapping[str, Classifier],
    labelled: LabelledRows,
    training: Training,
) -> Decision:
    """Test the champion against the pool and a new challenger. A None champion flags nothing."""
    trial = _TestSet(labelled).trial
    current = trial(champion)
    if current.is_flawless:
        return Decision("Kept: it makes no mistake on the recent labels.")
    if labelled.mask(calibrates).sum() < MIN_BENIGN_ROWS or not labelled.mask(_tests).any():
        return Decision("Kept: there are too few held-out rows to test another model on.")
    if champion is None and not labelled.mask(is_attack & ~_tests).any():
        return Decision("Kept: there are too few confirmed attacks to learn from.")
    challenger = train(champion, labelled, training)
    candidates: dict[str | None, Classifier] = {None: challenger}
    if labelled.mask(is_attack).any():  # Otherwise the model that flags least would always win.
        candidates |= pool.items()
    trials = {name: trial(candidate) for name, candidate in candidates.items()}
    better = [name for name in trials if trials[name].loss < current.loss]
    if not better:
        errors = f"{trials[None].loss}, against {current.loss}"
        return Decision(f"Kept: a challenger was no better on recent held-out rows: {errors}.")
    safe = [name for name in better if not _forgotten_cases(current, trials[name])]
    if not safe:
        lost = _forgotten_cases(current, trials[better[0]])[0]
        return Decision(f"Kept: a challenger was better lately, but missed past attacks ({lost}).")
    best = min(safe, key=lambda name: trials[name].loss)
    reason = f"{trials[best].loss} on recent held-out rows, against {current.loss}"
    return Decision(reason, challenger) if best is None else Decision(reason, recalled=best)


def train(champion: Classifier | None, labelled: LabelledRows, training: Training) -> Classifier:
    """Fit a challenger: a correction of the champion, in which recent rows weigh more."""
    used = labelled.where(calibrates | ~_tests)
    types, held_out = used.facts["type"], used.mask(calibrates)
    weights = np.maximum(0.5 ** used.facts["age"].to_numpy(), _MIN_WEIGHT)
    base = (
        base_classifier(champion)
        if champion
        else prior_classifier(used.rows, types, training.max_fpr)
    )
    challenger = fit_correction(base, used.rows, types, held_out, training, weights)
    return relax_threshold(challenger, _MAX_FPR)


class _TestSet:
    """The recent rows, and all attacks, on which models are compared."""

    def __init__(self, labelled: LabelledRows) -> None:
        examined = labelled.where(is_attack | is_recent)
        self._is_attack, self._is_recent, self._tests = map(
            examined.mask, (is_attack, is_recent, _tests)
        )
        self._names, self._cases = np.unique(examined.facts["case"].to_list(), return_inverse=True)
        votes = np.bincount(self._cases[self._tests])
        self._weights = 1 / votes[self._cases[self._tests]] / np.count_nonzero(votes)
        self._matrix = cache(lambda encoding: encoding.matrix(examined.rows))

    def trial(self, classifier: Classifier | None) -> Trial:
        scores = np.full(len(self._cases), -np.inf)
        if classifier:
            scores = margins(classifier, self._matrix(classifier.encoding))
        wrong = (scores > 0) != self._is_attack
        brier = (1 / (1 + np.exp(-scores)) - self._is_attack) ** 2
        found = np.bincount(self._cases[self._is_attack & ~wrong], minlength=len(self._names))
        return Trial(
            loss=Loss(*(round(float(it[self._tests] @ self._weights), 9) for it in (wrong, brier))),
            found=dict(zip(self._names.tolist(), found.tolist(), strict=True)),
            is_flawless=not wrong[self._is_recent].any(),
        )


def _forgotten_cases(champion: Trial, candidate: Trial) -> list[str]:
    return [
        case
        for case, rows in champion.found.items()
        if candidate.found[case] < _MIN_RETAINED * rows
    ]
