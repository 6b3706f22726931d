"""Confidence intervals and paired tests, over test rows and seeds together.

The variance from test rows comes from a Poisson bootstrap, in which a row has the same weight for
every method and run. That between seeds is added by Welch and Satterthwaite's rule, which errs on
the wide side. Intervals are Korn and Graubard's: Clopper-Pearson at the effective sample size.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from tocsin.learning.outcomes import Outcomes
from tocsin.stored import Array, Doubles

_TAIL = 0.025  # On each side of a 95% interval.
_REPLICATES, _WEIGHTS = (40, 300), 20_000_000  # Large tests get fewer, and so a wider t.
_SIGNED = ("mcc",)  # Figures from -1 to 1.

Runs = Sequence[Sequence[Outcomes]]  # For each seed, those of its folds.


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class Difference(NamedTuple):
    difference: float  # The first method's figure less the second's.
    low: float
    high: float
    p_value: float  # Two-sided.


class _Draws(NamedTuple):
    """One figure of one method."""

    values: Doubles  # For each seed: as measured, then in each replicate.
    units: int  # The independent rows, or groups of them, that it rests on.

    @property
    def mean(self) -> float:
        return float(self.values[:, 0].mean())

    def spread(self) -> tuple[float, float]:
        """The variance of the mean, and its degrees of freedom."""
        measured, seeds = self.values[:, 0], len(self.values)
        shifts = self.values[:, 1:] - measured[:, None]
        shifts = np.where(np.isnan(shifts), 0, shifts)  # A replicate may have lost a whole class.
        of_rows = float(shifts.mean(axis=0).var(ddof=1))
        of_seeds = float(measured.var(ddof=1)) / seeds if seeds > 1 else 0
        if (total := of_rows + of_seeds) < 1e-24:
            return 0, 1
        freedom = max(min(self.units, shifts.shape[1]) - 1, 1)
        return total, total**2 / (of_rows**2 / freedom + of_seeds**2 / max(seeds - 1, 1))


class Bootstrap:
    """Intervals and paired tests for methods that were tested on the same rows and runs."""

    def __init__(self, methods: Mapping[str, Runs]) -> None:
        self._draws = {name: dict(_draws(runs)) for name, runs in methods.items()}

    def estimates(self, method: str) -> dict[str, Estimate]:
        return {name: _estimate(it, name in _SIGNED) for name, it in self._draws[method].items()}

    def difference(self, first: str, second: str, figure: str) -> Difference | None:
        ours, theirs = (self._draws[name].get(figure) for name in (first, second))
        if ours is None or theirs is None or len(ours.values) != len(theirs.values):
            return None
        paired = _Draws(ours.values - theirs.values, ours.units)
        (variance, freedom), step = paired.spread(), 1 / paired.units
        freedom = freedom if variance else paired.units
        error = max(np.sqrt(variance), step / 2)
        # As in McNemar's test, a lead of one row is no evidence.
        p_value = 2 * stats.t.sf(max(abs(paired.mean) - step, 0) / error, freedom)
        margin = step + error * stats.t.isf(_TAIL, freedom)
        limit = 2 if figure in _SIGNED else 1
        low, high = np.clip([paired.mean - margin, paired.mean + margin], -limit, limit).tolist()
        return Difference(paired.mean, low, high, float(p_value))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm-Bonferroni adjusted p-values, which control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return list(map(float, adjusted.clip(max=1)[order.argsort()]))


def _draws(runs: Runs) -> Iterator[tuple[str, _Draws]]:
    every = [fold for folds in runs for fold in folds]
    count = 1 + max(int(fold.units.max()) for fold in every)
    replicates = int(np.clip(_WEIGHTS // max(len(it.units) for it in every), *_REPLICATES))
    names, random = list(every[0].figures()), np.random.default_rng(0)

    def figures(weights: Array) -> list[list[list[float | None]]]:
        return [[[*it.figures(weights[it.units]).values()] for it in folds] for folds in runs]

    drawn = [
        figures(np.ones(count)),
        *(figures(random.poisson(1, count)) for _ in range(replicates)),
    ]
    # The mean over folds: for each replicate, seed and figure.
    means = np.ma.masked_invalid(np.array(drawn, np.float64)).mean(axis=2).filled(np.nan)
    for name, values in zip(names, means.T, strict=True):
        if len(values := values[~np.isnan(values[:, 0])]):
            sides = zip(*(fold.units_behind(name) for fold in every), strict=True)
            units = min(np.count_nonzero(np.bincount(np.concatenate(side))) for side in sides)
            if units:
                yield name, _Draws(values, int(units))


def _estimate(draws: _Draws, is_signed: bool) -> Estimate:
    lowest, width = (-1, 2) if is_signed else (0, 1)
    share, (variance, freedom) = np.clip((draws.mean - lowest) / width, 0, 1), draws.spread()
    rows: float = draws.units
    if variance and 0 < share < 1:
        widening = (stats.t.isf(_TAIL, freedom) / stats.norm.isf(_TAIL)) ** 2
        rows = share * (1 - share) * width**2 / variance / widening
    right, wrong = share * rows, (1 - share) * rows
    low = stats.beta.ppf(_TAIL, right, wrong + 1) if right else 0
    high = stats.beta.isf(_TAIL, right + 1, wrong) if wrong else 1
    return Estimate(draws.mean, float(lowest + width * low), float(lowest + width * high))
