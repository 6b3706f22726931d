"""Entropy and information gain, in bits, and supervised discretisation."""

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.stored import Array, Doubles, Integers


def total_entropy(counts: Array) -> Array:
    """The entropy of the counts along the last axis, times their sum."""
    return np.asarray(_n_log_n(counts.sum(axis=-1)) - _n_log_n(counts).sum(axis=-1))


def contingency(values: Integers, classes: Integers) -> Integers:
    """The contingency table: counts by value, then by class."""
    width = classes.max() + 1
    cells = np.bincount(values * width + classes, minlength=(values.max() + 1) * width)
    return cells.reshape(-1, width)


def gain(counts: Array) -> float:
    """Information gain, from a contingency table of values by class."""
    saved = total_entropy(counts.sum(axis=0)) - total_entropy(counts).sum()
    return float(saved / counts.sum())


def symmetric_uncertainty(first: Integers, second: Integers) -> float:
    """Mutual information, normalised to lie from 0 to 1."""
    counts = contingency(first, second)
    both = total_entropy(counts.sum(axis=0)) + total_entropy(counts.sum(axis=1))
    return float(2 * gain(counts) * counts.sum() / both) if both > 0 else 0.0


def best_cut(counts: Array, fewest: float = 1) -> tuple[int, Array] | None:
    """The binary split of most gain: the number of values below it, and both sides' counts."""
    below = counts[:-1].cumsum(axis=0)
    sides = np.stack([below, counts.sum(axis=0) - below], axis=1)
    allowed = np.flatnonzero(sides.sum(axis=2).min(axis=1) >= fewest)
    if not len(allowed):
        return None
    best = allowed[total_entropy(sides[allowed]).sum(axis=1).argmin()]
    return int(best) + 1, sides[best]


def tally_values(column: Array, classes: Integers) -> tuple[Doubles, Integers]:
    """A column's distinct values in order, and their contingency table. NaN is left out."""
    known = ~np.isnan(column)
    values, codes = np.unique(column[known], return_inverse=True)
    counts = contingency(codes, classes[known]) if len(values) else np.zeros((0, 1), np.int64)
    return values.astype(np.float64), counts


def interval_edges(examples: Examples, column: int) -> Doubles:
    """Where to cut a column: after each category, or by Fayyad and Irani's rule for a number."""
    if levels := examples.levels[column]:
        return np.arange(levels) + 0.5
    values, counts = tally_values(examples.matrix[:, column], examples.classes)
    edges, pending = [], [(0, len(values))]
    while pending:
        start, end = pending.pop()
        cut = best_cut(counts[start:end])
        if cut and _passes_mdl(cut[1], end - start - 1):
            middle = start + cut[0]
            edges.append(values[middle - 1 : middle + 1].mean())
            pending += (start, middle), (middle, end)
    return np.sort(edges)


def intervals(values: Array, edges: Doubles) -> Integers:
    """The number of each value's interval. Missing values have one of their own, the last."""
    return np.searchsorted(np.append(edges, np.inf), values)


def discretise(examples: Examples) -> list[Integers]:
    return [intervals(v, interval_edges(examples, c)) for c, v in enumerate(examples.matrix.T)]


def _passes_mdl(sides: Array, places: int) -> bool:
    """Fayyad and Irani's minimum description length criterion for a cut.

    As in Weka, the cut is coded among the `places` between distinct values, not among the rows.
    """
    parts = np.vstack([sides.sum(axis=0), sides])
    rows, classes = parts.sum(axis=1), (parts > 0).sum(axis=1)
    whole, left, right = classes * total_entropy(parts) / rows
    cost = np.log2(places) + np.log2(3.0 ** classes[0] - 2) - whole + left + right
    return bool(gain(sides) * rows[0] > cost)


def _n_log_n(counts: Array) -> Array:
    return np.asarray(counts * np.log2(np.maximum(counts, 1)))
