"""Compiled tree scoring. `Trees` checks every index before it calls these.

Both kernels take a matrix as flat `cells` with a (row, column) pair of strides, so that one
compilation serves either memory order.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from tocsin.compilation import kernel, subroutine
from tocsin.stored import Array, Doubles, Floats, Integers

BLOCK_ROWS = 256
WALKING_ROWS = 2500  # Large trees do not fit the cache, so each is used on more rows once loaded.
MASK_BITS = 32
SPLITS_PER_PASS = 4
SPLIT = np.dtype([("lane", np.uint32), ("threshold", np.float32), ("left_leaves", np.uint32)])


@subroutine
def _load_block(
    cells: Floats, strides: tuple[int, int], lanes: Integers, start: int, rows: int, block: Floats
) -> None:
    """A lane is a feature whose NaNs are replaced by a value that goes the way they should."""
    for lane in range(len(lanes)):
        stand_in = np.float32(-np.inf if lanes[lane] & 1 else np.inf)
        first = start * strides[0] + (lanes[lane] >> 1) * strides[1]
        for row in range(rows):
            value = cells[np.uint64(first + row * strides[0])]
            block[lane, row] = stand_in if np.isnan(value) else value


@subroutine
def _rule_out(block: Floats, splits: Any, at: int, alive: Array) -> None:
    """Four splits in one pass, since loading and storing the masks costs as much as a test."""
    a, b, c, d = splits[at], splits[at + 1], splits[at + 2], splits[at + 3]
    lanes = a["lane"], b["lane"], c["lane"], d["lane"]
    limits = a["threshold"], b["threshold"], c["threshold"], d["threshold"]
    leaves = a["left_leaves"], b["left_leaves"], c["left_leaves"], d["left_leaves"]
    none = np.uint32(0)
    for row in range(BLOCK_ROWS):
        alive[row] &= ~(
            (leaves[0] if block[lanes[0], row] > limits[0] else none)
            | (leaves[1] if block[lanes[1], row] > limits[1] else none)
            | (leaves[2] if block[lanes[2], row] > limits[2] else none)
            | (leaves[3] if block[lanes[3], row] > limits[3] else none)
        )


@kernel
def add_by_masks(
    cells: Floats,
    strides: tuple[int, int],
    lanes: Integers,
    trees: tuple[Array, ...],
    scratch: tuple[Floats, Array],
    totals: Doubles,
) -> None:
    """QuickScorer's idea (Lucchese et al., 2015), over a block of rows at a time.

    Every split that would send a row right rules out the leaves on its left, and the first leaf
    that remains is the row's. Nothing branches on the data, so the tests run in vector registers.
    """
    output, bounds, splits, first_leaf, leaf_values = trees
    block, alive = scratch
    for start in range(0, totals.shape[1], BLOCK_ROWS):
        rows = min(BLOCK_ROWS, totals.shape[1] - start)
        _load_block(cells, strides, lanes, start, rows, block)
        for tree in range(len(output)):
            for row in range(BLOCK_ROWS):
                alive[row] = 0xFFFFFFFF
            for at in range(bounds[tree], bounds[tree + 1], SPLITS_PER_PASS):
                _rule_out(block, splits, at, alive)
            first = np.uint64(first_leaf[tree])
            for column in range(len(leaf_values)):
                total = totals[output[tree] + column, start:]
                for row in range(rows):
                    total[row] += leaf_values[column, first + trailing_zeros(alive[row])]


@subroutine
def _descend(block: Floats, nodes: tuple[Array, ...], rows: int, at: Array, walking: Array) -> None:
    """Move all rows down a level at a time, from the nodes that they are `at` to their leaves.

    The steps of different rows overlap in the processor, and none is a branch to mispredict.
    """
    lane, threshold, children, is_split = nodes
    while rows:
        still = np.uint64(0)
        for place in range(rows):
            row = walking[place]
            node = at[row]
            child = children[node, np.uint64(block[lane[node], row] > threshold[node])]
            at[row], walking[still] = child, row
            still += np.uint64(is_split[child])
        rows = np.int64(still)  # type: ignore[assignment]


@kernel
def add_by_walking(
    cells: Floats,
    strides: tuple[int, int],
    lanes: Integers,
    trees: tuple[Any, ...],
    scratch: tuple[Floats, Array, Array],
    totals: Doubles,
) -> None:
    """For trees of any size."""
    output, roots, nodes, values = trees
    block, at, walking = scratch
    for start in range(0, totals.shape[1], len(at)):
        rows = min(len(at), totals.shape[1] - start)
        _load_block(cells, strides, lanes, start, rows, block)
        for tree in range(len(roots)):
            for row in range(rows):
                at[row], walking[row] = roots[tree], row
            _descend(block, nodes, rows, at, walking)
            first = np.uint64(output[tree])
            for row in range(rows):
                for column in range(values.shape[1]):
                    totals[first + np.uint64(column), start + row] += values[at[row], column]
