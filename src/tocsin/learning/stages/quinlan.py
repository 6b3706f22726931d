"""Quinlan's ID3 and C4.5, which no well-kept library has. Both take an encoded table as it is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.scorers.trees import LEAF, Trees
from tocsin.learning.stages.forests import leaf_shares
from tocsin.learning.stages.information import (
    best_cut,
    gain,
    interval_edges,
    tally_values,
    total_entropy,
)
from tocsin.learning.tree_import import Tree, join
from tocsin.stored import Array, Doubles, Integers

_MAX_DEPTH = 200
_MIN_ROWS = 2  # C4.5 wants two branches with this many.
_CONFIDENCE = 0.25  # Of C4.5's pruning.
_NO_GAIN = 1e-9


class _Split(NamedTuple):
    column: int
    edges: Doubles  # Between its branches.
    gain: float
    ratio: float  # Gain over the entropy of the branching itself.


@dataclass
class _Node:
    counts: Integers
    test: _Split | None = None
    branches: list["_Node"] = field(default_factory=list)


def id3(examples: Examples) -> Trees:
    """Branches on every value of the column with most gain. Numbers are cut into intervals once."""
    edges = [interval_edges(examples, column) for column in range(len(examples.features))]

    def choose(rows: Examples) -> _Split | None:
        tests = [_many_way(rows, column, cuts, 1) for column, cuts in enumerate(edges)]
        return max(filter(None, tests), key=lambda test: test.gain, default=None)

    return _as_trees(_grow(examples, choose))


def c45(examples: Examples) -> Trees:
    """Branches by gain ratio, cuts numbers anew at each node, and prunes by estimated errors."""
    levels = examples.levels

    def choose(rows: Examples) -> _Split | None:
        candidates = (
            _many_way(rows, column, np.arange(count) + 0.5, _MIN_ROWS)
            if count
            else _two_way(rows, column)
            for column, count in enumerate(levels)
        )
        tests = list(filter(None, candidates))
        average = sum(test.gain for test in tests) / max(len(tests), 1)
        good = (test for test in tests if test.gain >= average - _NO_GAIN)
        return max(good, key=lambda test: test.ratio, default=None)

    root = _grow(examples, choose)
    _prune(root)
    return _as_trees(root)


def _many_way(rows: Examples, column: int, edges: Doubles, fewest: int) -> _Split | None:
    branch = np.searchsorted(edges, rows.matrix[:, column]).astype(float)
    branch[np.isnan(rows.matrix[:, column])] = np.nan
    counts = tally_values(branch, rows.classes)[1]
    if (counts.sum(axis=1) >= fewest).sum() < 2:
        return None
    return _scored_split(column, edges, counts, len(rows.classes))


def _two_way(rows: Examples, column: int) -> _Split | None:
    values, counts = tally_values(rows.matrix[:, column], rows.classes)
    fewest = min(max(0.1 * counts.sum() / len(rows.categories), _MIN_ROWS), 25)
    if len(values) < 2 or not (cut := best_cut(counts, fewest)):
        return None
    edges = values[cut[0] - 1 : cut[0] + 1].mean(keepdims=True)
    # Release 8 charges a number for the many cuts that it could choose from.
    return _scored_split(column, edges, cut[1], len(rows.classes), np.log2(len(values) - 1))


def _scored_split(
    column: int, edges: Doubles, counts: Array, rows: int, charge: float = 0
) -> _Split | None:
    """Rows that lack the value gain nothing, and count as a branch of their own."""
    bits = gain(counts) * counts.sum() - charge
    branching = total_entropy(np.append(counts.sum(axis=1), rows - counts.sum()))
    return _Split(column, edges, bits / rows, bits / branching) if bits > _NO_GAIN else None


def _grow(rows: Examples, choose: Callable[[Examples], _Split | None], depth: int = 0) -> _Node:
    counts = np.bincount(rows.classes, minlength=len(rows.categories))
    if (counts > 0).sum() < 2 or depth == _MAX_DEPTH or not (test := choose(rows)):
        return _Node(counts)
    values = rows.matrix[:, test.column]
    branch, missing = np.searchsorted(test.edges, values), np.isnan(values)
    branch[missing] = np.bincount(branch[~missing]).argmax()
    parts = (rows.rows(branch == number) for number in range(len(test.edges) + 1))
    return _Node(counts, test, [_grow(part, choose, depth + 1) for part in parts])


def _prune(node: _Node) -> float:
    """Error-based pruning, in place. Returns the subtree's expected errors."""
    from scipy.special import betaincinv

    rows, right = node.counts.sum(), node.counts.max()
    if not rows:
        return 0.0
    as_leaf = float(rows * betaincinv(rows - right + 1, right, 1 - _CONFIDENCE))
    as_subtree = sum(map(_prune, node.branches))
    if node.test and as_subtree + 0.1 < as_leaf:
        return as_subtree
    node.test, node.branches = None, []
    return as_leaf


def _as_trees(root: _Node) -> Trees:
    """Convert to binary trees: a multi-way split becomes a chain of thresholds.

    An empty branch predicts as its parent does.
    """
    nodes: list[list[Any]] = []

    def add(node: _Node, fallback: Integers) -> int:
        first, rows = len(nodes), node.counts.sum()
        if node.test is None:
            nodes.append([LEAF, LEAF, LEAF, 0.0, False, node.counts if rows else fallback, rows])
            return first
        sizes = [branch.counts.sum() for branch in node.branches]
        for rung, edge in enumerate(node.test.edges):
            is_fullest, reaching = rung == np.argmax(sizes), sum(sizes[rung:])
            nodes.append(split := [0, 0, node.test.column, edge, is_fullest, node.counts, reaching])
            split[0] = add(node.branches[rung], node.counts)
            split[1] = len(nodes)
        add(node.branches[-1], node.counts)
        return first

    add(root, root.counts)
    tree = Tree(*map(np.array, zip(*nodes, strict=True)))
    return join([tree._replace(value=leaf_shares(tree.value))])
