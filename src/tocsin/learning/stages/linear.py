"""Linear and Bayesian classifiers."""

from dataclasses import dataclass
from warnings import catch_warnings

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Positive, Share
from tocsin.learning.scorers.base import Chain, Concatenate, Step
from tocsin.learning.scorers.linear import Layer
from tocsin.learning.stages.scaling import standardise
from tocsin.stored import Array

_MIN_VARIANCE = 0.01  # Of a scaled column, so that one constant within a class rules nothing out.


@dataclass(frozen=True)
class Logistic:
    """Log-odds for two classes, and softmax probabilities for more. Needs scaled input."""

    l1_ratio: Share = 0.0  # Above 0, an elastic net.
    cost: Positive = 1.0  # The inverse of the penalty's weight: C.
    is_multiclass = True

    def __call__(self, examples: Examples) -> Layer:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        solver, passes = ("saga", 50) if self.l1_ratio else ("lbfgs", 300)
        model = LogisticRegression(
            C=self.cost,
            l1_ratio=self.l1_ratio,
            solver=solver,
            max_iter=passes,
            random_state=examples.seed,
        )
        # The number of passes is part of the recipe, so using them all is no fault.
        with catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(examples.matrix, examples.classes)
        activation = "identity" if len(model.coef_) == 1 else "softmax"
        return Layer(model.coef_.T, model.intercept_, activation)


def naive_bayes(examples: Examples) -> Step:
    """Log-odds of an attack, from a Gaussian for each number and counts for each category."""
    dense = standardise(examples)
    matrix, numbers = dense.apply(examples.matrix), len(dense.centre)
    levels = dense.levels[dense.sources[numbers:]]

    def log_likelihood(rows: Array) -> Array:
        """Its coefficients for each column, each number's square, and the constant."""
        mean, variance = rows[:, :numbers].mean(axis=0), rows[:, :numbers].var(axis=0)
        variance += _MIN_VARIANCE
        shares = (rows[:, numbers:].sum(axis=0) + 1) / (len(rows) + levels)
        constant = np.log(len(rows)) - (mean**2 / variance + np.log(variance)).sum() / 2
        return np.hstack([mean / variance, np.log(shares), -0.5 / variance, constant])

    odds = log_likelihood(matrix[examples.is_attack]) - log_likelihood(matrix[~examples.is_attack])
    squares = Layer(np.eye(matrix.shape[1], numbers), np.zeros(numbers), "square")
    return Chain((dense, Concatenate((Chain(()), squares)), Layer(odds[:-1, None], odds[-1:])))
