"""Black-box evasion: searches that see only the model's verdicts."""

from dataclasses import replace

import numpy as np

from tocsin.features.labels import ATTACK, BENIGN
from tocsin.lab.robustness.target import BlackBox
from tocsin.learning.hardening.perturbation import LEVERS, random_efforts
from tocsin.learning.scorers.distances import squared_distances
from tocsin.learning.stages.boosting import Boosting
from tocsin.learning.stages.scaling import standardise
from tocsin.stored import Doubles

_CANDIDATES = 8  # Rated by a surrogate, for each query to the model itself.
_QUERIES, _ROUNDS = 5000, 2  # Verdicts that a surrogate asks for in a round.
_SURROGATE = Boosting(100)


def at_random(box: BlackBox) -> Doubles:
    return random_efforts(box.random, len(box.rows), box.tries)


def mimicry(box: BlackBox) -> Doubles:
    """Mimicry: take the size and duration of the benign rows nearest in all other features."""
    benign = box.own.matrix[~box.own.is_attack]
    scaling = standardise(box.own)
    fixed = ~np.isin(scaling.sources, [*box.perturber.growing, *box.perturber.derived])
    distances = squared_distances(*(scaling.apply(rows)[:, fixed] for rows in (box.rows, benign)))
    nearest = distances.argsort(axis=1)[:, : box.tries]
    rows = box.rows.repeat(nearest.shape[1], axis=0)
    return box.perturber.efforts_towards(rows, benign[nearest.ravel()]).reshape(
        *nearest.shape, LEVERS
    )


def surrogate(box: BlackBox) -> Doubles:
    """Transfer from a surrogate, trained on the verdicts and refined where it sees an evasion."""
    asked, rows = box.own.matrix, box.own_attacks(_QUERIES)
    efforts = random_efforts(box.random, len(rows), 1)
    for _ in range(_ROUNDS):
        asked = np.vstack([asked, box.perturber.changed(rows, efforts[:, 0])])
        verdicts = box.flags(asked).astype(np.int64)
        copy = _SURROGATE(
            replace(box.own, matrix=asked, classes=verdicts, categories=(BENIGN, ATTACK))
        )
        candidates = random_efforts(box.random, len(rows), _CANDIDATES)
        efforts = replace(box, rows=rows).lowest(copy.apply, candidates, 1)
    return box.lowest(copy.apply, _candidates(box), box.tries)


def shared_base(box: BlackBox) -> Doubles:
    """Transfer from a model with the same method and half of the same training data."""
    return box.lowest(box.base.score, _candidates(box), box.tries)


def _candidates(box: BlackBox) -> Doubles:
    return random_efforts(box.random, len(box.rows), _CANDIDATES * box.tries)
