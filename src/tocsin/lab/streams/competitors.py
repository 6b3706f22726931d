"""The stream learners that the adaptation policy is compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tocsin.adaptation.feature_space import distances, scaling
from tocsin.features.encoding import Encoding
from tocsin.features.labels import ATTACK
from tocsin.lab.streams.replay import Learner
from tocsin.lab.streams.stream import LabelledStream
from tocsin.learning.classifier import Classifier
from tocsin.learning.examples import Examples
from tocsin.learning.scorers.distances import squared_distances
from tocsin.learning.scorers.trees import Trees
from tocsin.learning.stages.boosting import Boosting
from tocsin.stored import Array, Flags, Integers

_PERIOD_LABELS = 500
_CONCEPT_LABELS, _CONCEPT_ERROR, _MAX_CONCEPTS = 200, 0.02, 12
_MAX_PROTOTYPES, _PROTOTYPE_RATE = 500, 0.1
_FUZZY_CLUSTERS, _FUZZY_LABELS, _FUZZY_ROUNDS = 48, 1500, 8


@dataclass(frozen=True)
class EncodedStream:
    """A stream as numbers, encoded and scaled as its warm-up was. This work is not timed."""

    stream: LabelledStream
    warm_up: int
    founder: Classifier
    seed: int

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.fit(self.stream.rows.head(self.warm_up))

    @cached_property
    def points(self) -> Array:
        matrix = self.encoding.matrix(self.stream.rows)
        return scaling(self.encoding, matrix[: self.warm_up]).apply(matrix)

    def trees(self, places: Integers) -> Trees:
        rows, is_attack = self.points[places], self.stream.is_attack[places]
        examples = Examples.of_binary_labels(rows, is_attack, seed=self.seed)
        return Boosting(100, {"min_data_in_leaf": 5})(examples)


class _Competitor:
    def __init__(self, encoded: EncodedStream) -> None:
        self._encoded = encoded
        self._points, self._is_attack = encoded.points, encoded.stream.is_attack
        self._known = np.zeros(0, np.int64)


class Frozen(_Competitor):
    """The model that the policy starts from, never changed."""

    def learn(self, places: Integers) -> None:
        pass

    def flag(self, places: Integers) -> Flags:
        scored = self._encoded.founder.score(self._encoded.stream.rows[places])
        return (scored["verdict"] == ATTACK).to_numpy()


class Periodic(_Competitor):
    """Boosted trees, retrained on all labels at fixed intervals, without validation."""

    _fitted_on = 0

    def learn(self, places: Integers) -> None:
        self._known = np.append(self._known, places)
        if not self._fitted_on or len(self._known) >= self._fitted_on + _PERIOD_LABELS:
            self._trees, self._fitted_on = self._encoded.trees(self._known), len(self._known)

    def flag(self, places: Integers) -> Flags:
        return self._trees.apply(self._points[places])[:, 0] > 0


class ConceptPool(_Competitor):
    """A pool of models. The best on the latest labels is used, or a new one if none is good."""

    _pool: tuple[Trees, ...] = ()

    def learn(self, places: Integers) -> None:
        self._known = np.append(self._known, places)
        rows, truth = self._points[places], self._is_attack[places]
        errors = [np.mean((trees.apply(rows)[:, 0] > 0) != truth) for trees in self._pool]
        if min(errors, default=1) <= _CONCEPT_ERROR:
            best = self._pool[int(np.argmin(errors))]
        else:
            best = self._encoded.trees(self._known[-max(_CONCEPT_LABELS, len(places)) :])
        self._pool = (best, *(it for it in self._pool if it is not best))[:_MAX_CONCEPTS]

    def flag(self, places: Integers) -> Flags:
        return self._pool[0].apply(self._points[places])[:, 0] > 0


class Prototypes(_Competitor):
    """Nearest-prototype classification, with least-recently-used replacement.

    A prototype moves towards a row that it gets right, and a misclassified row becomes one.
    """

    def __init__(self, encoded: EncodedStream) -> None:
        super().__init__(encoded)
        self._centres = np.full((_MAX_PROTOTYPES, self._points.shape[1]), np.inf)
        self._classes = np.zeros(_MAX_PROTOTYPES, bool)
        self._used = np.full(_MAX_PROTOTYPES, -1)

    def learn(self, places: Integers) -> None:
        for place in places:
            row, truth = self._points[place], self._is_attack[place]
            slot = np.square(self._centres - row).sum(axis=1).argmin()
            if self._used[slot] >= 0 and self._classes[slot] == truth:
                self._centres[slot] += _PROTOTYPE_RATE * (row - self._centres[slot])
            else:
                slot = self._used.argmin()
                self._centres[slot], self._classes[slot] = row, truth
            self._used[slot] = place

    def flag(self, places: Integers) -> Flags:
        sides = (self._centres[(self._used >= 0) & (self._classes == it)] for it in (True, False))
        attack, benign = (distances(self._points[places], side) for side in sides)
        return attack < benign


class FuzzyClusters(_Competitor):
    """Fuzzy c-means over the latest labels. A row's memberships weigh each cluster's attacks."""

    def learn(self, places: Integers) -> None:
        self._known = np.append(self._known, places)[-_FUZZY_LABELS:]
        rows = self._points[self._known]
        random = np.random.default_rng(self._encoded.seed)
        self._centres = random.permutation(np.unique(rows, axis=0))[:_FUZZY_CLUSTERS]
        for _ in range(_FUZZY_ROUNDS):
            weights = self._weights(rows)
            weights /= weights.sum(axis=0)
            self._centres = weights.T @ rows
        self._leaning = weights.T @ self._is_attack[self._known] - 0.5

    def flag(self, places: Integers) -> Flags:
        return np.asarray(self._weights(self._points[places]) @ self._leaning > 0)

    def _weights(self, rows: Array) -> Array:
        """Memberships to the power of the fuzzifier, which is 2."""
        squares = squared_distances(rows, self._centres)
        closeness = 1 / np.maximum(squares, 1e-9)
        return np.asarray((closeness / closeness.sum(axis=1, keepdims=True)) ** 2)


class River(_Competitor):
    """One of River's learners, with its default settings."""

    def __init__(self, encoded: EncodedStream, model: Any) -> None:
        super().__init__(encoded)
        self._model = model

    def learn(self, places: Integers) -> None:
        for row, truth in zip(self._points[places].tolist(), self._is_attack[places], strict=True):
            self._model.learn_one(dict(enumerate(row)), bool(truth))

    def flag(self, places: Integers) -> Flags:
        rows = self._points[places].tolist()
        return np.array([bool(self._model.predict_one(dict(enumerate(row)))) for row in rows])


def _adaptive_forest(encoded: EncodedStream) -> River:
    from river.forest import ARFClassifier

    return River(encoded, ARFClassifier(seed=encoded.seed))


def _hoeffding_tree(encoded: EncodedStream) -> River:
    from river.tree import HoeffdingTreeClassifier

    return River(encoded, HoeffdingTreeClassifier())


def _online_linear(encoded: EncodedStream) -> River:
    from river.linear_model import LogisticRegression

    return River(encoded, LogisticRegression())


FROM_RIVER: dict[str, Callable[[EncodedStream], Learner]] = {
    "adaptive-forest": _adaptive_forest,
    "hoeffding-tree": _hoeffding_tree,
    "online-linear": _online_linear,
}
COMPETITORS: dict[str, Callable[[EncodedStream], Learner]] = {
    "frozen": Frozen,
    "periodic": Periodic,
    "concept-pool": ConceptPool,
    "prototypes": Prototypes,
    "fuzzy-clusters": FuzzyClusters,
    **FROM_RIVER,
}
