"""The fitted scorers of the hybrid and of the one-class baseline."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.calibration import Calibration
from tocsin.learning.scorers.base import Scorer, Step
from tocsin.learning.scorers.trees import Trees
from tocsin.stored import Array, Doubles, Integers, require


@dataclass(frozen=True)
class Surprise(Step, kind="surprise"):
    """Fisher's method: the sum of several scores' negative log p-values."""

    sides: tuple[Step, ...]
    calibrations: tuple[Calibration, ...]

    def apply(self, matrix: Array) -> Array:
        total = np.zeros(len(matrix))
        for side, calibration in zip(self.sides, self.calibrations, strict=True):
            total += calibration.surprise(side.apply(matrix)[:, 0])
        return total[:, None]


@dataclass(frozen=True)
class Fusion(Scorer, kind="fusion"):
    trees: Trees  # Log-odds of an attack, known or new, from the encoded table.
    namer: Trees  # A column for each category.
    categories: tuple[str, ...]  # `unknown` comes first.

    gives_log_odds = True

    def __post_init__(self) -> None:
        require(self.namer.outputs == len(self.categories) > 1, "categories lack their trees")

    def score(self, matrix: Array) -> Doubles:
        return self.trees.apply(matrix)[:, 0]

    def categorise(self, matrix: Array) -> Integers:
        return np.asarray(self.namer.apply(matrix).argmax(axis=1))
