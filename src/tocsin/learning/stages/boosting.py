"""Gradient-boosted trees, fitted by LightGBM."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count, Leaves, Positive
from tocsin.learning.scorers.trees import Trees
from tocsin.learning.threads import boosting_threads
from tocsin.learning.tree_import import from_lightgbm
from tocsin.stored import Array, Doubles


@dataclass(frozen=True)
class Boosting:
    """Fits log-odds: one column for two classes, else one for each class.

    It takes an encoded table as it is. Categories are split on their rank, so that an unseen one
    is treated like the rarest.
    """

    rounds: Count = 200
    settings: Mapping[str, Any] = field(default_factory=dict)  # In LightGBM's own names.
    leaves: Leaves = 31
    learning_rate: Positive = 0.1
    min_leaf_rows: Count = 20

    def __call__(self, examples: Examples, weights: Doubles | None = None) -> Trees:
        import lightgbm

        classes = len(examples.categories)
        settings = {
            **({"objective": "binary"} if classes == 2 else _multiclass(classes)),
            "min_data_in_leaf": min(self.min_leaf_rows, len(examples.matrix) // 20 + 1),
            "num_leaves": self.leaves,
            "learning_rate": self.learning_rate,
            "lambda_l2": 1.0,
            "feature_fraction": 0.5,
            **reproducible_settings(examples.seed, examples.threads, examples.matrix.size),
            **self.settings,
        }
        labels: Array = examples.classes
        if settings["objective"] == "binary":
            settings |= _hardening(examples)
            labels = np.abs(labels - examples.label_smoothing)
        rows = lightgbm.Dataset(examples.matrix, labels, weight=weights)
        return from_lightgbm(lightgbm.train(settings, rows, self.rounds))


def reproducible_settings(seed: int, threads: int, cells: int) -> dict[str, Any]:
    """LightGBM's settings for a quiet, deterministic fit on a matrix of so many cells."""
    return {
        "seed": seed,
        "num_threads": boosting_threads(threads, cells),
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


def _multiclass(classes: int) -> dict[str, Any]:
    return {"objective": "multiclass", "num_class": classes}


def _hardening(examples: Examples) -> dict[str, Any]:
    settings: dict[str, Any] = {"objective": "cross_entropy"} if examples.label_smoothing else {}
    if examples.monotone_features:
        monotone_features = [
            int(feature.name in examples.monotone_features) for feature in examples.features
        ]
        settings["monotone_constraints"] = monotone_features
    return settings
