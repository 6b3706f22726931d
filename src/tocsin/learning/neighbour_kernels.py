"""Compiled search for nearest neighbours. `NeighbourIndex` checks the shapes before it calls."""

import numpy as np

from tocsin.compilation import kernel, subroutine
from tocsin.stored import Floats, Integers

BLOCK_ROWS = 128
COLUMNS_PER_PASS = 4
_QUERIES_AT_ONCE = 64  # If they start near each other, they share each block while it is cached.


@subroutine
def _add_columns(block: Floats, query: Floats, at: int, sums: Floats, bound: float) -> bool:
    """Add four columns to each row's sum, and say whether any is still within the bound."""
    q0, q1, q2, q3 = query[at], query[at + 1], query[at + 2], query[at + 3]
    c0, c1, c2, c3 = block[at], block[at + 1], block[at + 2], block[at + 3]
    within = False
    for row in range(len(sums)):
        a, b, c, d = c0[row] - q0, c1[row] - q1, c2[row] - q2, c3[row] - q3
        total = sums[row] + ((a * a + b * b) + (c * c + d * d))
        sums[row] = total
        within |= total <= bound
    return within


@subroutine
def _measure(block: Floats, query: Floats, partial: bool, sums: Floats, bound: float) -> bool:
    """Fill in each row's squared distance, and say whether any is within the bound."""
    for row in range(len(sums)):
        sums[row] = np.float32(0)
    within = False
    for at in range(0, len(query), COLUMNS_PER_PASS):
        within = _add_columns(block, query, at, sums, bound)
        if partial and not within:
            break
    return within


@subroutine
def _insert(square: float, row: int, squares: Floats, found: Integers) -> None:
    """Keep the nearest in order. Of equally near rows the first wins, in whatever order met."""
    at = len(found)
    while at and (square < squares[at - 1] or (square == squares[at - 1] and row < found[at - 1])):
        at -= 1
        if at + 1 < len(found):
            squares[at + 1], found[at + 1] = squares[at], found[at]
    if at < len(found):
        squares[at], found[at] = square, row


@kernel
def find_nearest(
    blocks: Floats,
    queries: Floats,
    first_block: Integers,
    partial: bool,
    sums: Floats,
    nearest: tuple[Floats, Integers],
) -> None:
    """Blocks are columns by rows, so that a block's rows are measured in vector registers.

    A partial search leaves a block once all of its sums exceed the distance of the farthest
    neighbour so far. Sums only grow, so it finds exactly what the full search finds.
    """
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        for visit in range(len(blocks)):
            outwards = (visit + 1) // 2 if visit & 1 else -(visit // 2)
            for query in range(first, min(first + _QUERIES_AT_ONCE, len(queries))):
                squares, found = nearest[0][query], nearest[1][query]
                block = (first_block[query] + outwards) % len(blocks)
                within = _measure(blocks[block], queries[query], partial, sums, squares[-1])
                for row in range(len(sums) if within else 0):
                    if sums[row] <= squares[-1]:
                        _insert(sums[row], block * BLOCK_ROWS + row, squares, found)
