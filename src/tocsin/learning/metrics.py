"""Evaluation metrics. A rate whose denominator is empty is None."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.attack_types import category_of
from tocsin.features.labels import ATTACK, BENIGN, check_benign
from tocsin.learning.classifier import Classifier
from tocsin.learning.outcomes import Outcomes, rates_of
from tocsin.learning.scorers.base import UNKNOWN
from tocsin.records.tally import Tally
from tocsin.stored import Flags

Evaluation = dict[str, Any]


def true_types(
    classifier: Classifier,
    table: pl.DataFrame,
    label: str | None,
    tally: Tally,
    benign: tuple[str, ...] = (),
) -> pl.Series:
    """Each row's true type: `benign`, an attack type, or null. Fails if no row has a label."""
    labelling = classifier.labelling_of(table, label, benign)
    if labelling is None:
        raise TocsinError(
            "The table has no label column. Name it with --label, or use `tocsin score`."
        )
    check_benign(table, labelling, benign)
    types = labelling.types(table)
    if types.null_count() == len(types):
        raise TocsinError(f'No row has a label in "{labelling.column}".')
    tally.skip("unlabelled_row", types.null_count())
    if not (types == BENIGN).any():
        found = columns.listed(sorted(types.drop_nulls().unique()))
        tally.warn(f"Every label was read as an attack: {found}. --benign names one that is not.")
    return types


def evaluation(classifier: Classifier, scored: pl.DataFrame, types: pl.Series) -> Evaluation:
    """Compare `Classifier.score`'s rows with their true types. Unlabelled rows are left out."""
    rows = scored.with_columns(type=types, flagged=pl.col("verdict") == ATTACK).drop_nulls("type")
    outcomes, per_class = (
        outcomes_of(classifier, scored, types),
        _per_class(rows, classifier.trained_on),
    )
    return {
        "method": classifier.method,
        "rows": rows.height,
        "unlabelled_rows": types.null_count(),
        **{name: it for name, it in outcomes.figures().items() if not name.startswith("own_")},
        **rates(outcomes.is_attack, outcomes.flagged),
        "promised_fpr": classifier.promised_fpr,
        "unseen_rows": int(outcomes.is_unseen.sum()),
        "per_class": per_class,
        "category_confusion": _category_confusion(rows, per_class),
    }


def outcomes_of(classifier: Classifier, scored: pl.DataFrame, types: pl.Series) -> Outcomes:
    scored, types = scored.filter(types.is_not_null()), types.drop_nulls()
    found, categories = types.unique().to_list(), None
    true = {name: category_of(name) for name in found}
    if {*classifier.scorer.categories} - {ATTACK, UNKNOWN} and ATTACK not in found:
        both = pl.concat([types.replace_strict(true), scored["category"]])
        codes = both.cast(pl.Enum(both.unique().sort())).to_physical()
        categories = codes.cast(pl.Int64).to_numpy().reshape(2, -1)
    unseen = [name for name in found if _is_unseen(name, classifier.trained_on)]
    return Outcomes(
        is_attack=(types != BENIGN).to_numpy(),
        is_unseen=types.is_in(unseen).to_numpy(),
        scores=scored["score"].to_numpy(),
        flagged=(scored["verdict"] == ATTACK).to_numpy(),
        own_flagged=None,
        categories=categories,
        units=np.arange(len(types)),
    )


def rates(is_attack: Flags, flagged: Flags) -> Evaluation:
    tn, fp, fn, tp = np.bincount(2 * is_attack + flagged, minlength=4).tolist()
    return {**rates_of(tp, fp, fn, tn), "confusion": {"tp": tp, "fp": fp, "fn": fn, "tn": tn}}


def _per_class(rows: pl.DataFrame, trained_on: Collection[str]) -> dict[str, Evaluation]:
    counts = rows.group_by("type").agg(pl.len(), pl.col("flagged").sum())
    counts = counts.sort(pl.col("type") == BENIGN, "len", "type", descending=[True, True, False])
    return {
        name: {
            "category": category_of(name),
            "rows": count,
            "flagged": flagged,
            "recall": (count - flagged if name == BENIGN else flagged) / count,
            "unseen": _is_unseen(name, trained_on),
        }
        for name, count, flagged in counts.rows()
    }


def _is_unseen(name: str, trained_on: Collection[str]) -> bool | None:
    """Whether training lacked this attack type. None if either set of labels names no types."""
    if name in trained_on or category_of(name) in trained_on:
        return None if name == ATTACK else False
    if set(trained_on) == {BENIGN}:
        return True
    return None if name == ATTACK or ATTACK in trained_on else True


def _category_confusion(
    rows: pl.DataFrame, per_class: dict[str, Evaluation]
) -> dict[str, dict[str, int]]:
    """Rows by true category, then by the category given."""
    categories = {name: entry["category"] for name, entry in per_class.items()}
    counts = rows.group_by(pl.col("type").replace_strict(categories), "category").len()
    confusion: dict[str, dict[str, int]] = {}
    for true, given, count in sorted(counts.rows()):
        confusion.setdefault(true, {})[given] = count
    return confusion
