"""A labelled stream: rows in time order, or rearranged to simulate concept drift."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from tocsin.adaptation.feature_space import scaling
from tocsin.adaptation.time_order import in_time_order
from tocsin.errors import TocsinError
from tocsin.features.encoding import Encoding
from tocsin.features.label_leakage import unfit_columns
from tocsin.features.labels import BENIGN, Labelling
from tocsin.stored import Array, Doubles, Flags, Integers

_CLUSTERS, _CLUSTERED_ROWS = 8, 5000
_SPANS = {"sudden": (0.5, 0.5), "gradual": (0.35, 0.75), "incremental": (0.35, 0.75)}
_RECURRENCES = (0.35, 0.5, 0.65, 0.8)  # Where the two concepts take turns.


@dataclass(frozen=True)
class LabelledStream:
    rows: pl.DataFrame  # Features only.
    types: pl.Series  # Null for a row that nobody can label.

    @classmethod
    def in_time_order(cls, table: pl.DataFrame, labelling: Labelling) -> "LabelledStream":
        table = in_time_order(table)
        rest, types = table.drop(labelling.columns), labelling.types(table)
        features = rest.drop(unfit_columns(rest, types))
        if not features.width:
            raise TocsinError("No column is left to learn from.")
        return cls(features, types)

    def __len__(self) -> int:
        return self.rows.height

    @cached_property
    def has_label(self) -> Flags:
        return self.types.is_not_null().to_numpy()

    @cached_property
    def is_attack(self) -> Flags:
        return (self.types != BENIGN).fill_null(False).to_numpy()

    def taken(self, places: Array) -> "LabelledStream":
        return LabelledStream(self.rows[places], self.types.gather(places))

    def shuffled(self, seed: int) -> "LabelledStream":
        return self.taken(np.random.default_rng(seed).permutation(len(self)))

    def arranged(self, drift: str, seed: int) -> "LabelledStream":
        """Resample the labelled rows to simulate sudden, gradual, incremental or recurring drift.

        Each class is cut into clusters, and each concept has half of them. So both what is benign
        and what attacks look like change, and no row is altered or relabelled.
        """
        labelled = self.taken(np.flatnonzero(self.has_label))
        random = np.random.default_rng(seed)
        is_attack = labelled.is_attack
        classes = random.permutation(is_attack)
        later = _second_concept_share(drift, np.linspace(0, 1, len(labelled), endpoint=False))
        encoding = Encoding.fit(labelled.rows)
        matrix, places = encoding.matrix(labelled.rows), np.zeros(len(labelled), np.int64)
        for kind in np.unique(is_attack):
            own, slots = np.flatnonzero(is_attack == kind), classes == kind
            sample = matrix[random.choice(own, _CLUSTERED_ROWS)]
            clusters = _clusters(scaling(encoding, sample).apply, sample, matrix[own], seed)
            places[slots] = own[_drawn(clusters, later[slots], drift == "incremental", random)]
        return labelled.taken(places)


def _second_concept_share(drift: str, progress: Doubles) -> Doubles:
    if drift == "recurring":
        return np.asarray(np.searchsorted(_RECURRENCES, progress, "right") % 2, np.float64)
    start, end = _SPANS[drift]
    return np.asarray(((progress - start) / max(end - start, 1e-9)).clip(0, 1))


def _clusters(scale: Callable[[Array], Array], sample: Array, rows: Array, seed: int) -> Integers:
    """Numbered by size, so that the even and the odd ones make concepts of like size."""
    from sklearn.cluster import KMeans

    count = min(_CLUSTERS, len(np.unique(scale(sample), axis=0)))
    found = KMeans(count, n_init=1, random_state=seed).fit(scale(sample)).predict(scale(rows))
    ranks = np.argsort(np.argsort(-np.bincount(found), kind="stable"))
    return np.asarray(ranks[found], np.int64)


def _drawn(
    clusters: Integers, later: Doubles, in_steps: bool, random: np.random.Generator
) -> Array:
    """Gradual drift mixes two concepts. Incremental drift replaces one cluster at a time."""
    pairs = clusters.max() // 2 + 1
    pair = random.choice(clusters, len(later)) // 2
    has_changed = later > ((pair + 0.5) / pairs if in_steps else random.random(len(later)))
    wanted = np.minimum(2 * pair + has_changed, clusters.max())
    places = np.zeros(len(later), np.int64)
    for cluster in np.unique(wanted):
        own = random.permutation(np.flatnonzero(clusters == cluster))
        places[wanted == cluster] = np.resize(own, (wanted == cluster).sum())
    return places
