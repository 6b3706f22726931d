"""Model-agnostic explanation of a flagged row: feature attribution and a counterfactual."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.classifier import Classifier
from tocsin.stored import Array, Floats

_MAX_DECIDING = 3


@dataclass(frozen=True)
class RowExplanation:
    """Features are given by position, and values as they are encoded."""

    deciding: list[int]  # The most important first.
    typical: Floats  # A benign row.
    counterfactual: dict[int, float]  # Makes the row benign. Empty if none was found.


def explain(classifier: Classifier, row: Floats, benign: Floats) -> RowExplanation:
    """Explain a flagged row. `benign` holds ascending quantiles of each feature."""
    is_category = [feature.levels is not None for feature in classifier.encoding.features]
    typical = np.where(is_category, benign[0], benign[len(benign) // 2])
    one, score = np.eye(len(row), dtype=bool), classifier.scorer.score
    # What a feature adds to a benign row, and what the row loses without it. The second alone
    # would show nothing where each of several features is enough.
    gained = score(np.where(one, row, typical)) - score(typical[None])
    lost = score(row[None]) - score(np.where(one, typical, row))
    weights = (gained + lost).round(9)
    by_weight = np.argsort(-weights, kind="stable")
    deciding = [int(column) for column in by_weight[:_MAX_DECIDING] if weights[column] > 0]
    change = _single_change(classifier, row, benign) or _joint_change(
        classifier, row, typical, by_weight
    )
    return RowExplanation(deciding, typical, change)


def _is_benign(classifier: Classifier, rows: Array) -> Array:
    return classifier.scorer.score(rows) <= classifier.threshold


def _single_change(classifier: Classifier, row: Floats, benign: Floats) -> dict[int, float]:
    """The smallest change to one feature, in benign quantiles, that flips the verdict."""
    steps, columns = np.indices(benign.shape).reshape(2, -1)
    trials = np.tile(row, (benign.size, 1))
    trials[np.arange(benign.size), columns] = benign.ravel()
    turning = np.flatnonzero(_is_benign(classifier, trials))
    if not len(turning):
        return {}
    place = ((benign < row).sum(axis=0) + (benign <= row).sum(axis=0) - 1) / 2
    nearest = turning[np.abs(steps - place[columns])[turning].argmin()]
    return {int(columns[nearest]): float(benign.flat[nearest])}


def _joint_change(
    classifier: Classifier, row: Floats, typical: Floats, by_weight: Array
) -> dict[int, float]:
    """Make features typical, most important first, until the verdict flips. Undo the needless."""
    changed = np.tri(len(row), dtype=bool)[:, by_weight.argsort()]
    turning = np.flatnonzero(_is_benign(classifier, np.where(changed, typical, row)))
    if not len(turning):
        return {}
    needed = changed[turning[0]]
    for column in by_weight[turning[0] :: -1]:
        needed[column] = False
        needed[column] = not _is_benign(classifier, np.where(needed, typical, row)[None])[0]
    return {int(column): float(typical[column]) for column in by_weight if needed[column]}
