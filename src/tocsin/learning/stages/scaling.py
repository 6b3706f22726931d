"""Feature scaling and one-hot encoding."""

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.scorers.linear import Dense, Layer, signed_log


def standardise(examples: Examples, logarithmic: bool = True) -> Dense:
    """Z-score the numbers, by default after a signed logarithm, and one-hot the categories."""
    numbers = examples.matrix[:, examples.levels == 0].astype(np.float64)
    known = np.ma.masked_invalid(signed_log(numbers) if logarithmic else numbers)
    centre, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
    return Dense(examples.levels, centre, np.where(spread > 1e-9, spread, 1.0), logarithmic)


def one_hot(examples: Examples) -> Dense:
    """One-hot encode the categories only. For trees, whose rules keep units and missing values."""
    numbers = (examples.levels == 0).sum()
    return Dense(examples.levels, np.zeros(numbers), np.ones(numbers), False, imputes=False)


def unit_range(examples: Examples) -> Layer:
    """Min-max scaling, clipped to the training range. Needs input without NaN."""
    lowest, spread = examples.matrix.min(axis=0), np.ptp(examples.matrix, axis=0)
    factor = 1 / np.where(spread > 0, spread, 1)
    return Layer(np.diag(factor), -lowest * factor, "clip")
