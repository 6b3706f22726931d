"""Fitting the hybrid, and the baseline that needs no labels. docs/hybrid.md explains both."""

from dataclasses import replace

import numpy as np

from tocsin.features.labels import ATTACK, BENIGN
from tocsin.learning.calibration import Calibration
from tocsin.learning.examples import Examples
from tocsin.learning.hybrid.fences import fences
from tocsin.learning.hybrid.invention import anomalies, drifted
from tocsin.learning.recipe import fit_stages
from tocsin.learning.scorers.base import UNKNOWN, Direct, Scorer
from tocsin.learning.scorers.fusion import Fusion, Surprise
from tocsin.learning.scorers.linear import Dense
from tocsin.learning.scorers.trees import Trees
from tocsin.learning.stages.boosting import Boosting
from tocsin.learning.stages.neighbours import Neighbours
from tocsin.learning.stages.scaling import standardise
from tocsin.learning.tree_import import join
from tocsin.stored import Doubles

# The weight of all made-up rows of a kind, where the benign rows together weigh 1.
_ANOMALY_WEIGHT = 0.1
_DRIFTED_WEIGHT = 0.3
_ANOMALIES = (2000, 20_000)  # The fewest and the most.
_MOST_DRIFTED = 50_000
_AMPLE_SHARE = 1 / 8  # Of the benign rows. An attack type with as many gets no extra weight.
_MOST_TYPE_WEIGHT = 30
_PLAIN_SHARE = 0.2  # Of the score, from trees that see real rows only and so draw finer lines.
_PLAIN_TREES, _NAMING_ROUNDS = 150, 50
_NAMING_ROWS = 3000  # Of each attack type, and of anomalies.
_LANDMARKS = 2048  # Rows that the baseline measures distances to.


class Hybrid:
    summary = "Boosted trees for known attacks, with a one-class side for new ones."
    one_class = False

    def fit(self, examples: Examples) -> Scorer:
        plain = Boosting(_PLAIN_TREES)(examples.as_two_classes(), _type_weights(examples))
        wary = _scaled(_wary_trees(examples, _ANOMALY_WEIGHT), 1 - _PLAIN_SHARE)
        return Fusion(wary.plus(_scaled(plain, _PLAIN_SHARE)), *_namer(examples))


class Baseline:
    summary = "The hybrid's one-class side, with the distance to usual rows. It needs no labels."
    one_class = True

    def fit(self, examples: Examples) -> Scorer:
        benign = examples.rows(~examples.is_attack)
        held_out = benign.part(0.2)
        rest = benign.rows(~held_out)
        sides = (
            _wary_trees(rest, anomaly_weight=1),
            fit_stages((_scale_by_range, Neighbours(1).remoteness), rest.sample(_LANDMARKS)),
        )
        scores = (side.apply(benign.matrix[held_out])[:, 0] for side in sides)
        return Direct(Surprise(sides, tuple(map(Calibration.fit, scores))), (UNKNOWN,))


def _wary_trees(examples: Examples, anomaly_weight: float) -> Trees:
    """Trees that learn attacks and anomalies together, and so how to weigh the two."""
    benign = examples.rows(~examples.is_attack)
    rows = len(benign.matrix)
    odd = anomalies(benign, int(np.clip(rows, *_ANOMALIES)))
    near = drifted(examples, min(rows, _MOST_DRIFTED))
    together = replace(
        examples,
        matrix=np.vstack([examples.matrix, odd, near]),
        classes=np.concatenate([examples.is_attack, np.repeat([1, 0], [len(odd), len(near)])]),
        categories=(BENIGN, ATTACK),
    )
    weights = (
        _type_weights(examples),
        np.full(len(odd), anomaly_weight * rows / len(odd)),
        np.full(len(near), _DRIFTED_WEIGHT * rows / len(near)),
    )
    trees = Boosting()(together, np.concatenate(weights))
    return trees.plus(join(outer)) if (outer := fences(benign)) else trees


def _scaled(trees: Trees, factor: float) -> Trees:
    return replace(trees, value=trees.value * factor)


def _type_weights(examples: Examples) -> Doubles:
    """Rare types count for more, so that a flood's many rows do not drown them."""
    counts = np.bincount(examples.classes)
    ample = min(counts[1:].max(initial=0), _AMPLE_SHARE * counts[0])
    weights = np.sqrt(ample / np.maximum(counts, 1)).clip(1, _MOST_TYPE_WEIGHT)
    return np.asarray(weights[examples.classes])


def _namer(examples: Examples) -> tuple[Trees, tuple[str, ...]]:
    """Trees that tell the known categories from each other, and from what is merely unusual."""
    odd = anomalies(examples.rows(~examples.is_attack), _NAMING_ROWS)
    attacks = examples.rows(examples.is_attack).at_most(_NAMING_ROWS)
    together = replace(
        attacks,
        matrix=np.vstack([odd, attacks.matrix]),
        classes=np.append(np.zeros(len(odd), np.int64), attacks.classes),
    ).merged((UNKNOWN, *examples.categories[1:]))
    settings = {"objective": "multiclass", "num_class": len(together.categories)}
    return Boosting(_NAMING_ROUNDS, settings)(together), together.categories


def _scale_by_range(examples: Examples) -> Dense:
    """A rare flag would dominate distances if it were scaled by its standard deviation."""
    standard = standardise(examples)
    widths = np.ptp(standard.apply(examples.matrix)[:, : len(standard.scale)], axis=0)
    return replace(standard, scale=standard.scale * np.where(widths > 0, widths, 1))
