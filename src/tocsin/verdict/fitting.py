"""Fit a scorecard's weights to labelled examples, with its current weights as the prior."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

_STEPS, _LEARNING_RATE, _BETA_1, _BETA_2 = 400, 0.08, 0.9, 0.99
_SHARPNESS = 2.0  # Of the softmax that approximates a bag's highest row.


@dataclass(frozen=True)
class Bags:
    """Multiple-instance learning data: a bag of rows is an attack if any one of its rows is."""

    levels: Doubles  # A row for each subject, bag after bag, and a column for each weight.
    starts: NDArray[np.int64]  # Each bag's first row.
    is_attack: NDArray[np.bool_]
    counts: Doubles  # Each bag's sample weight.
    margins: Doubles | float = 0.0  # Subtracted from the bag's log-odds during fitting.


def fit_weights(start: Doubles, spread: Doubles, priors: Doubles, bags: Bags) -> Doubles:
    """The maximum a posteriori weights, under a normal prior with mean `start` and SD `spread`.

    This is logistic regression on each bag's highest log-odds. A weight keeps the sign of its
    signal's prior and a quarter of its size, since a few cases cannot show that a known sign means
    nothing. One whose prior is given as 0 is free.
    """
    sizes = np.diff(bags.starts, append=len(bags.levels))
    floors = np.where(abs(start) < abs(priors / 4), start, priors / 4)  # A user may have set less.
    weights, mean, square = start.copy(), np.zeros_like(start), np.zeros_like(start)
    for step in range(_STEPS):
        scores = bags.levels @ weights
        highest = np.maximum.reduceat(scores, bags.starts)
        shares = np.exp(_SHARPNESS * (scores - np.repeat(highest, sizes)))
        shares /= np.repeat(np.add.reduceat(shares, bags.starts), sizes)
        errors = bags.counts * (0.5 + 0.5 * np.tanh((highest - bags.margins) / 2) - bags.is_attack)
        gradient = (np.repeat(errors, sizes) * shares) @ bags.levels + (weights - start) / spread**2
        # Adam, with a learning rate that decays linearly to 0.
        mean = _BETA_1 * mean + (1 - _BETA_1) * gradient
        square = _BETA_2 * square + (1 - _BETA_2) * gradient**2
        weights -= _LEARNING_RATE * (1 - step / _STEPS) * mean / (np.sqrt(square) + 1e-3)
        weights = np.where((weights - floors) * priors < 0, floors, weights)
    return weights
