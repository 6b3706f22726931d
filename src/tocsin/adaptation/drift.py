"""Unsupervised drift detection, by conformal credibility and the overlap of feature histograms.

A new mix of familiar traffic does not harm a model. Traffic unlike any that it has seen does, so
the alarm rests on such rows, and on windows whose histograms hardly overlap.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.adaptation.feature_space import distances, scaling
from tocsin.features.encoding import Feature
from tocsin.learning.calibration import Calibration
from tocsin.learning.classifier import Classifier
from tocsin.learning.scorers.reference import Reference
from tocsin.stored import Array, Doubles

MIN_ROWS = 400  # In a window, and in its reference.
# Levels of credibility, and the share of the rows that may lie under each: a few rows that are far
# from anything known, or many that are a little off. Without drift the share is the level.
_LEVELS, _MAX_STRANGE = np.array([0.01, 0.05]), np.array([0.05, 0.15])
_MIN_SIMILARITY = 0.5
WINDOW_ROWS, _MAX_WINDOWS = 10_000, 20
_SAMPLE_ROWS = 4096
_BINS = 10
_MIN_SHIFT, _MAX_SHIFTS = 0.15, 3


class FeatureShift(NamedTuple):
    """The values of a feature whose share of the rows grew most."""

    feature: str
    values: str
    before: float
    now: float


class _Similarity(NamedTuple):
    """Three measures of the similarity of two histograms."""

    overlap: float
    jaccard: float
    cosine: float


@dataclass(frozen=True)
class Drift:
    """How a window of rows differs from its reference."""

    severity: float  # Above 1 it is drift.
    level: float
    strange: float  # The share of rows whose credibility is at most `level`.
    credibility: float  # The mean p-value of the class that a row is most like.
    confidence: float | None  # 1 minus the other class's p-value. None with only one class.
    similarity: float  # The mean overlap of the features' histograms, from 0 to 1.
    jaccard: float  # Their mean weighted Jaccard similarity.
    cosine: float  # Their mean cosine similarity.
    moves: tuple[FeatureShift, ...]  # The greatest first.

    @property
    def drifting(self) -> bool:
        return self.severity > 1


def compare(reference: Reference, window: pl.DataFrame) -> Drift | None:
    """Measure a window's drift from the reference. None if either has too few rows."""
    if min(len(reference.rows), window.height) < MIN_ROWS:
        return None
    now = reference.encoding.matrix(window.sample(min(window.height, _SAMPLE_ROWS), seed=0))
    p_values = _p_values(reference, now)
    credibility = p_values.max(axis=0)
    strange = (credibility[:, None] <= _LEVELS).mean(axis=0)
    features = enumerate(reference.encoding.features)
    overlaps = [_overlap(it, reference.rows[:, at], now[:, at]) for at, it in features]
    similarity, jaccard, cosine = np.mean([it for it, _ in overlaps], axis=0).tolist()
    # The fewer rows there are, the further chance alone can push the share.
    chance = 2 * np.sqrt(_LEVELS * (2 / len(reference.rows) + 1 / len(now)))
    worst = (excess := strange / (_MAX_STRANGE + chance)).argmax()
    moves = (move for it, move in sorted(overlaps)[:_MAX_SHIFTS] if it.overlap < 1 - _MIN_SHIFT)
    return Drift(
        severity=max(float(excess[worst]), (1 - similarity) / (1 - _MIN_SIMILARITY)),
        level=float(_LEVELS[worst]),
        strange=float(strange[worst]),
        credibility=float(credibility.mean()),
        confidence=float(1 - p_values.min(axis=0).mean()) if len(p_values) > 1 else None,
        similarity=similarity,
        jaccard=jaccard,
        cosine=cosine,
        moves=tuple(moves),
    )


def worst_window(reference: Reference, rows: pl.DataFrame) -> tuple[range, Drift] | None:
    """The window with most drift among rows in time order, since a day's mean would hide it."""
    count = int(np.clip(rows.height // WINDOW_ROWS, 1, _MAX_WINDOWS))
    stretches = starmap(range, pairwise(np.linspace(0, rows.height, count + 1).astype(int)))
    compared = ((it, compare(reference, rows.slice(it.start, len(it)))) for it in stretches)
    found = [(stretch, drift) for stretch, drift in compared if drift]
    return max(found, key=lambda it: it[1].severity, default=None)


def alarms(
    classifier: Classifier, rows: pl.DataFrame, first: int, window: int
) -> Iterator[tuple[int, Drift]]:
    """Each drifting window from row `first` on, with its end. It then joins the reference."""
    familiar = Reference.of(rows.head(first), classifier)
    for start in range(first, rows.height, window):
        drift = compare(familiar, rows.slice(start, window))
        if drift and drift.drifting:
            end = min(start + window, rows.height)
            yield end, drift
            familiar = Reference.of(rows.head(end), classifier)


def _p_values(reference: Reference, now: Array) -> Doubles:
    """Conformal p-values, by class and row, of the distance to the nearest reference row.

    Half of each class's reference rows serve as neighbours, and the other half calibrate.
    """
    scale = scaling(reference.encoding, reference.rows).apply
    before, now = scale(reference.rows), scale(now)
    classes = [before[reference.flagged], before[~reference.flagged]]
    if 2 * min(map(len, classes)) < MIN_ROWS:
        classes = [before]
    calibrations = [Calibration.fit(distances(rows[1::2], rows[::2])) for rows in classes]
    both = zip(classes, calibrations, strict=True)
    return np.array([known.p_values(distances(now, rows[::2])) for rows, known in both])


def _overlap(feature: Feature, before: Array, now: Array) -> tuple[_Similarity, FeatureShift]:
    together = np.sort(np.append(before, now))  # NaN comes last, and so has the last bin.
    known = together[~np.isnan(together)]
    steps = 1 if feature.levels is not None else len(known) // _BINS + 1
    # A common value has a bin to itself, since the next one starts right after it.
    edges = np.unique(known[::steps])
    edges = np.unique([*edges, *np.nextafter(edges, np.float32(np.inf)), np.nan])
    bins = [np.searchsorted(edges, values, "right") for values in (before, now)]
    was, are = (np.bincount(it, minlength=len(edges) + 1) / len(it) for it in bins)
    grown = np.where(are > 0, are - was, -1).argmax()
    values = _in_words(feature, now[bins[1] == grown])
    move = FeatureShift(feature.name, values, float(was[grown]), float(are[grown]))
    shared, cosine = np.minimum(was, are).sum(), was @ are / np.sqrt((was @ was) * (are @ are))
    return _Similarity(shared, shared / np.maximum(was, are).sum(), float(cosine)), move


def _in_words(feature: Feature, values: Array) -> str:
    if np.isnan(values).all():
        return "missing"
    if feature.levels is not None:
        return (*feature.levels, "something new")[int(values[0])]
    ends = (f"{it:.0f}" if abs(it) >= 100 else f"{it:.3g}" for it in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(ends))
