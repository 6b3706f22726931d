"""Steps that compare each row with stored ones: kernel machines and distances to centres."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.scorers.base import Step
from tocsin.stored import Array, Doubles, require

_BLOCK_CELLS = 1 << 17  # Distances held at once.


def squared_distances(rows: Array, centres: Array) -> Array:
    squares = rows @ centres.T
    squares *= -2
    squares += np.einsum("ij,ij->i", rows, rows)[:, None]
    squares += np.einsum("ij,ij->i", centres, centres)
    return np.asarray(np.maximum(squares, 0, out=squares))


def gaussian(squares: Array, gammas: Doubles, mix: Doubles) -> Array:
    """A weighted sum of radial basis kernels, from squared distances."""
    kernels = (share * np.exp(-gamma * squares) for gamma, share in zip(gammas, mix, strict=True))
    return np.asarray(sum(kernels, next(kernels)))


@dataclass(frozen=True)
class Kernel(Step, kind="kernel"):
    """A linear map of a row's RBF kernel values with each centre: any SVM, or kernel PCA."""

    centres: Doubles
    gammas: Doubles
    mix: Doubles  # For each gamma.
    weights: Doubles  # Centres by outputs.
    bias: Doubles

    def __post_init__(self) -> None:
        require(self.centres.ndim == self.weights.ndim == 2, "a kernel's arrays are no matrices")
        require(0 < len(self.centres) == len(self.weights), "centres lack weights")
        require(self.bias.shape == self.weights.shape[1:], "a bias does not fit its weights")
        require(self.gammas.ndim == 1 and len(self.gammas), "a kernel has no width")
        require(self.mix.shape == self.gammas.shape, "kernels lack weights")

    def apply(self, matrix: Array) -> Array:
        output = np.empty((len(matrix), len(self.bias)))
        block = max(_BLOCK_CELLS // len(self.centres), 64)
        for start in range(0, len(matrix), block):
            squares = squared_distances(matrix[start : start + block], self.centres)
            output[start : start + block] = gaussian(squares, self.gammas, self.mix) @ self.weights
        return output + self.bias


@dataclass(frozen=True)
class Distances(Step, kind="distances"):
    centres: Doubles

    def __post_init__(self) -> None:
        require(self.centres.ndim == 2, "centres are not a matrix")

    def apply(self, matrix: Array) -> Array:
        return np.asarray(np.sqrt(squared_distances(matrix, self.centres)))
