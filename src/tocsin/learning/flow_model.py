"""The parts of a model that let its classifier run on traffic."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.features.columns import key
from tocsin.features.flow_context import CONTEXT, SEQUENCES
from tocsin.features.flow_view import FeatureMeaning, FlowView
from tocsin.features.kdd_flows import KDD
from tocsin.features.summary import HOUR
from tocsin.learning.budget import TailCalibrator
from tocsin.learning.classifier import Classifier, in_chunks
from tocsin.stored import Floats, Stored, require

VIEWS = {"context": CONTEXT, "sequences": SEQUENCES, "kdd": KDD}
QUANTILES = 33


@dataclass(frozen=True)
class FlowModel(Stored, kind="flow-model"):
    view_name: str
    benign: Floats  # Quantiles of each feature among the benign rows, to explain verdicts by.
    rarity: TailCalibrator | None  # For the worst flow of a host-hour. None if trained on a table.
    raises_incidents: bool = True

    def __post_init__(self) -> None:
        require(self.view_name in VIEWS, "its features of flows are unknown")
        require(self.benign.ndim == 2 and len(self.benign) == QUANTILES, "bad quantiles")

    @property
    def view(self) -> FlowView:
        return VIEWS[self.view_name]


def meaning_of(feature: str, view: FlowView) -> FeatureMeaning | None:
    """None for a feature that the view does not give."""
    return next((it for name, it in view.meanings.items() if key(name) == key(feature)), None)


def benign_quantiles(classifier: Classifier, benign: pl.DataFrame) -> Floats:
    ordered = np.sort(classifier.encoding.matrix(benign), axis=0)  # NaN comes last.
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    ranks = np.outer(np.linspace(0, 1, QUANTILES), last).round().astype(np.int64)
    return np.take_along_axis(ordered, ranks, axis=0)


def score_flows(classifier: Classifier, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with their verdict, `is_attack`, and their negative log p-value as `score`."""
    matrix = classifier.encoding.matrix(rows)
    scores = in_chunks(classifier.scorer.score, matrix, pl.thread_pool_size())
    # Rounded, so that the size of a batch cannot show in it.
    surprise = classifier.calibration.surprise(scores).round(6)
    return rows.with_columns(score=surprise, is_attack=scores > classifier.threshold)


def worst_by_hour(classifier: Classifier, rows: pl.DataFrame) -> pl.DataFrame:
    """For each `host` and `hour`, its `flows`, and the `score` and `is_attack` of the worst."""
    return (
        score_flows(classifier, rows)
        .group_by(host="src_ip", hour=pl.col("minute") // HOUR)
        .agg(pl.max("score", "is_attack"), flows=pl.len())
    )
