"""Any scikit-learn estimator as a method to compare. It is never stored in a model file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from tocsin.errors import TocsinError
from tocsin.features.labels import ATTACK
from tocsin.learning.examples import Examples
from tocsin.learning.parameters import parse_call
from tocsin.learning.recipe import fit_stages
from tocsin.learning.scorers.base import UNKNOWN, Scorer, Step
from tocsin.learning.stages.scaling import standardise, unit_range
from tocsin.stored import Array, Doubles, Flags, Integers

ENTRY_POINTS = "tocsin.methods"
# In order of preference. Those of a one-class estimator are higher for usual rows.
_SCORES = ("decision_function", "predict_proba", "predict")
_ONE_CLASS_SCORES = ("score_samples", "decision_function")


def installed_estimators() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=ENTRY_POINTS)}


@dataclass(frozen=True)
class ExternalEstimator:
    """Fits an estimator on scaled, one-hot features, with the label 1 for an attack."""

    name: str
    estimator: Any
    summary = "An outside estimator."

    def __post_init__(self) -> None:
        from sklearn.base import clone

        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise TocsinError(f"{self.name} is no estimator: that is an object with `fit`.")
        with _estimator_errors(self.name):
            clone(self.estimator, safe=False)
            if self._kind == "clusterer":
                raise TypeError("a clusterer gives no score for attacks")
            if not any(hasattr(self.estimator, name) for name in self._scores):
                raise TypeError(f"it has none of {', '.join(self._scores)}")

    @classmethod
    def named(cls, call: str) -> "ExternalEstimator":
        """From `module:Class(a=1)`, or an entry point's name. A function or an object will do."""
        name, arguments = parse_call(call)
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)  # Last, so that no file here stands in for a library.
        with _estimator_errors(call):
            found = resolve_name(name) if ":" in name else installed_estimators()[name].load()
            is_ready = hasattr(found, "fit") and not isinstance(found, type)
            if is_ready and arguments:
                from sklearn.base import clone

                found = clone(found).set_params(**arguments)
            estimator = found if is_ready else found(**arguments)
        return cls(call, estimator)

    @property
    def one_class(self) -> bool:
        return self._kind in ("outlier_detector", "density_estimator")

    def fit(self, examples: Examples) -> Scorer:
        from sklearn.base import clone

        is_positive = self._tags is not None and self._tags.input_tags.positive_only
        scaling = fit_stages((standardise, unit_range) if is_positive else (standardise,), examples)
        with _estimator_errors(self.name):
            estimator = clone(self.estimator, safe=False)
            settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
            unset = [it for it in settings if it.endswith("random_state") and settings[it] is None]
            if unset:
                estimator.set_params(**dict.fromkeys(unset, examples.seed))
            labels = () if self.one_class else (examples.is_attack.astype(np.int64),)
            estimator.fit(scaling.apply(examples.matrix), *labels)
            response = next(name for name in self._scores if hasattr(estimator, name))
        return _Fitted(self.name, scaling, estimator, response, self.one_class)

    @property
    def _scores(self) -> tuple[str, ...]:
        return _ONE_CLASS_SCORES if self.one_class else _SCORES

    @property
    def _tags(self) -> Any:
        from sklearn.utils import get_tags

        return get_tags(self.estimator) if hasattr(self.estimator, "__sklearn_tags__") else None

    @property
    def _kind(self) -> str | None:
        if kind := self._tags and self._tags.estimator_type:
            return str(kind)
        return "density_estimator" if hasattr(self.estimator, "score_samples") else None


class _Fitted(Scorer):
    def __init__(self, name: str, scaling: Step, estimator: Any, response: str, one_class: bool):
        self._name, self._scaling, self._estimator = name, scaling, estimator
        self._response, self._one_class = response, one_class
        self.categories = (UNKNOWN if one_class else ATTACK,)

    def score(self, matrix: Array) -> Doubles:
        scores = self._call(self._response, matrix)
        if np.isnan(scores).any():
            raise TocsinError(f"{self._name} gave a score that is not a number.")
        return np.asarray(np.clip(-scores if self._one_class else scores, -1e300, 1e300))

    def categorise(self, matrix: Array) -> Integers:
        return np.zeros(len(matrix), np.int64)

    def own_verdicts(self, matrix: Array) -> Flags | None:
        from sklearn.base import is_outlier_detector

        if not hasattr(self._estimator, "predict"):
            return None
        if not self._one_class:
            return self._call("predict", matrix) > 0.5
        return self._call("predict", matrix) < 0 if is_outlier_detector(self._estimator) else None

    def _call(self, method: str, matrix: Array) -> Doubles:
        with _estimator_errors(self._name):
            answer = getattr(self._estimator, method)(self._scaling.apply(matrix))
            return np.asarray(answer, np.float64).reshape(len(matrix), -1)[:, -1]


@contextmanager
def _estimator_errors(name: str) -> Iterator[None]:
    """Turn any failure of third-party code into a TocsinError, with the original as its cause."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())
        raise TocsinError(f"Cannot use {name}: {type(error).__name__}: {cause:.300}") from error
