"""Support vector machines with radial kernels, solved by LIBSVM. All need scaled input."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Fraction, Positive
from tocsin.learning.scorers.base import Chain, Step
from tocsin.learning.scorers.distances import Kernel, gaussian, squared_distances
from tocsin.learning.scorers.linear import Layer
from tocsin.stored import Array, Doubles

_GAMMA_FACTORS = 4.0 ** np.arange(-2, 3)  # Of the kernels to mix.
_MIXING_ROWS, _MIXING_ROUNDS = 1500, 10
_KERNEL_ROWS = 64  # Computed at once. All of them would take five times the kernel's own memory.
_STEEPNESS = 3  # Gives a row on the margin nearly all of the vote.


def default_gamma(matrix: Array) -> float:
    """The RBF kernel's gamma: one over the rows' total variance."""
    return 1 / (float(matrix.var(axis=0).sum()) or 1)


@dataclass(frozen=True)
class Svm:
    """A binary SVM with an RBF kernel, which gives the margin. `cost` is C."""

    cost: Positive = 100.0
    sharpness: Positive = 1.0  # Gamma, as a multiple of `default_gamma`.

    def __call__(self, examples: Examples) -> Kernel:
        gamma = self.sharpness * default_gamma(examples.matrix)
        return as_kernel(self.solved(examples.matrix, examples.is_attack, gamma))

    def solved(self, matrix: Array, positive: Array, gamma: float) -> Any:
        from sklearn.svm import SVC

        return SVC(C=self.cost, gamma=gamma, cache_size=500).fit(matrix, positive)


def as_kernel(model: Any, sign: float = 1) -> Kernel:
    weights, bias = sign * model.dual_coef_.T, sign * model.intercept_
    return Kernel(model.support_vectors_, np.array([model.gamma]), np.ones(1), weights, bias)


@dataclass(frozen=True)
class OneAgainstRest:
    """An SVM for each class. The softmax of their margins gives the votes."""

    svm: Svm = field(default_factory=Svm)

    def __call__(self, examples: Examples) -> Step:
        count, gamma = len(examples.categories), self.svm.sharpness * default_gamma(examples.matrix)
        weights, bias = np.zeros((len(examples.matrix), count)), np.zeros(count)
        for number in range(count):
            model = self.svm.solved(examples.matrix, examples.classes == number, gamma)
            weights[model.support_, number], bias[number] = model.dual_coef_[0], model.intercept_[0]
        support = weights.any(axis=1)
        margins = Kernel(
            examples.matrix[support], np.array([gamma]), np.ones(1), weights[support], bias
        )
        return Chain((margins, Layer(_STEEPNESS * np.eye(count), np.zeros(count), "softmax")))


@dataclass(frozen=True)
class OneClassSvm:
    nu: Fraction = 0.05
    sharpness: Positive = 0.25

    def __call__(self, examples: Examples) -> Kernel:
        from sklearn.svm import OneClassSVM

        model = OneClassSVM(nu=self.nu, gamma=self.sharpness * default_gamma(examples.matrix))
        return as_kernel(model.fit(examples.matrix), sign=-1)


def multiple_kernel_svm(examples: Examples) -> Kernel:
    """Learns a convex mix of five kernel widths, by the closed-form update of l1-norm MKL."""
    gammas = _GAMMA_FACTORS * default_gamma(examples.matrix)
    mix = np.full(len(gammas), 1 / len(gammas))
    sample = examples.sample(_MIXING_ROWS)
    for _ in range(_MIXING_ROUNDS):
        machine = _mixed(sample, gammas, mix)
        squares, dual = squared_distances(machine.centres, machine.centres), machine.weights[:, 0]
        squared_norms = np.array([dual @ np.exp(-gamma * squares) @ dual for gamma in gammas])
        norms = mix * np.sqrt(np.maximum(squared_norms, 1e-12))
        mix = norms / norms.sum()
    return _mixed(examples, gammas, mix)


def _mixed(examples: Examples, gammas: Doubles, mix: Doubles) -> Kernel:
    from sklearn.svm import SVC

    matrix, kernel = examples.matrix, np.empty((len(examples.matrix),) * 2)
    for start in range(0, len(matrix), _KERNEL_ROWS):
        rows = slice(start, start + _KERNEL_ROWS)
        kernel[rows] = gaussian(squared_distances(matrix[rows], matrix), gammas, mix)
    model = SVC(C=Svm.cost, kernel="precomputed").fit(kernel, examples.is_attack)
    centres = examples.matrix[model.support_]
    return Kernel(centres, gammas, mix, model.dual_coef_.T, model.intercept_)
