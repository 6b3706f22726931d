"""Dimensionality reduction: PCA, kernel PCA, wavelets and distances to clusters."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count
from tocsin.learning.scorers.base import Chain
from tocsin.learning.scorers.distances import Distances, Kernel, squared_distances
from tocsin.learning.scorers.linear import Layer
from tocsin.learning.stages.svm import default_gamma
from tocsin.stored import Array

_LANDMARKS = 1000  # Rows that kernel PCA is fitted on.


@dataclass(frozen=True)
class Pca:
    components: Count

    def __call__(self, examples: Examples) -> Layer:
        mean = examples.matrix.mean(axis=0)
        centred = examples.matrix - mean
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, : self.components].copy()
        return Layer(axes, -mean @ axes)


@dataclass(frozen=True)
class KernelPca:
    components: Count

    def __call__(self, examples: Examples) -> Kernel:
        landmarks = examples.sample(_LANDMARKS).matrix
        gamma = default_gamma(landmarks) / 4
        kernel = np.exp(-gamma * squared_distances(landmarks, landmarks))
        means = kernel.mean(axis=0)
        variances, axes = np.linalg.eigh(kernel - means - means[:, None] + means.mean())
        variances, axes = variances[::-1][: self.components], axes[:, ::-1][:, : self.components]
        weights = np.where(variances > 1e-9, axes, 0) / np.sqrt(np.maximum(variances, 1e-9))
        weights -= weights.mean(axis=0)  # Centres a new row's kernel values too.
        return Kernel(landmarks, np.array([gamma]), np.ones(1), weights, -means @ weights)


def wavelets(examples: Examples) -> Layer:
    """A row's Haar coefficients at every scale, of which the half with most variance is kept."""
    width = examples.matrix.shape[1]
    approximation: Array = np.eye(width, 1 << (width - 1).bit_length())
    details = []
    while approximation.shape[1] > 1:
        even, odd = approximation[:, ::2] / np.sqrt(2), approximation[:, 1::2] / np.sqrt(2)
        details.append(even - odd)
        approximation = even + odd
    basis = np.hstack([approximation, *reversed(details)])
    strongest = np.argsort(-(examples.matrix @ basis).var(axis=0), kind="stable")[: -(-width // 2)]
    return Layer(basis[:, strongest], np.zeros(len(strongest)))


@dataclass(frozen=True)
class DistanceSums:
    """For each centre of k-means, the sum of a row's distances to all the others."""

    clusters: Count

    def __call__(self, examples: Examples) -> Chain:
        from sklearn.cluster import KMeans

        count = min(self.clusters, len(np.unique(examples.matrix, axis=0)))
        centres = KMeans(count, random_state=examples.seed).fit(examples.matrix).cluster_centers_
        return Chain((Distances(centres), Layer(1 - np.eye(count), np.zeros(count))))
