"""Synthetic rows, made from benign ones, that teach trees the boundary of normal traffic."""

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.stored import Array, Floats

_MEAN_CHANGES = 8  # Features changed in an anomaly. One is the commonest number.
_UNSEEN_SHARE = 0.1  # Of changed values, those that no benign row has.
_JITTER = 0.3  # Standard deviation of the log of the factor by which a number is jittered.


def synthetic_anomalies(benign: Examples, count: int) -> Floats:
    """Benign rows with a few features resampled, which breaks their joint distribution.

    Telling these from real rows is a one-class model that trees can hold. It learns what is usual
    given the rest of a row, such as the sizes that go with a service.
    """
    random = np.random.default_rng([benign.seed, 1])
    rows = benign.matrix[random.integers(len(benign.matrix), size=count)]
    changes = random.geometric(1 / _MEAN_CHANGES, (count, 1))
    changed = random.random(rows.shape).argsort(axis=1) < changes
    for column, levels in enumerate(benign.levels):
        values, counts = np.unique(_without_nan(benign.matrix[:, column]), return_counts=True)
        if len(values):
            size = int(changed[:, column].sum())
            odds = np.sqrt(counts)  # Rare values become more common, so rarity counts as evidence.
            drawn = random.choice(values, size, p=odds / odds.sum())
            unseen = levels or _value_above(values[-1])
            drawn[random.random(size) < _UNSEEN_SHARE] = unseen
            rows[changed[:, column], column] = drawn
    return np.asarray(rows, np.float32)


def jittered_benign(examples: Examples, count: int) -> Floats:
    """Benign rows with noise on their numbers, so that trees do not memorise exact values.

    Each number moves to one that its column really has, which keeps counts whole and flags binary.
    A number at its column's maximum stays, as that is often a cap.
    """
    random = np.random.default_rng([examples.seed, 2])
    rows = examples.matrix[random.choice(np.flatnonzero(~examples.is_attack), count, replace=False)]
    for column in np.flatnonzero(examples.levels == 0):
        values = np.unique(_without_nan(examples.matrix[:, column])).astype(np.float64)
        if len(values) > 2:
            free = rows[:, column] < values[-1]
            moved = rows[free, column] * random.lognormal(0, _JITTER, free.sum())
            rows[free, column] = values[np.searchsorted((values[1:] + values[:-1]) / 2, moved)]
    return np.asarray(rows, np.float32)


def _without_nan(values: Array) -> Array:
    return np.asarray(values[~np.isnan(values)])


def _value_above(highest: float) -> float:
    return min(float(highest) + abs(float(highest)) + 1, float(np.finfo(np.float32).max))
