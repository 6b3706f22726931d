"""Nearest-neighbour search, and the steps that score by it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tocsin.learning.neighbour_kernels import BLOCK_ROWS, COLUMNS_PER_PASS, find_nearest
from tocsin.learning.scorers.base import Step, neutral_prior
from tocsin.learning.scorers.distances import squared_distances
from tocsin.learning.scorers.trees import MAX_OUTPUTS
from tocsin.stored import Array, Floats, Integers, Stored, require

MAX_NEIGHBOURS = 256
_LARGEST = 1e15  # Its square still fits a float32.


@dataclass(frozen=True)
class NeighbourIndex(Stored, kind="neighbour-index"):
    """Exact search. It is quickest when rows that are close in space are close in `rows`."""

    rows: Floats
    neighbours: int
    partial: bool  # Whether to stop adding up a distance once it is too long.

    def __post_init__(self) -> None:
        require(self.rows.ndim == 2 and self.rows.size, "there are no rows to search")
        require((np.abs(self.rows) <= _LARGEST).all(), "a stored row is out of range")
        most = min(len(self.rows), MAX_NEIGHBOURS)
        require(0 < self.neighbours <= most, "the number of neighbours is out of range")

    def nearest(self, matrix: Array) -> tuple[Floats, Integers]:
        """For each row, the distances and positions of its neighbours, nearest first."""
        require(matrix.shape[1:] == self.rows.shape[1:], "stored rows do not fit the features")
        queries = np.clip(matrix, -_LARGEST, _LARGEST).astype(np.float32)
        first_block = squared_distances(queries, self._centres).argmin(axis=1)
        squares = np.full((len(matrix), self.neighbours), np.finfo(np.float32).max, np.float32)
        found = np.zeros(squares.shape, np.int64)
        sums = np.empty(BLOCK_ROWS, np.float32)
        order = first_block.argsort(kind="stable")
        queries, first_block = self._widest_first(queries[order]), first_block[order]
        find_nearest(self._blocks, queries, first_block, self.partial, sums, (squares, found))
        back = order.argsort()
        return np.sqrt(squares[back]), found[back]

    @cached_property
    def _columns(self) -> Integers:
        return np.argsort(-self.rows.var(axis=0, dtype=np.float64), kind="stable")

    def _widest_first(self, rows: Floats) -> Floats:
        """Columns of high variance rule most rows out, so they are added first."""
        padding = -len(self._columns) % COLUMNS_PER_PASS
        return np.ascontiguousarray(np.pad(rows[:, self._columns], ((0, 0), (0, padding))))

    @cached_property
    def _blocks(self) -> Floats:
        padding = ((0, -len(self.rows) % BLOCK_ROWS), (0, 0))
        rows = np.pad(self._widest_first(self.rows), padding, constant_values=np.inf)
        return rows.reshape(-1, BLOCK_ROWS, rows.shape[1]).transpose(0, 2, 1).copy()

    @cached_property
    def _centres(self) -> Floats:
        starts = range(0, len(self.rows), BLOCK_ROWS)
        return np.array([self.rows[start : start + BLOCK_ROWS].mean(axis=0) for start in starts])


@dataclass(frozen=True)
class NeighbourVotes(Step, kind="neighbour-votes"):
    """One vote for each neighbour's class."""

    index: NeighbourIndex
    classes: Integers  # For each of the index's rows.
    class_count: int

    def __post_init__(self) -> None:
        require(self.classes.shape == (len(self.index.rows),), "stored rows lack classes")
        require(1 < self.class_count <= MAX_OUTPUTS, "there are too few or too many classes")

    def apply(self, matrix: Array) -> Array:
        distances, found = self.index.nearest(matrix)
        votes = (self.classes[found][:, :, None] == np.arange(self.class_count)).sum(axis=1)
        # A few whole votes leave too many ties to set a false-positive rate by. Distant
        # neighbours add doubt, equally for and against, so it never changes the majority.
        spread = distances.mean(axis=1, keepdims=True, dtype=np.float64)
        return np.asarray(votes + spread / (1 + spread) * neutral_prior(self.class_count) / 4)


@dataclass(frozen=True)
class NeighbourDistance(Step, kind="neighbour-distance"):
    """The mean distance to the nearest rows."""

    index: NeighbourIndex

    def apply(self, matrix: Array) -> Array:
        return np.asarray(self.index.nearest(matrix)[0].mean(axis=1, keepdims=True, dtype=float))
