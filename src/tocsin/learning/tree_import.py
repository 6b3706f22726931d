"""Trees fitted by LightGBM or scikit-learn, as plain arrays."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tocsin.learning.scorers.trees import LEAF, Trees
from tocsin.stored import Array, Floats, require

# Bits of LightGBM's `decision_type`.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_ZERO = float(np.float32(1e-35))  # LightGBM reads a value no larger than this as 0.


class Tree(NamedTuple):
    """One tree, with its root first and its other nodes in any order. Leaves have `left` < 0."""

    left: Array
    right: Array
    feature: Array
    threshold: Array
    missing_left: Array
    value: Array  # Nodes by columns.
    cover: Array


def join(trees: Sequence[Tree]) -> Trees:
    """Trees that all add to the same columns."""
    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    nodes, shift = Tree(*map(np.concatenate, zip(*trees, strict=True))), roots.repeat(sizes)
    left = np.where(nodes.left < 0, LEAF, nodes.left + shift)
    return _in_preorder(nodes._replace(left=left, right=nodes.right + shift), roots, outputs=1)


def from_sklearn(tree: Any, value: Array) -> Tree:
    """Take an estimator's `tree_`, and what each of its nodes should add to the result."""
    return Tree(
        tree.children_left, tree.children_right, tree.feature, tree.threshold,
        tree.missing_go_to_left, value, tree.weighted_n_node_samples,
    )  # fmt: skip


def from_lightgbm(booster: Any) -> Trees:
    """The result equals `booster.predict(matrix, raw_score=True)` for a float32 matrix."""
    text = booster.model_to_string().partition("end of trees")[0]

    def numbers(name: str, dtype: type = float) -> Array:
        """A field of all the trees, one after the other."""
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype)

    decision, threshold = numbers("decision_type", int), numbers("threshold")
    require(not (decision & (_CATEGORICAL | _ZERO_IS_MISSING)).any(), "a split is not numeric")
    # A feature that had no NaN in training treats one as zero.
    missing_left = np.where(decision & _NAN_IS_MISSING, decision & _DEFAULT_LEFT, threshold >= 0)
    threshold[threshold == -_ZERO] = np.nextafter(-_ZERO, -1)
    # LightGBM writes a tree's leaf i as ~i. Here all the leaves follow all the splits.
    leaves = numbers("num_leaves", int)
    splits = leaves - 1
    first_split, first_leaf = splits.cumsum() - splits, splits.sum() + leaves.cumsum() - leaves
    left, right = (
        np.where(child < 0, first_leaf.repeat(splits) + ~child, first_split.repeat(splits) + child)
        for child in (numbers("left_child", int), numbers("right_child", int))
    )
    of_splits = (left, right, numbers("split_feature", int), threshold, missing_left)
    nodes = Tree._make([
        *(np.append(array, np.full(leaves.sum(), LEAF)) for array in of_splits),
        np.append(numbers("internal_value"), numbers("leaf_value"))[:, None],
        np.append(numbers("internal_count"), numbers("leaf_count")),
    ])  # fmt: skip
    roots = np.where(splits > 0, first_split, first_leaf)
    return _in_preorder(nodes, roots, booster.num_model_per_iteration())


def _in_preorder(nodes: Tree, roots: Array, outputs: int) -> Trees:
    """`nodes` holds all the trees, which take turns at the `outputs`."""
    left, right = nodes.left.tolist(), nodes.right.tolist()
    order, pending = [], roots[::-1].tolist()
    while pending:
        order.append(node := pending.pop())
        if left[node] >= 0:
            pending += right[node], left[node]
    moved = np.array(order)
    nodes, place = Tree(*(array[moved] for array in nodes)), np.zeros(len(left), np.int64)
    place[moved] = np.arange(len(moved))
    is_leaf = nodes.left < 0
    return Trees(
        roots=place[roots],
        output=np.arange(len(roots)) % outputs,
        feature=np.where(is_leaf, LEAF, nodes.feature).astype(np.int64),
        threshold=_rounded_down(nodes.threshold),
        missing_left=nodes.missing_left.astype(bool),
        right=np.where(is_leaf, LEAF, place[nodes.right * ~is_leaf]),
        value=nodes.value.astype(np.float64),
        cover=nodes.cover.astype(np.float32),
    )


def _rounded_down(thresholds: Array) -> Floats:
    """The float32 that sends every finite float32 the same way as the exact threshold does."""
    largest = np.finfo(np.float32).max
    exact = np.clip(thresholds, -largest, largest)
    near = exact.astype(np.float32)
    return np.where(near > exact, np.nextafter(near, -largest), near)
