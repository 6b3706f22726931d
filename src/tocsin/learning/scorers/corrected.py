"""An earlier classifier (the `founder`), with boosted trees that correct its errors here."""

from dataclasses import dataclass

import numpy as np

from tocsin.features.labels import ATTACK
from tocsin.learning.classifier import Classifier, in_chunks
from tocsin.learning.scorers.base import Scorer, Step
from tocsin.learning.scorers.trees import Trees
from tocsin.stored import Array, Doubles, Floats, Integers, require

MAX_INDICATORS = 1024
# Log-odds beyond this are compressed, so that a few labels can overturn them.
_MARGIN_SCALE = 1.0


@dataclass(frozen=True)
class Indicators(Step, kind="marks"):
    """Appends a 0/1 column for each (column, value) pair, such as a given port."""

    columns: Integers
    values: Floats

    def __post_init__(self) -> None:
        require(self.columns.ndim == 1 and self.columns.shape == self.values.shape, "bad marks")
        require(len(self.columns) <= MAX_INDICATORS and (self.columns >= 0).all(), "bad marks")

    def apply(self, matrix: Array) -> Array:
        require(self.columns.max(initial=0) < matrix.shape[1], "a marked feature is missing")
        columns = matrix.T  # Whole columns are the quickest to copy, and what trees read.
        marks = columns[self.columns] == self.values[:, None]
        return np.vstack([columns, marks], dtype=np.float32).T


@dataclass(frozen=True)
class ConstantScorer(Scorer, kind="blank"):
    """Gives every row the same log-odds: the base for a correction with no classifier yet."""

    log_odds: float
    categories: tuple[str, ...] = (ATTACK,)

    gives_log_odds = True

    def score(self, matrix: Array) -> Doubles:
        return np.full(len(matrix), self.log_odds)

    def categorise(self, matrix: Array) -> Integers:
        return np.zeros(len(matrix), np.int64)


@dataclass(frozen=True)
class Corrected(Scorer, kind="corrected"):
    """Takes the founder's features. New categories are encoded after those that it knows."""

    founder: Classifier
    marks: Indicators
    trees: Trees  # Log-odds to add to the founder's.
    namer: Trees | None  # Column 0 defers to the founder. Then one for each category.
    categories: tuple[str, ...]  # The founder's come first.
    is_provisional: bool = False  # Its examples are kept, so the next correction replaces it.

    gives_log_odds = True

    def __post_init__(self) -> None:
        inherited = self.founder.scorer.categories
        require(self.categories[: len(inherited)] == inherited, "the categories differ")
        outputs = self.namer.outputs if self.namer else 0
        require(outputs <= len(self.categories) + 1, "categories lack their names")

    def score(self, matrix: Array) -> Doubles:
        correction = self.trees.apply(self.marks.apply(matrix))[:, 0]
        return np.asarray(founder_margins(self.founder, matrix) + correction)

    def categorise(self, matrix: Array) -> Integers:
        inherited = self.founder.scorer.categorise(_with_known_levels(self.founder, matrix))
        if self.namer is None:
            return inherited
        named = self.namer.apply(self.marks.apply(matrix)).argmax(axis=1)
        return np.where(named > 0, named - 1, inherited)


def founder_margins(founder: Classifier, matrix: Array, threads: int = 1) -> Doubles:
    return margins(founder, _with_known_levels(founder, matrix), threads)


def _with_known_levels(founder: Classifier, matrix: Array) -> Array:
    """Each category that the founder has not seen becomes its one unseen value."""
    levels = (feature.levels for feature in founder.encoding.features)
    unseen = np.array([np.inf if it is None else len(it) for it in levels], np.float32)
    return np.asarray(np.minimum(matrix, unseen))


def margins(classifier: Classifier, matrix: Array, threads: int = 1) -> Doubles:
    """Any method's scores on the scale of log-odds, with 0 at its threshold."""
    scores = np.append(in_chunks(classifier.scorer.score, matrix, threads), classifier.threshold)
    if not classifier.scorer.gives_log_odds:
        scores = classifier.calibration.surprise(scores)
    return np.asarray(_MARGIN_SCALE * np.arcsinh((scores[:-1] - scores[-1]) / _MARGIN_SCALE))
