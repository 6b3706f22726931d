"""Additive tree ensembles: boosted trees, forests, isolation forests and single trees."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from tocsin.learning.scorers.base import Step
from tocsin.learning.tree_kernels import (
    BLOCK_ROWS,
    MASK_BITS,
    SPLIT,
    SPLITS_PER_PASS,
    WALKING_ROWS,
    add_by_masks,
    add_by_walking,
)
from tocsin.stored import Array, Doubles, Flags, Floats, Integers, require

LEAF = -1
MAX_OUTPUTS = 1024


@dataclass(frozen=True)
class Trees(Step, kind="trees"):
    """The nodes of all trees, each tree in preorder, so that node i's left child is i + 1.

    A row goes left if its value is at most the threshold.
    """

    roots: Integers  # For each tree.
    output: Integers  # For each tree, the first column of the result that it adds to.
    feature: Integers  # For each node, as are the rest. LEAF marks a leaf.
    threshold: Floats
    missing_left: Flags  # Where NaN goes.
    right: Integers
    value: Doubles  # Nodes by columns. Only the leaves' rows are scored.
    cover: Floats  # Training rows that reached the node.

    def __post_init__(self) -> None:
        """The kernels check no index, so everything that they rely on is checked here."""
        nodes = len(self.feature)
        per_node = (self.feature, self.threshold, self.missing_left, self.right, self.cover)
        require(all(array.shape == (nodes,) for array in per_node), "nodes are incomplete")
        require(self.value.ndim == 2 and len(self.value) == nodes, "leaves lack values")
        require(self.value.size and np.isfinite(self.value).all(), "a leaf is not a number")
        require(self.roots.ndim == 1 and self.roots.shape == self.output.shape, "roots are amiss")
        require(len(self.roots) and self.roots[0] == 0, "there is no first tree")
        in_range = (self.roots >= 0) & (self.roots < nodes)
        require((in_range & (self.roots < self._ends)).all(), "trees overlap")
        require(self.output.min() >= 0 and self.outputs <= MAX_OUTPUTS, "outputs are out of range")
        require(self.feature.min() >= LEAF, "a feature is out of range")
        splits = np.flatnonzero(self.feature != LEAF)
        right, end = self.right[splits], self._ends[self._tree_of[splits]]
        require(((splits + 1 < right) & (right < end)).all(), "a branch leaves its tree")

    @property
    def outputs(self) -> int:
        return int(self.output.max()) + int(self.value.shape[1])

    def apply(self, matrix: Array) -> Doubles:
        require(matrix.ndim == 2 and self._last_feature < matrix.shape[1], "a feature is missing")
        matrix = np.require(matrix, np.float32, ["A", "W"])
        if not matrix.flags.forc:
            matrix = np.asfortranarray(matrix)
        strides = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
        cells = matrix.ravel("K")
        totals = np.zeros((self.outputs, len(matrix)))
        lanes = self._lanes[0]
        rows = BLOCK_ROWS if self._masks else min(WALKING_ROWS, len(matrix) + 1)
        block = np.zeros((len(lanes), rows), np.float32)
        first, second = np.empty((2, rows), np.uint32)
        if self._masks is None:
            add_by_walking(cells, strides, lanes, self._walks, (block, first, second), totals)
        else:
            add_by_masks(cells, strides, lanes, self._masks, (block, first), totals)
        return totals.T

    def plus(self, other: "Trees") -> "Trees":
        """Trees whose result is the sum of both."""
        shift = len(self.feature)
        right = np.where(other.feature == LEAF, LEAF, other.right + shift)
        moved = {"roots": other.roots + shift, "right": right}
        names = (field.name for field in fields(self))
        return Trees(
            *(np.concatenate([getattr(self, n), moved.get(n, getattr(other, n))]) for n in names)
        )

    @cached_property
    def _last_feature(self) -> int:
        return int(self.feature.max(initial=0))

    @cached_property
    def _ends(self) -> Integers:
        return np.append(self.roots[1:], len(self.feature))

    @cached_property
    def _tree_of(self) -> Integers:
        return np.repeat(np.arange(len(self.roots)), self._ends - self.roots)

    @cached_property
    def _lanes(self) -> tuple[Integers, Array]:
        """The distinct (feature, side for NaN) pairs that are split on, and each node's pair."""
        pairs = np.where(self.feature == LEAF, 0, 2 * self.feature + self.missing_left)
        lanes, lane = np.unique(pairs, return_inverse=True)
        return lanes, lane.astype(np.uint32)

    @cached_property
    def _walks(self) -> tuple[Any, ...]:
        """The trees as `add_by_walking` takes them. Both children of a leaf are the leaf itself."""
        is_split, node = self.feature != LEAF, np.arange(len(self.feature))
        children = np.column_stack([node + is_split, np.where(is_split, self.right, node)])
        nodes = self._lanes[1], self.threshold, children.astype(np.uint32), is_split
        return self.output, self.roots, nodes, np.ascontiguousarray(self.value)

    @cached_property
    def _masks(self) -> tuple[Array, ...] | None:
        """The trees as `add_by_masks` takes them. None if one has more leaves than MASK_BITS."""
        is_leaf = self.feature == LEAF
        leaves_before = np.cumsum(is_leaf) - is_leaf
        first_leaf = leaves_before[self.roots]
        rank = leaves_before - first_leaf[self._tree_of]
        if rank.max() >= MASK_BITS:
            return None
        nodes = np.flatnonzero(~is_leaf)
        tree = self._tree_of[nodes]
        counts = np.bincount(tree, minlength=len(self.roots))
        padded = -(-counts // SPLITS_PER_PASS) * SPLITS_PER_PASS
        bounds = np.append(0, np.cumsum(padded))
        places = bounds[tree] + np.arange(len(nodes)) - (np.cumsum(counts) - counts)[tree]
        splits = np.zeros(bounds[-1], SPLIT)  # Padding has no leaves to rule out.
        splits["lane"][places] = self._lanes[1][nodes]
        splits["threshold"][places] = self.threshold[nodes]
        splits["left_leaves"][places] = (1 << rank[self.right[nodes]]) - (1 << rank[nodes])
        return self.output, bounds, splits, first_leaf, np.ascontiguousarray(self.value[is_leaf].T)
