"""The interfaces of a fitted model, `Step` and `Scorer`, and the combinators of steps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tocsin.stored import Array, Doubles, Flags, Integers, Stored, require

UNKNOWN = "unknown"  # The category of a row that is unusual, but like no attack seen in training.
# A small file must not be able to fill memory by doubling its columns at each step.
_MAX_COLUMNS, _MAX_CONCATENATED = 1 << 20, 64


class Step(Stored, ABC):
    """A fitted transform of rows, made of plain arrays so that a model file can store it."""

    @abstractmethod
    def apply(self, matrix: Array) -> Array:
        """Map each row to a new row, or raise ValueError if the matrix has the wrong width."""


class Scorer(Stored, ABC):
    categories: tuple[str, ...]
    gives_log_odds = False  # If it does, the false-alarm budget is spent only as the odds warrant.

    @abstractmethod
    def score(self, matrix: Array) -> Doubles:
        """One number for each row: the higher, the more like an attack."""

    @abstractmethod
    def categorise(self, matrix: Array) -> Integers:
        """For rows taken to be attacks, positions in `categories`."""

    def own_verdicts(self, matrix: Array) -> Flags | None:
        """Predictions by the method's own decision rule, uncalibrated. None if it has none."""
        return self.score(matrix) > 0 if self.gives_log_odds else None

    def judge(self, matrix: Array, threshold: float) -> tuple[Doubles, Integers]:
        """Every row's score, and the categories of the rows that score above the threshold."""
        scores = self.score(matrix)
        flagged = matrix[scores > threshold]
        return scores, self.categorise(flagged) if len(flagged) else np.zeros(0, np.int64)


@dataclass(frozen=True)
class Chain(Step, kind="chain"):
    steps: tuple[Step, ...]

    def apply(self, matrix: Array) -> Array:
        for step in self.steps:
            matrix = step.apply(matrix)
            require(matrix.shape[-1] <= _MAX_COLUMNS, "a step gives too many columns")
        return matrix


@dataclass(frozen=True)
class Concatenate(Step, kind="beside"):
    """Several steps on the same rows, with their columns side by side."""

    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        require(
            0 < len(self.steps) <= _MAX_CONCATENATED, "too few or too many steps are side by side"
        )

    def apply(self, matrix: Array) -> Array:
        return np.hstack([step.apply(matrix) for step in self.steps])


@dataclass(frozen=True)
class Columns(Step, kind="columns"):
    kept: Flags  # For each input column.

    def apply(self, matrix: Array) -> Array:
        require(self.kept.shape == matrix.shape[1:], "a selection does not fit the features")
        return matrix[:, self.kept]


def attack_score(output: Array) -> Doubles:
    """A step's output as a score: its only column, or the attack classes' share of the votes."""
    output = output.astype(np.float64, copy=False)
    if output.shape[1] == 1:
        return output[:, 0]
    return np.asarray(output[:, 1:].sum(axis=1) / np.maximum(output.sum(axis=1), 1e-300))


def neutral_prior(classes: int) -> Doubles:
    """A pseudo-count of one vote: half for benign, and half shared among the attack classes."""
    return np.append(0.5, np.full(classes - 1, 0.5 / (classes - 1)))


def predicts_attack(output: Array) -> Flags:
    """A supervised step's own verdict, without calibration: a positive margin or most votes."""
    return attack_score(output) > (0 if output.shape[1] == 1 else 0.5)


@dataclass(frozen=True)
class Direct(Scorer, kind="direct"):
    """Scores rows by a step's output, whose columns are benign and then each category."""

    step: Step
    categories: tuple[str, ...]

    def __post_init__(self) -> None:
        require(self.categories, "a scorer has no categories")

    def score(self, matrix: Array) -> Doubles:
        return attack_score(self.step.apply(matrix))

    def categorise(self, matrix: Array) -> Integers:
        return self._most_voted(self.step.apply(matrix))

    def own_verdicts(self, matrix: Array) -> Flags | None:
        is_one_class = self.categories == (UNKNOWN,)
        return None if is_one_class else predicts_attack(self.step.apply(matrix))

    def judge(self, matrix: Array, threshold: float) -> tuple[Doubles, Integers]:
        scores = attack_score(output := self.step.apply(matrix))
        return scores, self._most_voted(output[scores > threshold])

    def _most_voted(self, output: Array) -> Integers:
        if len(self.categories) == 1:
            return np.zeros(len(output), np.int64)
        require(output.shape[1] == 1 + len(self.categories), "votes do not match the categories")
        return np.asarray(output[:, 1:].argmax(axis=1), np.int64)
