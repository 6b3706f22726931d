"""The registry of methods. Each module here has a `METHODS` dictionary, found automatically.

Listing or finding a method imports every module, so each imports its library only in `fit`.
"""

import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from typing import Any, cast

from tocsin.errors import TocsinError
from tocsin.learning.parameters import (
    Parameter,
    choice,
    parameters_of,
    parse_call,
    with_parameters,
)
from tocsin.learning.recipe import Method, Recipe

WITH_LABELS = "hybrid"
WITHOUT_LABELS = "baseline"
# Other names for a method with some of its hyperparameters set.
PRESETS = {
    "softmax": "logistic(learns='type')",
    "small-tree": "cart(depth=5, learns='attack')",
    "pca-small-tree": "pca-cart(depth=5, learns='attack')",
    "weighted-forest": "random-forest(balanced=True)",
    "cfs-14-forest": "cfs-forest(columns=14)",
    "partial-knn": "knn(partial=True)",
    "partial-knn-3": "knn(partial=True, neighbours=3)",
    "partial-knn-10": "knn(partial=True, neighbours=10)",
    "rnn": "lstm(cell='rnn')",
    "candidate-vector-svm": "reserved-set-svm(half_partition=True)",
    "particle-swarm-svm": "genetic-svm(search='particle-swarm')",
    "gravitational-svm": "genetic-svm(search='gravitational')",
}


@cache
def all_methods() -> dict[str, Method]:
    """Every method by name, with the presets last."""
    modules = (import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__))
    methods = {name: method for module in modules for name, method in module.METHODS.items()}
    for preset, call in PRESETS.items():
        name, values = parse_call(call)
        methods[preset] = _configured(name, methods[name], values)
    return methods


def method_named(call: str) -> Method:
    """Look up a method, perhaps with hyperparameters: `svm`, or `svm(cost=10)`."""
    (name, values), methods = parse_call(call), all_methods()
    if ":" in name:
        raise TocsinError(f'"{name}" is for `lab compare`: a model file holds no outside code.')
    if name not in methods:
        names = get_close_matches(name.lower(), methods) or sorted(methods)
        raise TocsinError(f'There is no method "{name}". Try one of: {", ".join(names)}.')
    return _configured(name, methods[name], values) if values else methods[name]


def hyperparameters(method: Method) -> dict[str, Parameter]:
    found = parameters_of(method)
    if isinstance(method, Recipe) and getattr(method.stages[-1], "is_multiclass", False):
        found["learns"] = Parameter(method.learns, choice("attack", "category", "type"))
    return found


def require_libraries(names: Iterable[str]) -> None:
    """Fail before a long study, not in the middle of it, if a method cannot be trained here."""
    for method in map(method_named, names):
        if isinstance(method, Recipe):
            method.require_libraries()


def _configured(name: str, method: Method, values: Mapping[str, Any]) -> Method:
    known = hyperparameters(method)
    values = {key: tuple(it) if isinstance(it, list) else it for key, it in values.items()}
    for key, value in values.items():
        if key not in known:
            raise TocsinError(f'{name} has no hyperparameter "{key}". It has {", ".join(known)}.')
        if not (allowed := known[key].allowed).holds(value):
            raise TocsinError(f"{key} of {name} is {allowed.words}, not {value!r:.40}.")
    if isinstance(method, Recipe):
        method = replace(method, learns=values.get("learns", method.learns))
    return cast("Method", with_parameters(method, values))
