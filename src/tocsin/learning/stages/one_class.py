"""The isolation forest, fitted by scikit-learn."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count
from tocsin.learning.scorers.trees import Trees
from tocsin.learning.tree_import import from_sklearn, join


@dataclass(frozen=True)
class IsolationForest:
    """Gives minus the mean path length, so outliers score higher. Needs input without NaN."""

    trees: Count = 100

    def __call__(self, examples: Examples) -> Trees:
        from sklearn import ensemble

        forest = ensemble.IsolationForest(n_estimators=self.trees, random_state=examples.seed).fit(
            examples.matrix
        )
        trees = []
        for tree in (estimator.tree_ for estimator in forest.estimators_):
            rows = tree.n_node_samples
            harmonic = np.log(np.maximum(rows - 1, 1)) + np.euler_gamma
            uncut = np.where(rows > 2, 2 * harmonic - 2 * (rows - 1) / rows, rows - 1)
            cuts = tree.compute_node_depths() - 1 + uncut
            trees.append(from_sklearn(tree, -cuts[:, None] / len(forest)))
        return join(trees)
