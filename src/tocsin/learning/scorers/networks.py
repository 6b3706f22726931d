"""Recurrent, convolutional and autoencoder steps, in NumPy."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tocsin.learning.scorers.base import Step
from tocsin.learning.scorers.linear import ACTIVATIONS, Layer
from tocsin.stored import Array, Doubles, require

GATES = {"lstm": 4, "rnn": 1}
POOL = 2


@dataclass(frozen=True)
class Recurrent(Step, kind="recurrent"):
    """Gives the state after the last step: of an LSTM with ReLU, or of a plain RNN with tanh.

    It takes single rows, or sequences shaped (sequences, steps, columns) with the oldest step
    first. A step whose first column is NaN is padding, and is passed over.
    """

    cell: str
    inputs: Layer  # To the gates. An LSTM's are input, forget, output and candidate.
    feedback: Doubles  # From the state to the gates.

    def __post_init__(self) -> None:
        require(self.cell in GATES and self.feedback.ndim == 2, "a recurrent cell is unknown")
        gates = GATES[self.cell] * len(self.feedback)
        require(self.feedback.shape[1] == len(self.inputs.bias) == gates, "gates do not fit")

    def apply(self, matrix: Array) -> Array:
        state = memory = np.zeros((len(matrix), len(self.feedback)))
        for number, step in enumerate(as_sequences(matrix).transpose(1, 0, 2)):
            gates, padding = (
                self.inputs.apply(np.where(np.isnan(step), 0, step)),
                np.isnan(step[:, :1]),
            )
            if number:
                gates += state @ self.feedback
            if self.cell == "lstm":
                *controls, candidate = np.split(gates, 4, axis=1)
                input_gate, forget_gate, output_gate = map(ACTIVATIONS["sigmoid"], controls)
                memory = np.where(
                    padding, memory, forget_gate * memory + input_gate * np.maximum(candidate, 0)
                )
                state = np.where(padding, state, output_gate * np.maximum(memory, 0))
            else:
                state = np.where(padding, state, np.tanh(gates))
        return state


def as_sequences(matrix: Array) -> Array:
    return matrix[:, None] if matrix.ndim == 2 else matrix


@dataclass(frozen=True)
class Convolution(Step, kind="convolution"):
    """A 1-D convolution along a zero-padded row, then max pooling over pairs."""

    filters: Layer  # From a window of odd width.

    def __post_init__(self) -> None:
        require(len(self.filters.weights) % 2, "a filter has no middle")

    def apply(self, matrix: Array) -> Array:
        width, places = len(self.filters.weights), -(-matrix.shape[1] // POOL)
        padded = np.pad(matrix, ((0, 0), (width // 2, width // 2)))
        windows = sliding_window_view(padded, width, axis=1)
        pooled = np.empty((len(matrix), len(self.filters.bias), places))
        for place in range(places):
            pair = windows[:, place * POOL : (place + 1) * POOL].transpose(1, 0, 2)
            pooled[:, :, place] = self.filters.apply(np.ascontiguousarray(pair)).max(axis=0)
        return pooled.reshape(len(matrix), -1)


@dataclass(frozen=True)
class Reconstruction(Step, kind="reconstruction"):
    """An autoencoder's mean squared reconstruction error."""

    autoencoder: Step

    def apply(self, matrix: Array) -> Array:
        errors = self.autoencoder.apply(matrix) - matrix
        return np.asarray(np.square(errors).mean(axis=1, keepdims=True))
