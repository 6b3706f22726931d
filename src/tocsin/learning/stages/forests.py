"""CART and its ensembles, grown by scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count, Limit, Switch
from tocsin.learning.scorers.base import neutral_prior
from tocsin.learning.scorers.trees import Trees
from tocsin.learning.tree_import import Tree, from_sklearn, join
from tocsin.stored import Array


def leaf_shares(counts: Array) -> Array:
    """Class probabilities with additive smoothing, so that a fuller leaf is more confident.

    Plain shares are nearly all 0 or 1, which leaves no threshold for a false-positive rate.
    """
    return np.asarray((counts + neutral_prior(counts.shape[1])) / (counts.sum(axis=1)[:, None] + 1))


@dataclass(frozen=True)
class Cart:
    depth: Limit = None
    min_leaf_rows: Count = 1
    is_multiclass = True

    def __call__(self, examples: Examples) -> Trees:
        from sklearn.tree import DecisionTreeClassifier

        model = DecisionTreeClassifier(
            max_depth=self.depth, min_samples_leaf=self.min_leaf_rows, random_state=examples.seed
        )
        # Where benign rows are few, a shallow tree would not trouble to set them apart.
        benign, attacks = np.bincount(examples.is_attack, minlength=2)
        weights = np.where(examples.is_attack, 1, max(attacks / benign, 1))
        model.fit(examples.matrix, examples.classes, weights)
        classes = examples.classes[:, None] == model.classes_
        counts = model.decision_path(examples.matrix).T @ classes.astype(np.float64)
        return join([from_sklearn(model.tree_, leaf_shares(counts))._replace(cover=counts.sum(1))])


@dataclass(frozen=True)
class Forest:
    balanced: Switch = False  # Whether each class weighs the same, however few its rows.
    trees: Count = 100
    depth: Limit = None
    min_leaf_rows: Count = 1
    is_multiclass = True

    def __call__(self, examples: Examples) -> Trees:
        from sklearn.ensemble import RandomForestClassifier

        model = RandomForestClassifier(
            self.trees,
            max_depth=self.depth,
            min_samples_leaf=self.min_leaf_rows,
            class_weight="balanced_subsample" if self.balanced else None,
            random_state=examples.seed,
            n_jobs=examples.threads,
        )
        return join([_voting(tree.tree_) for tree in model.fit(examples.matrix, examples.classes)])


@dataclass(frozen=True)
class AdaBoost:
    """The weighted vote of stumps, for two classes. Needs input without NaN."""

    rounds: Count = 100

    def __call__(self, examples: Examples) -> Trees:
        from sklearn.ensemble import AdaBoostClassifier

        model = AdaBoostClassifier(n_estimators=self.rounds, random_state=examples.seed)
        weights = np.ones(len(examples.classes))
        weights[0] += 1e-3  # The library fails if its first stump is right on exactly half.
        model.fit(examples.matrix.astype(np.float32, order="F"), examples.classes, weights)
        stumps = []
        for stump, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
            votes = np.where(stump.tree_.value.argmax(axis=2), weight, -weight)
            stumps.append(from_sklearn(stump.tree_, votes))
        return join(stumps)


def _voting(tree: Any) -> Tree:
    return from_sklearn(tree, leaf_shares(tree.value[:, 0] * tree.n_node_samples[:, None]))
