import gzip
import json
import re
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.learning.tables import connections
from tocsin.lab import datasets, experiment, reproduce
from tocsin.lab.published import CLAIMS, Claim
from tocsin.learning.methods import all_methods
from tocsin.outputs import charts

HOSTILE = "<script>alert(1)</script>$\\x$\x1b[2J"


def lab(*arguments):
    return CliRunner().invoke(app, ["lab", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    connections().write_csv("rows.csv")
    return tmp_path / "rows.csv"


def compared(*arguments):
    usual = "rows.csv", "--method", "cart", "--work", "work", "--format", "json"
    return json.loads(lab("compare", *usual, *arguments).stdout)


def test_every_method_is_listed():
    listed = {line.split()[0] for line in lab("methods").stdout.splitlines()}
    assert listed >= set(all_methods())


def test_a_methods_hyperparameters_are_listed():
    assert re.search(r"depth +5 ", lab("methods", "small-tree").stdout)


def test_compare_gives_what_train_and_evaluate_give(table):
    connections(1, normal=300, satan=30, novel=30).write_csv("test.csv")
    result = compared("--test", "test.csv", "--seeds", 2)["cart"]
    for seed, run in enumerate(result["runs"]):
        expected = tocsin.evaluate(tocsin.train(table, method="cart", seed=seed), "test.csv")
        assert {name: run[name] for name in expected} == expected
        assert min(run["train_seconds"], run["rows_per_second"], run["model_bytes"]) > 0
    assert result["mean"]["mcc"] == pytest.approx(np.mean([run["mcc"] for run in result["runs"]]))


def test_an_interrupted_comparison_resumes_and_other_data_starts_anew(table, monkeypatch):
    fit, fitted = experiment.fit_table, []

    def fit_twice_at_most(*arguments):
        fitted.append(arguments[2].seed)
        if len(fitted) == 3:
            raise InterruptedError
        return fit(*arguments)

    monkeypatch.setattr(experiment, "fit_table", fit_twice_at_most)
    with pytest.raises(InterruptedError):
        compared()
    assert len(compared()["cart"]["runs"]) == 3
    assert fitted == [0, 1, 2, 2]
    connections(5).write_csv(table)
    compared("--seeds", 1)
    compared("--seeds", 1, "--max-fpr", 0.02)
    assert fitted[4:] == [0, 0]


def test_the_report_is_one_file_in_which_labels_stay_text(table):
    connections().with_columns(pl.col("label").replace("satan", HOSTILE)).write_csv(table)
    compared("--method", "logistic", "--seeds", 2, "--max-fpr", 0.05, "--report", "report.html")
    page = (table.parent / "report.html").read_text()
    for part in (
        "Paired tests",
        "SHA-256",
        "Costs",
        "Learning curves",
        "Recall by type",
        "Confusion of logistic",
    ):
        assert part in page
    assert "&lt;script&gt;" in page and "<script" not in page and "\x1b" not in page
    images = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(images) == 3 and all(image.startswith("data:") for image in images)
    assert b">Precision<" in b64decode(images[2].split(",")[1])


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda rows: rows.drop("label"), (), "--label"),
        (lambda rows: rows.filter(label="normal"), (), "needs labelled attacks"),
        (lambda rows: rows, ("--method", "svn"), "Try one of: svm"),
        (lambda rows: rows, ("--report", "rows.csv"), "also an input"),
        (lambda rows: rows, ("--report", "no/report.html"), "Cannot write"),
    ],
)
def test_compare_says_what_is_wrong_before_any_trial(table, change, arguments, message):
    change(connections()).write_csv(table)
    with pytest.raises(tocsin.TocsinError, match=message):
        compared(*arguments)
    assert not list(table.parent.glob("work/*"))


def test_a_profile_finds_what_was_planted(table):
    rows = connections()
    twins = rows.filter(label="normal").head(10).with_columns(label=pl.lit("satan"))
    rows = pl.concat([rows, rows.filter(label="neptune").head(90), twins]).with_row_index("id")
    rows.with_columns((-pl.col("count")).alias(HOSTILE), zero=0).write_csv(table)
    text = " ".join(lab("profile", table, "--report", "profile.html").stdout.split())
    for planted in (
        "benign benign 1,000 71.43%",
        "repeat an earlier one 100 7.1%",
        "as an attack 20 1.4%",
        'one value only: "zero"',
        "id an identifier",
        r"\x1b[2J -1.000",
    ):
        assert planted in text
    assert float(re.search(r"error_rate (0\.\d{4})", text)[1]) > 0.97
    chart = re.search(r'base64,([^"]*)', (table.parent / "profile.html").read_text())[1]
    assert "<script>alert(1)" in "".join(ElementTree.fromstring(b64decode(chart)).itertext())


@pytest.mark.parametrize("columns", [["service"], ["count"], ["count", "service"]])
def test_a_profile_needs_no_labels(table, columns):
    connections().select(columns).write_parquet("rows.parquet")
    text = lab("profile", "rows.parquet", "--report", "profile.html").stdout
    assert "Duplicates" in text and "Class balance" not in text


def test_data_sets_are_found_under_their_published_names(tmp_path):
    (tmp_path / "nsl").mkdir()
    names = "nsl/KDDTrain+.arff nsl/kddtrain+.TXT.gz KDDTrain+_20Percent.txt corrected.gz other.csv"
    for name in names.split():
        (tmp_path / name).touch()
    found = {name: path.name for name, path in datasets.find(tmp_path).items()}
    assert found == {"KDDTrain+": "kddtrain+.TXT.gz", "corrected": "corrected.gz"}


def test_a_folder_without_data_sets_is_refused(tmp_path):
    with pytest.raises(tocsin.TocsinError, match="where to get them"):
        lab("reproduce", tmp_path, "--work", tmp_path)


def test_reproduce_sets_ours_beside_the_published_and_the_official(tmp_path, monkeypatch):
    claims = [c for c in CLAIMS if c.method in ("svm", "partial-knn", "pca-cart")]
    monkeypatch.setattr(reproduce, "CLAIMS", claims)
    (tmp_path / "KDDTrain+.txt.gz").write_bytes(gzip.compress(connections().write_csv().encode()))
    # Half of the test set's attacks are benign rows under another name.
    test = connections(1, normal=200, neptune=100).sort("label", descending=True)
    test.with_columns(label=pl.Series(["normal"] * 100 + ["neptune"] * 200)).write_csv(
        tmp_path / "KDDTest+.txt"
    )
    arguments = "reproduce", tmp_path, "--work", tmp_path / "work"
    result = json.loads(lab(*arguments, "--format", "json").stdout)
    assert [claim["method"] for claim in result["claims"]] == ["svm", "partial-knn"]
    for claim in result["claims"]:
        assert claim["outcome"] == "beaten"
        assert claim["ours"]["KDDTest+"]["recall"] == 0.5
    assert result["search"]["same"] == result["search"]["queries"] == 260
    again = lab(*arguments)
    assert re.search(r"svm +beaten +accuracy +0\.8700 +1\.0000 +0\.6667", again.stdout)
    assert "Found no Train_data.csv" in again.stderr and "reused" in again.stderr


@pytest.mark.parametrize(
    ("recall", "fpr", "outcome"),
    [(0.95, 0.01, "beaten"), (0.895, 0.01, "matched"), (0.99, 0.025, "matched"),
     (0.88, 0.0, "missed"), (0.99, 0.04, "missed"), (None, 0.0, "missed")],
)  # fmt: skip
def test_a_claim_is_judged_by_our_worst_figure(recall, fpr, outcome):
    claim = Claim("data", "method", {"recall": 0.9, "fpr": 0.02})
    assert claim.outcome({"recall": recall, "fpr": fpr}) == outcome


def test_ten_times_the_false_alarms_is_no_match():
    claim = Claim("data", "method", {"fpr": 0.0003})
    assert [claim.outcome({"fpr": it}) for it in (0.0005, 0.003)] == ["matched", "missed"]


@pytest.mark.parametrize(("lstm", "outcome"), [(0.0038, "not reproduced"), (0.0004, "reproduced")])
def test_beating_both_figures_does_not_reproduce_a_thesis(lstm, outcome):
    claims = [
        claim._asdict()
        | {"ours": {"random split": {"fpr": lstm if claim.method == "lstm" else 0.0038}}}
        for claim in CLAIMS
    ]
    assert [thesis["outcome"] for thesis in reproduce._theses(claims)] == [outcome]


def test_every_claim_names_a_method():
    assert {claim.method for claim in CLAIMS} <= set(all_methods())


def test_logarithmic_axes_have_plain_numbers():
    with charts.figure(4, 3) as drawn:
        drawn.subplots().loglog([0.01, 1000], [2, 6])
        picture = charts.svg(drawn).decode()
    assert ">1,000<" in picture
    assert "mathdefault" not in picture
