"""Nearest neighbours. They need scaled input."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count, Switch
from tocsin.learning.scorers.neighbours import NeighbourDistance, NeighbourIndex, NeighbourVotes
from tocsin.stored import Integers


@dataclass(frozen=True)
class Neighbours:
    neighbours: Count = 5
    partial: Switch = True  # Whether to search by partial distances: the same result, sooner.
    is_multiclass = True

    def __call__(self, examples: Examples) -> NeighbourVotes:
        index, classes = self.indexed(examples)
        return NeighbourVotes(index, classes, len(examples.categories))

    def indexed(self, examples: Examples) -> tuple[NeighbourIndex, Integers]:
        from scipy.spatial import KDTree

        # A flood repeats one row thousands of times, and a search needs only `neighbours` copies.
        hashes = pl.from_numpy(examples.matrix).hash_rows().to_frame("row")
        copy = pl.int_range(pl.len()).shuffle(examples.seed).over("row")
        examples = examples.rows(hashes.select(copy < self.neighbours).to_series().to_numpy())
        # The order of a k-d tree's leaves puts like rows in the same block.
        examples = examples.rows(KDTree(examples.matrix, leafsize=32, balanced_tree=False).indices)
        rows = examples.matrix.astype(np.float32)
        return NeighbourIndex(rows, min(self.neighbours, len(rows)), self.partial), examples.classes


@dataclass(frozen=True)
class KnnDistance:
    """The one-class stage: the mean distance to the nearest rows."""

    neighbours: Count = 5

    def __call__(self, examples: Examples) -> NeighbourDistance:
        return NeighbourDistance(Neighbours(self.neighbours).indexed(examples)[0])
