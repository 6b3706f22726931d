"""Distances between encoded rows."""

import numpy as np

from tocsin.features.encoding import Encoding
from tocsin.features.labels import BENIGN
from tocsin.learning.examples import Examples
from tocsin.learning.scorers.linear import Dense
from tocsin.learning.stages.scaling import standardise
from tocsin.stored import Array, Doubles, Floats

_SCALING_ROWS = 4096


def unlabelled(encoding: Encoding, matrix: Floats, seed: int = 0) -> Examples:
    return Examples(matrix, encoding.features, np.zeros(len(matrix), np.int64), (BENIGN,), seed, 1)


def scaling(encoding: Encoding, matrix: Floats) -> Dense:
    return standardise(unlabelled(encoding, matrix[:: len(matrix) // _SCALING_ROWS + 1]))


def distances(points: Array, landmarks: Array) -> Doubles:
    """From each scaled row to the nearest landmark."""
    single = landmarks.astype(np.float32)
    # Minus half of each squared distance, but for the point's own length, which changes no order.
    nearness = points.astype(np.float32) @ single.T
    nearness -= np.einsum("ij,ij->i", single, single) / 2
    return np.asarray(np.linalg.norm(points - landmarks[nearness.argmax(axis=1)], axis=1))
