"""What an evasion search may know of the model under test."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tocsin.learning.classifier import Classifier
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.perturbation import Perturber
from tocsin.learning.scorers.base import Scorer
from tocsin.stored import Array, Doubles, Flags


@dataclass(frozen=True)
class BlackBox:
    """The input of a search, which returns efforts of shape (rows, at most `tries`, levers)."""

    rows: Array  # Attacks that the model flags.
    tries: int
    perturber: Perturber
    flags: Callable[[Array], Flags]  # The model's verdicts. Learners ask about `own` rows only.
    own: Examples  # Other benign rows and attacks, which the model was not trained on either.
    base: Scorer  # The same method, unhardened, trained on half of the model's training rows.
    random: np.random.Generator

    def own_attacks(self, count: int) -> Array:
        """Attack rows of `own`, drawn with replacement."""
        return self.random.choice(self.own.matrix[self.own.is_attack], count)

    def lowest(self, score: Callable[[Array], Array], efforts: Array, count: int) -> Doubles:
        """For each row, those of its efforts that `score` puts lowest."""
        order = self.perturber.scores(score, self.rows, efforts).argsort(axis=1, kind="stable")
        return np.take_along_axis(efforts, order[:, :count, None], axis=1)


def flagging(classifier: Classifier) -> Callable[[Array], Flags]:
    threshold = classifier.threshold
    return lambda matrix: classifier.scorer.score(matrix) > threshold
