"""Stacked generalisation."""

from dataclasses import dataclass, replace

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.recipe import Stage
from tocsin.learning.scorers.base import Chain, Concatenate, Step
from tocsin.learning.stages.linear import Logistic

_FOLDS = 3


@dataclass(frozen=True)
class Stacked:
    """A logistic regression on the members' out-of-fold predictions."""

    members: tuple[Stage, ...]

    def __call__(self, examples: Examples) -> Step:
        fold = np.random.default_rng(examples.seed).permutation(len(examples.classes)) % _FOLDS
        fold[examples.part(0)] = _FOLDS  # One row of each class is in every fit.
        members = self._fitted(examples)
        answers = members.apply(examples.matrix)
        for number in range(_FOLDS):
            others = self._fitted(examples.rows(fold != number))
            answers[fold == number] = others.apply(examples.matrix[fold == number])
        return Chain((members, Logistic()(replace(examples, matrix=answers))))

    def _fitted(self, examples: Examples) -> Concatenate:
        return Concatenate(tuple(member(examples) for member in self.members))
