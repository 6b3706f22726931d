"""The training set that a method or stage is fitted on."""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from tocsin.features.encoding import Feature
from tocsin.features.labels import ATTACK, BENIGN
from tocsin.learning.scorers.base import Columns, Step
from tocsin.stored import Array, Doubles, Flags, Integers

_MIN_CLASS_ROWS = 20
_MAX_GROWTH = 10  # Of the number of rows, when weights repeat them.


@dataclass(frozen=True)
class Examples:
    matrix: Array  # As `Encoding` makes it, or as the last stage left it.
    features: tuple[Feature, ...]  # One for each column.
    classes: Integers  # For each row: 0 for benign, else its class of attack.
    categories: tuple[str, ...]  # For each class. Classes start as attack types.
    seed: int
    threads: int
    # For boosted trees of two classes, as hardening asks.
    monotone_features: frozenset[str] = (
        frozenset()
    )  # Features whose growth must never lower the score.
    label_smoothing: float = 0.0  # How far each label is moved towards the other class.
    # The latest network to be fitted leaves its training and validation loss here, for each epoch.
    losses: list[tuple[float, float]] = field(default_factory=list, compare=False)

    @classmethod
    def of_binary_labels(
        cls, matrix: Array, is_attack: Flags, features: tuple[Feature, ...] = (), seed: int = 0
    ) -> "Examples":
        return cls(matrix, features, is_attack.astype(np.int64), (BENIGN, ATTACK), seed, threads=1)

    @property
    def is_attack(self) -> Flags:
        return self.classes > 0

    @property
    def levels(self) -> Integers:
        """For each column, how many categories it has; 0 for a number."""
        return np.array([len(feature.levels or ()) for feature in self.features], np.int64)

    def rows(self, chosen: Array) -> "Examples":
        """Select by mask or position. Classes keep their numbers, so some may be left empty."""
        return replace(self, matrix=self.matrix[chosen], classes=self.classes[chosen])

    def repeated(self, weights: Doubles) -> "Examples":
        """Emulate sample weights, for any method, by repeating rows in proportion to them.

        The lightest row counts once, unless that would make too many rows.
        """
        unit = max(weights.min(), weights.mean() / _MAX_GROWTH)
        ends = np.floor((weights / unit).cumsum() + np.random.default_rng(self.seed).random())
        repeats = np.maximum(np.diff(ends, prepend=0), self.part(0))  # No class is lost.
        return self.rows(np.arange(len(weights)).repeat(repeats.astype(np.int64)))

    def capped(self, per_class: int) -> "Examples":
        """Undersample each class to at most `per_class` rows."""
        return self.rows(self.part(0, fewest=per_class))

    def sample(self, rows: int) -> "Examples":
        """A stratified sample of about `rows` rows, which keeps rare classes."""
        if len(self.classes) <= rows:
            return self
        return self.rows(self.part(rows / len(self.classes), _MIN_CLASS_ROWS))

    def part(self, share: float, fewest: int = 1) -> Flags:
        """A stratified random mask: `share` of each class, and at least `fewest` rows of each."""
        shuffled = np.random.default_rng(self.seed).permutation(len(self.classes))
        classes = self.classes[shuffled]
        marked = np.zeros(len(classes), bool)
        for number, count in enumerate(np.bincount(classes)):
            marked[shuffled[classes == number][: max(round(share * count), fewest)]] = True
        return marked

    def through(self, step: Step) -> "Examples":
        """Transform the rows by a fitted step, for the next stage."""
        matrix = step.apply(self.matrix)
        if isinstance(step, Columns):
            features = tuple(compress(self.features, step.kept))
        else:
            features = tuple(Feature(f"x{column}") for column in range(matrix.shape[1]))
        return replace(self, matrix=matrix, features=features)

    def as_binary(self) -> "Examples":
        return replace(self, classes=self.is_attack.astype(np.int64), categories=(BENIGN, ATTACK))

    def merged(self, categories: tuple[str, ...]) -> "Examples":
        """Map each class to its category, merging the classes that share one."""
        distinct = tuple(dict.fromkeys(categories))
        numbers = np.array([distinct.index(category) for category in categories])
        return replace(self, classes=numbers[self.classes], categories=distinct)
