import csv
import hashlib
import lzma
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import tocsin
from tests.lab.test_lab import lab
from tests.learning.flows import flows
from tests.learning.tables import connections
from tests.learning.test_traffic import few_flows
from tocsin.features import columns
from tocsin.lab import external_estimators

MINE = """
from sklearn.tree import DecisionTreeClassifier


class Mine(DecisionTreeClassifier):
    pass
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    connections().write_csv("rows.csv")
    return tmp_path


def test_an_external_estimator_is_compared_on_two_data_sets_and_splits(folder, monkeypatch):
    Path("my_model.py").write_text(MINE, encoding="utf-8")
    flows(rows=1000).write_csv("other_rows.csv")
    words = [
        "compare",
        "rows.csv",
        "other_rows.csv",
        "--each",
        "--split",
        "dedup",
        "--split",
        "k-fold:2",
    ]
    for method in ("50% & $mine=my_model:Mine(max_depth=3)", "cart", "logistic", "naive-bayes"):
        words += "--method", method
    words += (
        "--seeds",
        "1",
        "--work",
        "work",
        "-o",
        "t.tex",
        "--figure",
        "f.pdf",
        "--figure",
        "f.svg",
    )
    monkeypatch.setattr(sys, "argv", ["/bin/tocsin", "lab", *words])
    assert lab(*words).exit_code == 0
    latex = Path("t.tex").read_text(encoding="utf-8")
    assert latex.count(r"& 50\% \& \$mine & \begin") == 4 and r"other\_rows & k-fold:2" in latex
    assert latex.count(r"\begin{table}") == 2 and "% Command: tocsin lab compare rows.csv" in latex
    digest = hashlib.sha256(Path("rows.csv").read_bytes()).hexdigest()
    assert digest in latex and Path("f.pdf").read_bytes().startswith(b"%PDF")
    drawn = "".join(ElementTree.parse("f.svg").getroot().itertext())
    assert digest in drawn and "ROC: other_rows, k-fold:2" in drawn and "50% & $mine" in drawn
    assert len(list(Path("work").iterdir())) == 3 * 2 * 3  # Outside code may change.


def test_csv_has_a_row_for_each_method_with_its_intervals(folder):
    methods = ("--method", "sklearn.dummy:DummyClassifier(strategy='uniform')", "--method", "cart")
    printed = lab("compare", "rows.csv", *methods, "--format", "csv", "--work", "work").stdout
    guessing, tree = csv.DictReader(printed.splitlines())
    assert (guessing["method"], tree["method"]) == methods[1::2]
    assert (
        0.9 < float(tree["recall_low"]) < float(tree["recall"]) <= float(tree["recall_high"]) == 1
    )
    assert float(tree["roc_auc_p"]) < 0.001 and "Seeds: 0, 1, 2" in tree["provenance"]
    assert float(guessing["fpr"]) == 0 and float(guessing["own_fpr"]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(LogisticRegression()),
        LinearSVC(),
        MultinomialNB(),
        Ridge(),
        IsolationForest(),
        GaussianMixture(),
    ],
    ids=lambda it: type(it).__name__,
)
def test_any_kind_of_estimator_is_scored_the_right_way_round_and_left_unfitted(estimator):
    table = connections().with_columns(pl.when(pl.int_range(pl.len()) % 9 > 0).then("count"))
    found = tocsin.compare(table, {"it": estimator}, seeds=1).to_frame().row(0, named=True)
    assert found["roc_auc"] > 0.9
    assert (
        found["own_recall"] is None
        if isinstance(estimator, GaussianMixture)
        else found["own_recall"] > 0.5
    )
    assert not hasattr(estimator, "n_features_in_")


def test_an_entry_point_adds_a_method(monkeypatch):
    point = EntryPoint("ridge", "sklearn.linear_model:RidgeClassifier", "tocsin.methods")
    monkeypatch.setattr(
        external_estimators, "entry_points", lambda group: [point] * (group == point.group)
    )
    assert "ridge" in lab("methods").stdout
    assert tocsin.compare(connections(), "ridge(alpha=2)", seeds=1).to_frame()["recall"][0] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--method", "absent:Class"), "No module named 'absent'"),
        (("--method", "sklearn.svm:SVC(depth=1)"), "unexpected keyword argument 'depth'"),
        (("--method", "sklearn.svm:SVC(C=-1)"), "'C' parameter"),
        (("--method", "sklearn.cluster:KMeans"), "clusterer"),
        (("--method", "fractions:Fraction"), "no estimator"),
        (("--method", "a=cart", "--method", "a=svm"), 'Two methods are called "a"'),
        (("--figure", "figure.gif"), ".pdf or .svg"),
        (("--figure", "pie=figure.pdf"), "Try curves"),
        (("-o", "rows.csv"), "also an input"),
        (("--test", "rows.csv", "--split", "time"), "leave out --split"),
    ],
)
def test_bad_usage_is_one_clear_error_and_writes_nothing(folder, arguments, message):
    with pytest.raises(tocsin.TocsinError, match=message):
        lab("compare", "rows.csv", "--work", "work", *arguments)
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["rows.csv"]


def test_importance_finds_the_column_that_decides(tmp_path):
    noise = np.random.default_rng(0).normal(size=(1000, 3))
    table = pl.DataFrame(noise, ["a", "b", "c"]).with_columns(label=pl.col("b") > 0.5)
    found = tocsin.compare(table, {"ours": "cart", "svc": LinearSVC()}, seeds=1, importance=True)
    for entry in found.to_dict().values():
        assert entry["importance"] == pytest.approx({"a": 0, "b": 0.5, "c": 0}, abs=0.08)
    found.write_figure(tmp_path / "importance.svg", "importance")
    assert b"Feature importance for svc" in (tmp_path / "importance.svg").read_bytes()


@pytest.mark.parametrize("split", ["time", "group:src_ip", "dedup"])
def test_traffic_is_split_by_its_flows_times_and_hosts(split):
    (run,) = tocsin.compare(few_flows(), "cart", split=split, seeds=1).to_dict()["cart"]["runs"]
    assert {"start", "src_ip", "dst_ip"} <= run["left_out"].keys() and run["rows"] > 20


def test_another_data_set_is_tested_on_the_columns_that_both_have():
    names = {"src_bytes": "Total Length of Fwd Packets", "count": " Total Backward Packets"}
    other = {"src_bytes": "TotLen Fwd Pkts", "count": "Tot Bwd Pkts", "label": "Stage"}
    later = connections(1).drop("error_rate").rename(other)
    (found,) = (
        tocsin.compare(connections().rename(names), "cart", test=later, seeds=1).to_dict().values()
    )
    assert found["mean"]["recall"] > 0.95 and found["mean"]["fpr"] < 0.02
    assert 'share 3 of 4 features. Left out "error_rate"' in found["account"]
    with pytest.raises(tocsin.TocsinError, match="none of the columns"):
        tocsin.compare(connections(), "cart", test=later.drop("service"))


@pytest.mark.parametrize(
    "spellings",
    [
        ("Init_Win_bytes_forward", "FWD Init Win Bytes", "Init Fwd Win Byts"),
        ("min_seg_size_forward", "Fwd Seg Size Min", "fwd_seg_size_min"),
        ("Fwd Avg Bytes/Bulk", "Fwd Bytes/Bulk Avg", "Fwd Byts/b Avg"),
        ("Max Packet Length", "Packet Length Max", "Pkt Len Max"),
    ],
)
def test_cicflowmeters_spellings_match(spellings):
    for name in spellings:
        table = pl.DataFrame({name: [1], "Bwd Packet Length Max": [1], "Fwd Packets/s": [1]})
        assert {columns.find(table, other) for other in spellings} == {name}


def test_the_order_of_words_still_matters_in_other_names():
    assert columns.find(pl.DataFrame({"dst_to_src_bytes": [1]}), "src_to_dst_bytes") is None


def test_a_model_of_cic_ids2017_reads_another_versions_flows(real_data):
    model = tocsin.train(real_data / "tables" / "cic-ids2017", method="small-tree")
    (flows,) = (real_data / "formats" / "cicflowmeter").glob("dapt2020*")
    assert tocsin.evaluate(model, flows)["rows"] == 3404
    with pytest.raises(tocsin.TocsinError, match="lacks 1 of the model's 52 features"):
        model.score(pl.read_csv(lzma.decompress(flows.read_bytes())).drop("Idle Max"))
