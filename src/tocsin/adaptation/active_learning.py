"""When a classifier does not know, and which labels would teach it most."""

from dataclasses import dataclass

import numpy as np

from tocsin.adaptation.feature_space import distances
from tocsin.learning.scorers.base import Step
from tocsin.stored import Doubles, Flags, Floats, Integers

_EDGES = np.arange(-6.0, 7)  # Margins are cut into steps, whatever their labels are.
_CANDIDATES = 8  # For each row that is asked for.
_MIN_DOUBT = 0.05  # After a drift a model is sure and wrong, so no row is beyond doubt.
MAX_KNOWN = 1024


@dataclass(frozen=True)
class VennAbers:
    """Two probabilities of an attack for each margin, one of which is calibrated.

    They lie far apart where few labelled rows scored alike.
    """

    lower: Doubles  # For each step.
    upper: Doubles

    @classmethod
    def fit(cls, margins: Doubles, is_attack: Flags) -> "VennAbers":
        """On labelled rows that the classifier was not fitted on."""
        steps, count = np.searchsorted(_EDGES, margins), len(_EDGES) + 1
        rows, attacks = (
            np.append(0, np.bincount(it, minlength=count).cumsum())
            for it in (steps, steps[is_attack])
        )

        def isotonic(step: int, label: int) -> float:
            """The isotonic fit at a step, with one more row there: a max-min of means around it."""
            first, end = np.ogrid[: step + 1, step + 1 : count + 1]
            means = (attacks[end] - attacks[first] + label) / (rows[end] - rows[first] + 1)
            return float(means.min(axis=1).max())

        return cls(*(np.array([isotonic(it, label) for it in range(count)]) for label in (0, 1)))

    def intervals(self, margins: Doubles) -> tuple[Doubles, Doubles]:
        steps = np.searchsorted(_EDGES, margins)
        return self.lower[steps], self.upper[steps]

    def does_not_know(self, margins: Doubles) -> Flags:
        lower, upper = self.intervals(margins)
        return (lower < 0.5) & (upper > 0.5)


def select_for_labelling(
    scale: Step, rows: Floats, margins: Doubles, known: Floats, count: int, seed: int = 0
) -> Integers:
    """Up to `count` rows that are in doubt, and unlike each other and the `known` ones.

    Each is drawn with odds that grow with both, though only slowly with distance: a common new
    kind of traffic teaches more than one freak.
    """
    random = np.random.default_rng(seed)
    doubt = np.exp(-np.abs(margins)) + _MIN_DOUBT
    draws = random.exponential(size=len(rows)) / doubt
    last = min(_CANDIDATES * count, len(rows)) - 1
    candidates = np.argpartition(draws, last)[: last + 1]
    candidates = candidates[draws[candidates].argsort()]
    points, known = scale.apply(rows[candidates]), scale.apply(known[-MAX_KNOWN:])
    novelty = distances(points, known) if len(known) else np.full(len(points), 1e6)
    chosen: list[int] = []
    luck = random.exponential(size=len(points)) ** 3  # So odds go with the cube root.
    while len(chosen) < count and novelty.any():
        chosen.append(int((novelty / luck).argmax()))
        gaps = points - points[chosen[-1]]
        novelty = np.minimum(novelty, np.sqrt(np.einsum("ij,ij->i", gaps, gaps)))
    return np.asarray(candidates[chosen], np.int64)
