"""A two-stage scorer: a recurrent network rescores the flows on which the first is uncertain."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.scorers.base import Scorer, Step
from tocsin.stored import Array, Doubles, Integers, require


@dataclass(frozen=True)
class Sequences(Step, kind="sequences"):
    """Reshapes rows of `steps` concatenated flows into sequences, and scales each flow."""

    steps: int
    scaling: Step

    def apply(self, matrix: Array) -> Array:
        flows = matrix.reshape(len(matrix) * self.steps, matrix.shape[1] // self.steps)
        return self.scaling.apply(flows).reshape(len(matrix), self.steps, flows.shape[1])


@dataclass(frozen=True)
class Cascade(Scorer, kind="cascade"):
    """The network reorders the scores between `low` and `high`, within that band."""

    first: Scorer
    width: int  # The columns that `first` takes. The network takes the rest.
    network: Step  # Gives log-odds of an attack.
    low: float
    high: float
    categories: tuple[str, ...]

    def __post_init__(self) -> None:
        require(self.categories == self.first.categories, "the categories differ")
        require(self.low <= self.high, "the band of doubt is out of order")

    def score(self, matrix: Array) -> Doubles:
        scores = self.first.score(matrix[:, : self.width]).copy()
        unsure = (scores > self.low) & (scores < self.high)
        odds = self.network.apply(matrix[unsure, self.width :])[:, 0]
        scores[unsure] = self.low + (self.high - self.low) * (0.5 + np.arctan(odds) / np.pi)
        return scores

    def categorise(self, matrix: Array) -> Integers:
        return self.first.categorise(matrix[:, : self.width])
