import hashlib

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_curve

import tocsin
from tests.learning.tables import connections
from tocsin.outputs.evaluation_report import with_curves, write_evaluation_report
from tocsin.outputs.provenance import Provenance
from tocsin.records.tally import Tally


@pytest.fixture(scope="module")
def classifier():
    return tocsin.train(connections(), method="naive-bayes").classifier


def test_the_curve_lies_on_the_true_one_and_keeps_its_area(classifier):
    random = np.random.default_rng(0)
    is_attack = random.random(5000) < 0.3
    scores = random.normal(is_attack).round(2)
    scored = pl.DataFrame({"score": scores, "verdict": "benign", "category": "benign"})
    result = with_curves(classifier, scored, pl.Series(np.where(is_attack, "satan", "benign")))
    fpr, recall = result["curves"]["fpr"], result["curves"]["recall"]
    true_points = np.transpose(roc_curve(is_attack, scores, drop_intermediate=False)[:2])
    assert set(zip(fpr, recall, strict=True)) <= set(map(tuple, true_points))
    assert np.trapezoid(recall, fpr) == pytest.approx(result["roc_auc"], abs=0.001)
    assert result["curves"]["precision"][-1] == is_attack.mean()


@pytest.mark.parametrize("attacks", [0, 50])
def test_a_report_has_curves_only_if_it_has_both_classes(classifier, attacks, tmp_path):
    rows = connections(1, normal=100, neptune=attacks)
    types = rows["label"].replace("normal", "benign").scatter(0, None)
    made = Provenance.of([], [], Tally())
    write_evaluation_report(
        tmp_path / "report.html", classifier, classifier.score(rows), types, made
    )
    page = (tmp_path / "report.html").read_text()
    assert f"On {99 + attacks} labelled rows" in page
    assert ("<img" in page) == bool(attacks)


def test_the_page_says_how_it_was_made(tmp_path):
    model, table, page = (tmp_path / name for name in ("model", "rows.csv", "page.html"))
    tocsin.train(connections(), method="cart", seed=7).save(model)
    connections(1).with_columns(pl.col("label").replace("satan", "outlier")).write_csv(table)
    tocsin.evaluate(model, table, report=page)
    hashes = (hashlib.sha256(path.read_bytes()).hexdigest() for path in (model, table))
    for fact in (*hashes, tocsin.__version__, "unlabelled_row: 100", ">7<", "PR-AUC", "size: A4"):
        assert fact in page.read_text(encoding="utf-8")


def test_the_page_replaces_no_input(tmp_path):
    table = tmp_path / "rows.csv"
    connections().write_csv(table)
    with pytest.raises(tocsin.TocsinError, match="is also an input"):
        tocsin.evaluate(tocsin.train(connections(), method="cart"), table, report=table)
