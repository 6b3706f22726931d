"""Scaling and linear maps. One layer is a linear model or a projection; a chain is a network."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tocsin.features.encoding import MAX_LEVELS
from tocsin.learning.scorers.base import Step
from tocsin.stored import Array, Doubles, Integers, require


def _softmax(values: Array) -> Array:
    powers = np.exp(values - values.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda values: values,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
    "sigmoid": lambda values: 0.5 + 0.5 * np.tanh(values / 2),
    "softmax": _softmax,
    "square": np.square,
    "clip": lambda values: np.clip(values, 0, 1),
}


def signed_log(values: Array) -> Array:
    """sign(x) * log(1 + |x|), since bytes and counts span many orders of magnitude."""
    return np.asarray(np.copysign(np.log1p(np.abs(values)), values))


@dataclass(frozen=True)
class Dense(Step, kind="dense"):
    """Standardises numbers and one-hot encodes categories. The numbers come first.

    A missing or unseen category sets no column.
    """

    levels: Integers  # For each input column; 0 for a number.
    centre: Doubles  # For each number.
    scale: Doubles
    logarithmic: bool
    imputes: bool = True  # Whether a missing number lands on the centre, or stays missing.

    def __post_init__(self) -> None:
        require(self.levels.ndim == 1, "levels are not a list")
        require(((self.levels >= 0) & (self.levels <= MAX_LEVELS)).all(), "too many levels")
        numbers = ((self.levels == 0).sum(),)
        require(self.centre.shape == self.scale.shape == numbers, "scales do not fit the numbers")

    @property
    def sources(self) -> Integers:
        """For each output column, the input column that it comes from."""
        inputs = np.arange(len(self.levels))
        return np.append(inputs[self.levels == 0], inputs.repeat(self.levels))

    def apply(self, matrix: Array) -> Array:
        require(matrix.shape[1] == len(self.levels), "scales do not fit the features")
        numbers = matrix[:, self.levels == 0].astype(np.float64)
        numbers = (signed_log(numbers) if self.logarithmic else numbers) - self.centre
        if self.imputes:
            numbers[np.isnan(numbers)] = 0
        output = np.zeros((len(matrix), len(self.scale) + self.levels.sum()))
        np.divide(numbers, self.scale, out=output[:, : len(self.scale)])
        firsts = len(self.scale) + self.levels.cumsum() - self.levels
        for column in np.flatnonzero(self.levels):
            ranks = matrix[:, column]
            rows = np.flatnonzero((ranks >= 0) & (ranks < self.levels[column]))
            output[rows, firsts[column] + ranks[rows].astype(np.int64)] = 1
        return output


@dataclass(frozen=True)
class Layer(Step, kind="layer"):
    weights: Doubles  # Inputs by outputs.
    bias: Doubles
    activation: str = "identity"

    def __post_init__(self) -> None:
        require(self.weights.ndim == 2, "weights are not a matrix")
        require(self.bias.shape == self.weights.shape[1:], "a bias does not fit its weights")
        require(self.activation in ACTIVATIONS, "an activation is unknown")

    def apply(self, matrix: Array) -> Array:
        return ACTIVATIONS[self.activation](matrix @ self.weights + self.bias)
