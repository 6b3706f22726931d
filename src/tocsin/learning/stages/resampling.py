"""Resampling of the training rows: SMOTE, k-medoids and outlier removal."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.recipe import Stage, fit_stages
from tocsin.learning.scorers.base import Step
from tocsin.learning.scorers.distances import squared_distances
from tocsin.learning.stages.one_class import IsolationForest
from tocsin.learning.stages.scaling import standardise
from tocsin.stored import Array, Integers

_RARE = 0.1  # SMOTE fills each class up to this share of the largest.
_SMOTE_NEIGHBOURS = 5
_MEDOIDS, _CLUSTERED_ROWS = 300, 3000  # Of each class.
_SUSPECT = 0.05  # The share of unlabelled rows that are taken for attacks.


@dataclass(frozen=True)
class Resampled:
    resample: Callable[[Examples], Examples]
    stages: tuple[Stage, ...]

    def __call__(self, examples: Examples) -> Step:
        return fit_stages(self.stages, self.resample(examples))


def smote(examples: Examples) -> Examples:
    """SMOTE: oversample rare classes by interpolating between a row and a neighbour.

    It takes an encoded table. A new row has the categories of the nearer of its two parents.
    """
    from sklearn.neighbors import NearestNeighbors

    random, dense = np.random.default_rng(examples.seed), standardise(examples)
    counts = np.bincount(examples.classes)
    wanted = np.maximum(int(_RARE * counts.max()) - counts, 0) * (counts > 1)
    matrices = [examples.matrix]
    for number in np.flatnonzero(wanted):
        real = examples.matrix[examples.classes == number]
        search = NearestNeighbors(n_neighbors=min(_SMOTE_NEIGHBOURS, len(real) - 1))
        neighbours = search.fit(dense.apply(real)).kneighbors(return_distance=False)
        first = random.integers(len(real), size=wanted[number])
        second = neighbours[first, random.integers(neighbours.shape[1], size=len(first))]
        way = random.random((len(first), 1), np.float32)
        between = real[first] * (1 - way) + real[second] * way
        nearer = np.where(way < 0.5, real[first], real[second])
        matrices.append(np.where((examples.levels > 0) | np.isnan(between), nearer, between))
    classes = np.append(examples.classes, np.arange(len(counts)).repeat(wanted))
    return replace(examples, matrix=np.vstack(matrices), classes=classes)


def medoids(examples: Examples) -> Examples:
    """Cluster each class, and put each row's medoid in its place. It takes an encoded table."""
    examples = examples.capped(_CLUSTERED_ROWS)
    matrix = standardise(examples).apply(examples.matrix)
    members = (np.flatnonzero(examples.classes == c) for c in np.unique(examples.classes))
    kept = [rows[_k_medoids(matrix[rows], examples.seed)] for rows in members]
    return examples.rows(np.concatenate(kept))


def without_suspects(examples: Examples) -> Examples:
    """Self-labelling (Catania, Bromberg and García Garino, 2012), by an isolation forest.

    Drops the most anomalous rows as likely attacks. Needs scaled input.
    """
    scores = IsolationForest()(examples).apply(examples.matrix)[:, 0]
    return examples.rows(scores <= np.quantile(scores, 1 - _SUSPECT))


def _k_medoids(matrix: Array, seed: int) -> Integers:
    """Each row's medoid. Each medoid moves to its cluster's most central row, until none does."""
    from sklearn.cluster import kmeans_plusplus

    distances = np.sqrt(squared_distances(matrix, matrix))
    centres = kmeans_plusplus(matrix, min(_MEDOIDS, len(matrix)), random_state=seed)[1]
    for _ in range(50):
        nearest = distances[centres].argmin(axis=0)
        clusters = (np.flatnonzero(nearest == number) for number in np.unique(nearest))
        moved = np.array([c[distances[np.ix_(c, c)].sum(axis=0).argmin()] for c in clusters])
        if np.array_equal(moved, centres):
            break
        centres = moved
    return np.asarray(centres[distances[centres].argmin(axis=0)])
