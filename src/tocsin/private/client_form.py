"""Splits a model into the server's weights and the client's form."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from tocsin.errors import TocsinError
from tocsin.features.encoding import Encoding, Feature
from tocsin.learning.classifier import Classifier
from tocsin.learning.model import Model
from tocsin.learning.scorers.base import Chain, Columns, Direct, Step
from tocsin.learning.scorers.linear import Dense, Layer
from tocsin.private.ckks import LARGEST_RESULT, MAX_DEPTH
from tocsin.stored import Stored, pack, require


@dataclass(frozen=True)
class Form(Stored, kind="private-form"):
    """The client's part of a model: preprocessing before encryption, and verdicts after it."""

    encoding: Encoding
    scaling: Chain
    limit: float  # On the size of a scaled value, so that no result can overflow.
    depth: int
    conclusion: Classifier  # Its features are the outputs of the server's last layer.

    def __post_init__(self) -> None:
        require(0 < self.limit <= LARGEST_RESULT, "the limit on values is out of range")
        require(0 < self.depth <= MAX_DEPTH, "the depth is out of range")
        row = np.zeros((1, len(self.encoding.features)), np.float32)
        require(self.scaling.apply(row).ndim == 2, "scaling gives no rows")

    @property
    def fingerprint(self) -> str:
        packed = pack(self, lambda array: hashlib.sha256(array.tobytes()).hexdigest())
        return hashlib.sha256(json.dumps(packed).encode()).hexdigest()


def split_model(model: Model) -> tuple[Form, tuple[Layer, ...]]:
    """The form, and the server's layers. Between two layers, the server squares."""
    classifier, scorer = model.classifier, model.classifier.scorer
    if model.flows and model.flows.rarity:
        raise TocsinError("Private scoring takes tables. Train the model with --as-table.")
    steps = _flatten(scorer.step) if isinstance(scorer, Direct) else []
    kept = 2 if len(steps) > 1 and _is_layer(steps[-2], "square") else 1
    scaling, layers = steps[:-kept], tuple(s for s in steps[-kept:] if isinstance(s, Layer))
    ends_well = steps and _is_layer(steps[-1], "identity", "softmax")
    if not (ends_well and all(map(_only_scales, scaling))):
        raise TocsinError(
            f'A "{classifier.method}" model cannot run on encrypted rows, which allow only sums '
            "and a few products. Train with --method square-network, logistic or softmax."
        )
    outputs = len(layers[-1].bias)
    activation = Layer(np.eye(outputs), np.zeros(outputs), layers[-1].activation)
    conclusion = Classifier(
        classifier.method,
        Encoding(tuple(Feature(f"output_{number}") for number in range(outputs))),
        Direct(activation, scorer.categories),
        classifier.calibration,
        classifier.max_fpr,
        trained_on={},
        left_out={},
    )
    limit, depth = _limit(layers), 2 * len(layers) - 1
    return Form(classifier.encoding, Chain(tuple(scaling)), limit, depth, conclusion), layers


def _flatten(step: Step) -> list[Step]:
    if isinstance(step, Chain):
        return [inner for link in step.steps for inner in _flatten(link)]
    return [step]


def _is_layer(step: Step, *activations: str) -> bool:
    return isinstance(step, Layer) and step.activation in activations


def _only_scales(step: Step) -> bool:
    return isinstance(step, Dense | Columns) or _is_layer(step, "identity", "clip")


def _limit(layers: tuple[Layer, ...]) -> float:
    """The largest power of two that inputs can reach while every result stays in range."""
    limits = 2.0 ** np.arange(np.log2(LARGEST_RESULT) + 1)
    bounds = np.outer(limits, np.ones(len(layers[0].weights)))
    for layer in layers:
        activation = "square" if layer.activation == "square" else "identity"
        bounds = Layer(np.abs(layer.weights), np.abs(layer.bias), activation).apply(bounds)
    safe = limits[bounds.max(axis=1) <= LARGEST_RESULT]
    if not len(safe):
        raise TocsinError("The model's weights are too large for encrypted arithmetic.")
    return float(safe.max())
