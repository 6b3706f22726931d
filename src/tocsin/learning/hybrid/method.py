"""Fits the hybrid and the one-class baseline. docs/hybrid.md explains both."""

from dataclasses import dataclass, field, replace
from math import ceil
from operator import call

import numpy as np

from tocsin.features.labels import ATTACK, BENIGN
from tocsin.learning.calibration import Calibration
from tocsin.learning.examples import Examples
from tocsin.learning.hybrid.outlier_fences import fences
from tocsin.learning.hybrid.synthetic_rows import jittered_benign, synthetic_anomalies
from tocsin.learning.parameters import Count, Share
from tocsin.learning.recipe import fit_stages
from tocsin.learning.scorers.base import UNKNOWN, Direct, Scorer
from tocsin.learning.scorers.fusion import Fusion, Surprise
from tocsin.learning.scorers.linear import Dense
from tocsin.learning.scorers.trees import Trees
from tocsin.learning.stages.boosting import Boosting
from tocsin.learning.stages.neighbours import KnnDistance
from tocsin.learning.stages.scaling import standardise
from tocsin.learning.threads import boosting_threads
from tocsin.learning.tree_import import join
from tocsin.parallel import in_parallel
from tocsin.stored import Doubles

_DRIFT_WEIGHT = 0.3
_ANOMALIES = (2000, 20_000)  # Minimum and maximum.
_MAX_JITTERED = 50_000
_AMPLE_SHARE = 1 / 8  # Of the benign rows. An attack type with as many gets no extra weight.
_MAX_TYPE_WEIGHT = 30
_PLAIN_ROUNDS = 0.75  # As a share of the others.
_CATEGORY_ROUNDS = 50
_CATEGORY_ROWS = 3000  # Of each attack type, and of anomalies.


@dataclass(frozen=True)
class Hybrid:
    boosting: Boosting = field(default_factory=Boosting)
    # The weight of all synthetic rows of a kind, where the benign rows together weigh 1.
    anomaly_weight: Share = 0.1
    drift_weight: Share = _DRIFT_WEIGHT
    plain_share: Share = 0.2  # Of the score, from trees that see real rows only.

    summary = "Boosted trees for known attacks, with a one-class side for new ones."
    one_class = False

    def fit(self, examples: Examples) -> Scorer:
        # Small fits run side by side, each on one thread, so that none waits for another.
        is_small = boosting_threads(examples.threads, examples.matrix.size) == 1
        rows = replace(examples, threads=1) if is_small else examples
        fewer = replace(self.boosting, rounds=ceil(_PLAIN_ROUNDS * self.boosting.rounds))
        fits = (
            lambda: _open_set_trees(rows, self.boosting, self.anomaly_weight, self.drift_weight),
            lambda: fewer(rows.as_binary(), _type_weights(rows)),
            lambda: _category_trees(rows),
        )
        open_set, plain, namer = in_parallel(call, fits, examples.threads if is_small else 1)
        trees = _scaled(open_set, 1 - self.plain_share).plus(_scaled(plain, self.plain_share))
        return Fusion(trees, namer, tuple(dict.fromkeys((UNKNOWN, *examples.categories[1:]))))


@dataclass(frozen=True)
class OneClassBaseline:
    boosting: Boosting = field(default_factory=Boosting)
    landmarks: Count = 2048  # Rows that it measures distances to.

    summary = "The hybrid's one-class side, with the distance to usual rows. It needs no labels."
    one_class = True

    def fit(self, examples: Examples) -> Scorer:
        benign = examples.rows(~examples.is_attack)
        held_out = benign.part(0.2)
        rest = benign.rows(~held_out)
        sides = (
            _open_set_trees(rest, self.boosting, 1, _DRIFT_WEIGHT),
            fit_stages((_scale_by_range, KnnDistance(1)), rest.sample(self.landmarks)),
        )
        scores = (side.apply(benign.matrix[held_out])[:, 0] for side in sides)
        return Direct(Surprise(sides, tuple(map(Calibration.fit, scores))), (UNKNOWN,))


def _open_set_trees(
    examples: Examples, boosting: Boosting, anomaly_weight: float, drift_weight: float
) -> Trees:
    """Trees that separate benign rows from both known attacks and synthetic anomalies."""
    benign = examples.rows(~examples.is_attack)
    rows = len(benign.matrix)
    anomalies = synthetic_anomalies(benign, int(np.clip(rows, *_ANOMALIES)))
    near = jittered_benign(examples, min(rows, _MAX_JITTERED))
    together = replace(
        examples,
        matrix=np.vstack([examples.matrix, anomalies, near]),
        classes=np.concatenate(
            [examples.is_attack, np.repeat([1, 0], [len(anomalies), len(near)])]
        ),
        categories=(BENIGN, ATTACK),
    )
    weights = (
        _type_weights(examples),
        np.full(len(anomalies), anomaly_weight * rows / len(anomalies)),
        np.full(len(near), drift_weight * rows / len(near)),
    )
    trees = boosting(together, np.concatenate(weights))
    return trees.plus(join(outer)) if (outer := fences(benign)) else trees


def _scaled(trees: Trees, factor: float) -> Trees:
    return replace(trees, value=trees.value * factor)


def _type_weights(examples: Examples) -> Doubles:
    """Upweight rare attack types, so that a flood's many rows do not drown them."""
    counts = np.bincount(examples.classes)
    ample = min(counts[1:].max(initial=0), _AMPLE_SHARE * counts[0])
    weights = np.sqrt(ample / np.maximum(counts, 1)).clip(1, _MAX_TYPE_WEIGHT)
    return np.asarray(weights[examples.classes])


def _category_trees(examples: Examples) -> Trees:
    """Multi-class trees over the known categories, with synthetic anomalies as `unknown`."""
    anomalies = synthetic_anomalies(examples.rows(~examples.is_attack), _CATEGORY_ROWS)
    attacks = examples.rows(examples.is_attack).capped(_CATEGORY_ROWS)
    together = replace(
        attacks,
        matrix=np.vstack([anomalies, attacks.matrix]),
        classes=np.append(np.zeros(len(anomalies), np.int64), attacks.classes),
    ).merged((UNKNOWN, *examples.categories[1:]))
    settings = {"objective": "multiclass", "num_class": len(together.categories)}
    return Boosting(_CATEGORY_ROUNDS, settings)(together)


def _scale_by_range(examples: Examples) -> Dense:
    """Scale by range, since a rare flag scaled by its deviation would dominate distances."""
    standard = standardise(examples)
    widths = np.ptp(standard.apply(examples.matrix)[:, : len(standard.scale)], axis=0)
    return replace(standard, scale=standard.scale * np.where(widths > 0, widths, 1))
