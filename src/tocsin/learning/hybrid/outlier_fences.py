"""Outlier fences: log-odds for values far outside the benign range, where trees are flat."""

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.tree_import import Tree
from tocsin.stored import Array

_DISTANCES = np.array([1, 10, 100])  # From the benign range, in multiples of its width.
_LOG_ODDS = 4.0  # For each fence passed.


def fences(benign: Examples) -> list[Tree]:
    """A small tree for each numeric feature, which adds 0 in and near the benign range."""
    trees = []
    for column in np.flatnonzero(benign.levels == 0):
        values = benign.matrix[:, column]
        if not np.isnan(values).all():
            low, high = float(np.nanmin(values)), float(np.nanmax(values))
            distances = _DISTANCES * (high - low or max(abs(high), 1))
            thresholds = np.append(low - distances[::-1], high + distances)
            trees.append(_staircase(int(column), thresholds, len(values)))
    return trees


def _staircase(column: int, thresholds: Array, rows: int) -> Tree:
    """Each split has a leaf on its left and the next split on its right."""
    node = np.arange(2 * len(thresholds) + 1)
    stair = node // 2 - len(_DISTANCES)  # 0 for the benign range, which also takes missing values.
    is_split = (node % 2 == 0) & (node < node[-1])
    return Tree(
        left=np.where(is_split, node + 1, -1),
        right=node + 2 * is_split,
        feature=np.full(len(node), column),
        threshold=np.append(np.repeat(thresholds, 2), 0),
        missing_left=stair >= 0,
        value=np.where(is_split, 0, _LOG_ODDS * np.abs(stair))[:, None],
        cover=rows * np.where(is_split, stair <= 0, stair == 0),
    )
