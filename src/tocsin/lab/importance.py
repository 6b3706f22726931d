"""Permutation importance: how much worse any classifier does when one column is shuffled."""

import numpy as np

from tocsin.learning.classifier import Classifier, in_chunks
from tocsin.learning.examples import Examples
from tocsin.stored import Array, Flags

_MAX_ROWS = 2000  # Of each class.
_SHUFFLES = 3


def importance(
    classifier: Classifier, matrix: Array, is_attack: Flags, seed: int
) -> dict[str, float]:
    """For each feature, the fall in balanced accuracy at the calibrated threshold."""
    rows = Examples.of_binary_labels(matrix, is_attack, seed=seed).capped(_MAX_ROWS)
    weights, random = 1 / np.bincount(rows.classes)[rows.classes], np.random.default_rng(seed)

    def accuracy(shuffled: int | None) -> float:
        changed = rows.matrix.copy()
        if shuffled is not None:
            changed[:, shuffled] = random.permutation(changed[:, shuffled])
        flagged = in_chunks(classifier.scorer.score, changed, 1) > classifier.threshold
        return float(np.average(flagged == rows.is_attack, weights=weights))

    intact = accuracy(None)
    return {
        feature.name: sum(intact - accuracy(column) for _ in range(_SHUFFLES)) / _SHUFFLES
        for column, feature in enumerate(classifier.encoding.features)
    }
