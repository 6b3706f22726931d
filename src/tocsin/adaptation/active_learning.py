"""Active learning: Venn-Abers uncertainty, and choosing the rows to have labelled."""

from dataclasses import dataclass

import numpy as np

from tocsin.adaptation.feature_space import distances
from tocsin.learning.scorers.base import Step
from tocsin.stored import Doubles, Flags, Floats, Integers

_EDGES = np.arange(-6.0, 7)  # Margins fall into fixed bins.
_CANDIDATES = 8  # Drawn for each row to be selected.
_MIN_UNCERTAINTY = 0.05  # A floor, since after a drift a model is confidently wrong.
MAX_KNOWN = 1024


@dataclass(frozen=True)
class VennAbers:
    """Venn-Abers predictor: a lower and an upper probability of attack for each margin.

    The interval is wide where few labelled rows had a similar margin.
    """

    lower: Doubles  # For each bin.
    upper: Doubles

    @classmethod
    def fit(cls, margins: Doubles, is_attack: Flags) -> "VennAbers":
        """Fit on labelled rows that the classifier was not trained on."""
        steps, count = np.searchsorted(_EDGES, margins), len(_EDGES) + 1
        rows, attacks = (
            np.append(0, np.bincount(it, minlength=count).cumsum())
            for it in (steps, steps[is_attack])
        )

        def isotonic(step: int, label: int) -> float:
            """Isotonic regression at a bin, with one more row of `label` added to that bin."""
            first, end = np.ogrid[: step + 1, step + 1 : count + 1]
            means = (attacks[end] - attacks[first] + label) / (rows[end] - rows[first] + 1)
            return float(means.min(axis=1).max())

        return cls(*(np.array([isotonic(it, label) for it in range(count)]) for label in (0, 1)))

    def intervals(self, margins: Doubles) -> tuple[Doubles, Doubles]:
        steps = np.searchsorted(_EDGES, margins)
        return self.lower[steps], self.upper[steps]

    def is_uncertain(self, margins: Doubles) -> Flags:
        lower, upper = self.intervals(margins)
        return (lower < 0.5) & (upper > 0.5)


def select_for_labelling(
    scale: Step, rows: Floats, margins: Doubles, known: Floats, count: int, seed: int = 0
) -> Integers:
    """Pick up to `count` uncertain rows that differ from each other and from the `known` rows.

    This is uncertainty sampling with a diversity term. A row's odds grow only slowly with its
    distance, since a common new kind of traffic teaches more than one outlier.
    """
    random = np.random.default_rng(seed)
    uncertainty = np.exp(-np.abs(margins)) + _MIN_UNCERTAINTY
    draws = random.exponential(size=len(rows)) / uncertainty
    last = min(_CANDIDATES * count, len(rows)) - 1
    candidates = np.argpartition(draws, last)[: last + 1]
    candidates = candidates[draws[candidates].argsort()]
    points, known = scale.apply(rows[candidates]), scale.apply(known[-MAX_KNOWN:])
    novelty = distances(points, known) if len(known) else np.full(len(points), 1e6)
    chosen: list[int] = []
    noise = random.exponential(size=len(points)) ** 3  # So odds go with the cube root.
    while len(chosen) < count and novelty.any():
        chosen.append(int((novelty / noise).argmax()))
        gaps = points - points[chosen[-1]]
        novelty = np.minimum(novelty, np.sqrt(np.einsum("ij,ij->i", gaps, gaps)))
    return np.asarray(candidates[chosen], np.int64)
