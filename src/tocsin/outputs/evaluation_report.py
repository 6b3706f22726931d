"""How one method, or several, did on labelled rows: figures, curves and confusion matrices."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.features.labels import BENIGN
from tocsin.learning.classifier import Classifier
from tocsin.learning.intervals import Bootstrap, Estimate
from tocsin.learning.metrics import Evaluation, evaluation, outcomes_of
from tocsin.outputs.evaluation_plots import curve_plots, loss_plots
from tocsin.outputs.provenance import Provenance
from tocsin.outputs.study_report import ReportCell, ReportPlot, ReportTable, write_page
from tocsin.stored import Array, Flags

FIGURES = {
    "accuracy": "Accuracy",
    "fpr": "FPR",
    "recall": "Recall",
    "unseen_recall": "Unseen recall",
    "own_accuracy": "Own accuracy",
    "own_fpr": "Own FPR",
    "own_recall": "Own recall",
    "precision": "Precision",
    "f1": "F1",
    "macro_f1": "Macro-F1",
    "category_macro_f1": "Category macro-F1",
    "mcc": "MCC",
    "roc_auc": "ROC AUC",
    "pr_auc": "PR-AUC",
    "recall_at_fpr_0.001": "Recall at 0.1%",
    "recall_at_fpr_0.01": "Recall at 1%",
    "unseen_recall_at_fpr_0.001": "Unseen at 0.1%",
    "unseen_recall_at_fpr_0.01": "Unseen at 1%",
}
_GROUPS = {
    "At the calibrated threshold": ("accuracy", "fpr", "recall", "unseen_recall"),
    "By the method's own rule": ("own_accuracy", "own_fpr", "own_recall"),
    "F1 and MCC, at the calibrated threshold": ("f1", "macro_f1", "category_macro_f1", "mcc"),
    "Over every threshold": ("roc_auc", "pr_auc"),
    "At fixed false-positive rates": tuple(name for name in FIGURES if "_at_" in name),
}
_CURVE_POINTS = 150
_MAX_TYPES, _MAX_CATEGORIES = 64, 12


class MethodResult(NamedTuple):
    """One method on one test."""

    runs: Sequence[Evaluation]  # With curves. One for each seed and fold.
    estimates: Mapping[str, Estimate]

    def cell(self, figure: str) -> str:
        found = self.estimates.get(figure)
        return f"{found.mean:.4f} [{found.low:.4f}, {found.high:.4f}]" if found else "-"


Results = Mapping[str, MethodResult]


def write_evaluation_report(
    path: Path, classifier: Classifier, scored: pl.DataFrame, types: pl.Series, made: Provenance
) -> None:
    name, run = classifier.method, with_curves(classifier, scored, types)
    bootstrap = Bootstrap({name: [[outcomes_of(classifier, scored, types)]]})
    results = {name: MethodResult([run], bootstrap.estimates(name))}
    note = f"On {run['rows']:,} labelled rows, with 95% intervals."
    parts = (*figure_tables(results, note), *details(results), made.table())
    write_page(path, f"Evaluation of {name}", parts)


def with_curves(classifier: Classifier, scored: pl.DataFrame, types: pl.Series) -> Evaluation:
    is_attack = (types.drop_nulls() != BENIGN).to_numpy()
    scores = scored["score"].filter(types.is_not_null()).to_numpy()
    losses = None if classifier.losses is None else classifier.losses.T.tolist()
    return {
        **evaluation(classifier, scored, types),
        "curves": _curves(is_attack, scores),
        "losses": losses and dict(zip(("training", "validation"), losses, strict=True)),
    }


def figure_tables(results: Results, note: str = "") -> Iterator[ReportTable]:
    first = next(iter(results.values()))
    note += (
        f" One answer for all rows gets an accuracy of "
        f"{first.estimates['majority_accuracy'].mean:.4f}. "
        f"The promised false-positive rate (FPR) is {first.runs[0]['promised_fpr']:.4f}."
    )
    for heading, figures in _GROUPS.items():
        if shown := [it for it in figures if any(it in its.estimates for its in results.values())]:
            rows = [[method, *map(its.cell, shown)] for method, its in results.items()]
            yield ReportTable(
                heading, ["Method", *map(FIGURES.__getitem__, shown)], rows, note.strip()
            )
            note = ""


def details(results: Results) -> Iterator[ReportTable | ReportPlot]:
    """The curves, recall by type and confusion matrix of each method's first run."""
    firsts = {method: measured.runs[0] for method, measured in results.items()}
    yield from curve_plots(firsts)
    yield from loss_plots(firsts)
    yield _recall_table(firsts)
    for method, run in firsts.items():
        yield _confusion_table(method, run["category_confusion"])


def _curves(is_attack: Flags, scores: Array) -> dict[str, list[float]] | None:
    """Rates at thresholds that are spread evenly by recall and by the log of false alarms."""
    if is_attack.all() or not is_attack.any():
        return None
    place = np.unique(-scores, return_inverse=True)[1]
    found, false = (np.bincount(place, rows).cumsum() for rows in (is_attack, ~is_attack))
    by_recall = np.searchsorted(found, np.linspace(0, found[-1], _CURVE_POINTS))
    by_alarms = np.searchsorted(false, np.geomspace(1, false[-1], _CURVE_POINTS))
    # The threshold before each is the other corner of a step.
    points = np.unique(np.hstack([by_recall, by_alarms, by_alarms - 1]).clip(0, len(found) - 1))
    return {
        "fpr": (false[points] / false[-1]).tolist(),
        "recall": (found[points] / found[-1]).tolist(),
        "precision": (found[points] / (found + false)[points]).tolist(),
    }


def _recall_table(firsts: Mapping[str, Evaluation]) -> ReportTable:
    types = next(iter(firsts.values()))["per_class"]
    rows: list[list[str | ReportCell]] = []
    for name, entry in list(types.items())[:_MAX_TYPES]:
        recalls = (run["per_class"][name]["recall"] for run in firsts.values())
        unseen = all(run["per_class"][name]["unseen"] for run in firsts.values())
        shown = f"{name} (unseen)" if unseen else name
        rows.append([shown, f"{entry['rows']:,}", *(ReportCell(f"{r:.1%}", r) for r in recalls)])
    note = "For benign rows, the share that was passed."
    if len(types) > _MAX_TYPES:
        note += f" {len(types) - _MAX_TYPES:,} rarer types are not shown."
    return ReportTable("Recall by type", ["Type", "Rows", *firsts], rows, note)


def _confusion_table(method: str, confusion: Mapping[str, Mapping[str, int]]) -> ReportTable:
    def order(name: str) -> tuple[bool, int, str]:
        return name != BENIGN, -sum(confusion.get(name, {}).values()), name

    given = sorted({name for answers in confusion.values() for name in answers}, key=order)
    rows: list[list[str | ReportCell]] = []
    for true in sorted(confusion, key=order)[:_MAX_CATEGORIES]:
        counts = [confusion[true].get(name, 0) for name in given]
        rows.append([true, *(ReportCell(f"{count:,}", count / sum(counts)) for count in counts)])
    hidden = len(confusion) - len(rows)
    note = f"{hidden:,} rarer categories are not shown." if hidden else ""
    return ReportTable(f"Confusion of {method}", ["True, then given", *given], rows, note)
