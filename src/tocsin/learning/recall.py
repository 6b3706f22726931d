"""Recall at the calibrated threshold, on attacks that training held out."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.labels import BENIGN
from tocsin.learning.classifier import Classifier
from tocsin.stored import Flags

_HELD_OUT_SHARE = 0.1
_MIN_TYPE_ROWS = 50  # A rarer type needs all its rows for learning.
_MAX_ROWS = 500  # Held out of one type.
_LOW_RECALL = 0.5


def hold_out_attacks(types: pl.Series, seed: int) -> Flags:
    """A mask that holds out a tenth of each attack type that has enough rows."""
    place = pl.int_range(pl.len()).shuffle(seed)
    marked = (place < (_HELD_OUT_SHARE * pl.len()).clip(upper_bound=_MAX_ROWS)) & (
        pl.len() >= _MIN_TYPE_ROWS
    )
    held_out = types.to_frame("type").select(marked.over("type")).to_series()
    return (held_out & (types != BENIGN)).to_numpy()


def with_recall(
    classifier: Classifier, table: pl.DataFrame, types: pl.Series, held_out: Flags, threads: int
) -> Classifier:
    """Record recall on the `held_out` attacks or, if there are none, on the training attacks."""
    is_attack = (types != BENIGN).to_numpy()
    held_out = held_out & is_attack
    tested = held_out if held_out.any() else is_attack
    if not tested.any():
        return replace(classifier, recall=None, held_out_attacks=0)
    flagged = classifier.score(table.filter(tested), threads)["verdict"] != BENIGN
    rows = types.to_frame("type").with_columns(rows=pl.len().over("type")).filter(tested)
    weights = rows.select(pl.col("rows") / pl.len().over("type")).to_series().to_numpy()
    recall = float(np.average(flagged.to_numpy(), weights=weights))
    return replace(classifier, recall=recall, held_out_attacks=int(held_out.sum()))


def check_recall(classifier: Classifier, one_class: bool) -> None:
    """Refuse a model that does no better than chance, and warn of one that misses most attacks.

    A `one_class` model is meant for other attacks than the labelled ones, so it is never refused.
    """
    if classifier.recall is None or classifier.recall >= _LOW_RECALL:
        return
    finding = (
        f"At a false-positive rate of {classifier.promised_fpr:.2g}, {classifier.method} flags "
        f"{classifier.recall:.1%} of the labelled attacks"
    )
    advice = "Check the labels and columns, try another --method, or raise --max-fpr."
    if classifier.recall <= classifier.promised_fpr and not one_class:
        raise TocsinError(f"{finding}: no more than chance, so no model was made. {advice}")
    logging.getLogger(__name__).warning(
        f"Warning: the model misses most attacks. {finding}. {advice}"
    )
