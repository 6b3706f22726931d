"""How well verdicts match labels. A rate that has no rows to rest on is None."""

import math
from collections.abc import Collection
from typing import Any

import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.attack_types import category_of
from tocsin.features.labels import ATTACK, BENIGN, check_benign
from tocsin.learning.classifier import Classifier
from tocsin.records.tally import Tally
from tocsin.stored import Array, Flags

Evaluation = dict[str, Any]


def true_types(
    classifier: Classifier,
    table: pl.DataFrame,
    label: str | None,
    tally: Tally,
    benign: tuple[str, ...] = (),
) -> pl.Series:
    """For each row `benign`, its type of attack, or null. It takes at least one label."""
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
    is_attack = (rows["type"] != BENIGN).to_numpy()
    per_class = _per_class(rows, classifier.trained_on)
    unseen = [entry for entry in per_class.values() if entry["unseen"]]
    unseen_rows = sum(entry["rows"] for entry in unseen)
    return {
        "method": classifier.method,
        "rows": rows.height,
        "unlabelled_rows": types.null_count(),
        **rates(is_attack, rows["flagged"].to_numpy()),
        "promised_fpr": classifier.promised_fpr,
        "roc_auc": roc_auc(is_attack, rows["score"].to_numpy()),
        "unseen_rows": unseen_rows,
        "unseen_recall": _ratio(sum(entry["flagged"] for entry in unseen), unseen_rows),
        "per_class": per_class,
        "category_confusion": _category_confusion(rows, per_class),
    }


def rates(is_attack: Flags, flagged: Flags) -> Evaluation:
    tp, fp = int((flagged & is_attack).sum()), int((flagged & ~is_attack).sum())
    fn, tn = int((~flagged & is_attack).sum()), int((~flagged & ~is_attack).sum())
    return {
        "accuracy": _ratio(tp + tn, len(flagged)),
        # What always giving the commoner answer would score.
        "majority_accuracy": _ratio(max(tp + fn, tn + fp), len(flagged)),
        "precision": _ratio(tp, tp + fp),
        "recall": _ratio(tp, tp + fn),
        "fpr": _ratio(fp, fp + tn),
        "fnr": _ratio(fn, tp + fn),
        "tnr": _ratio(tn, fp + tn),
        "f1": _ratio(2 * tp, 2 * tp + fp + fn),
        "mcc": _ratio(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
        "confusion": {"tp": tp, "fp": fp, "fn": fn, "tn": tn},
    }


def roc_auc(is_attack: Flags, scores: Array) -> float | None:
    """The chance that an attack outscores a benign row. A tie counts half."""
    attacks = int(is_attack.sum())
    ranks = pl.Series(scores).rank("average").to_numpy()
    wins = float(ranks[is_attack].sum()) - attacks * (attacks + 1) / 2
    return _ratio(wins, attacks * (len(scores) - attacks))


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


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
    """None where either set of labels does not name its attacks."""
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
