"""Classifiers on whole captures from networks that they have never seen."""

from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks.learned_tiers import cases
from benchmarks.learned_tiers.cases import FAMILIES, SETTINGS, Corpus
from tocsin.api.models import evaluate, train
from tocsin.lab import datasets
from tocsin.learning.model import Model
from tocsin.outputs.study_report import ReportTable

_METHODS = ("hybrid", "boosted-trees")
_NOTE = "Each cell is recall / false-positive rate / ROC AUC, for flows. 0.01 was promised."


def across_captures(corpus: Corpus) -> ReportTable:
    designs = [(method, False) for method in _METHODS]
    designs += [("hybrid", True)] if find_spec("torch") else []
    rows = []
    for family, names in FAMILIES.items():
        models = [cases.trained_on(cases.others(corpus, family), *design) for design in designs]
        rows += [list(_row(corpus, name, models)) for name in names]
    header = ["Capture", "Benign", "Attacks", *(model.classifier.method for model in models)]
    return ReportTable("Trained on the other networks' labelled flows", header, rows, _NOTE)


def from_kdd(corpus: Corpus) -> ReportTable:
    table = datasets.find(corpus.folder / "tables")["KDDTrain+"]
    models = [train(table, method=method, for_traffic=True) for method in _METHODS]
    rows = [list(_row(corpus, name, models)) for names in FAMILIES.values() for name in names]
    header = ["Capture", "Benign", "Attacks", *_METHODS]
    return ReportTable("Trained on 28 columns of KDDTrain+", header, rows, _NOTE)


def _row(corpus: Corpus, name: str, models: list[Model]) -> Iterator[str]:
    home = list(map(str, SETTINGS.home))
    results = [evaluate(model, corpus.path(name), home=home) for model in models]
    counts = results[0]["confusion"]
    yield from (name, f"{counts['fp'] + counts['tn']:,}", f"{counts['tp'] + counts['fn']:,}")
    for result in results:
        figures = (result[figure] for figure in ("recall", "fpr", "roc_auc"))
        yield " / ".join("-" if value is None else f"{value:.3f}" for value in figures)
