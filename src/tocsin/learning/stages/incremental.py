"""Incremental SVMs: the reserved set (Yi, Wu and Xu, 2011).

`half_partition` is the candidate support vector method (Chitrakar and Huang, 2014).
"""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count, Switch
from tocsin.learning.scorers.distances import Kernel, squared_distances
from tocsin.learning.stages.svm import Svm, as_kernel, default_gamma
from tocsin.stored import Array, Flags

_RING = 0.3  # The share of a class that lies in its outer ring.


@dataclass(frozen=True)
class IncrementalSvm:
    """Refits on the old support vectors, a reserve, and the new rows that violate the margin.

    The reserve is each class's outer ring, whose rows are the likeliest to become support vectors.
    """

    half_partition: Switch  # Keeps only the half of the ring that faces the other class.
    batch_rows: Count = 2000

    def __call__(self, examples: Examples) -> Kernel:
        matrix, signs = examples.matrix, np.where(examples.is_attack, 1, -1)
        gamma = default_gamma(matrix)
        # The first batch must have both classes.
        first = examples.part(self.batch_rows / len(matrix))
        later = np.random.default_rng(examples.seed).permutation(np.flatnonzero(~first))
        batches = np.array_split(later, len(later) // self.batch_rows + 1)
        kept = np.flatnonzero(first)
        model = Svm().solved(matrix[kept], signs[kept], gamma)
        for batch in batches:
            machine = as_kernel(model)
            violators = batch[signs[batch] * machine.apply(matrix[batch])[:, 0] < 1]
            if len(violators):
                known = np.union1d(kept, batch)
                reserve = known[self._reserved(matrix[known], signs[known], machine)]
                kept = np.unique(np.concatenate([kept[model.support_], violators, reserve]))
                model = Svm().solved(matrix[kept], signs[kept], gamma)
        return as_kernel(model)

    def _reserved(self, matrix: Array, signs: Array, machine: Kernel) -> Flags:
        reserved = np.zeros(len(matrix), bool)
        for sign in (-1, 1):
            rows = matrix[signs == sign]
            # In kernel space, a lower mean similarity means farther from the class's centre.
            similarity = np.exp(-machine.gammas[0] * squared_distances(rows, rows)).mean(axis=1)
            ring = similarity < np.quantile(similarity, _RING)
            if self.half_partition:
                margins = sign * machine.apply(rows)[:, 0]
                ring &= margins < margins.mean()
            reserved[signs == sign] = ring
        return reserved
