"""What every method must do."""

import subprocess
import sys
from functools import cache
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tocsin
from tests.learning.tables import connections
from tocsin.features.labels import Labelling
from tocsin.learning.estimator import TocsinClassifier
from tocsin.learning.methods import all_methods
from tocsin.learning.training import Training, fit_table
from tocsin.records.tally import Tally

METHODS = [n for n, m in all_methods().items() if find_spec("torch") or not getattr(m, "deep", 0)]
every_method = pytest.mark.parametrize("method", METHODS)


@cache
def trained(method):
    return tocsin.train(connections(), method=method, threads=1)


@every_method
def test_it_finds_plain_attacks_within_the_budget(method):
    result = tocsin.evaluate(trained(method), connections(1, normal=2000, neptune=100))
    assert result["recall"] > 0.95
    assert result["fpr"] < 0.03


@every_method
def test_a_saved_model_scores_the_same(method, tmp_path):
    trained(method).save(tmp_path / "model")
    rows = connections(1)
    assert_frame_equal(tocsin.load(tmp_path / "model").score(rows), trained(method).score(rows))


@every_method
def test_a_seed_repeats(method):
    again = tocsin.train(connections(), method=method, threads=2)
    assert_frame_equal(again.score(connections(1)), trained(method).score(connections(1)))


@every_method
def test_unseen_categories_and_missing_values_are_scored(method):
    rows = pl.DataFrame(
        {
            "src_bytes": [None, 1e38, np.inf],
            "count": [5, None, -3],
            "error_rate": [np.nan, 0.05, None],
            "service": ["gopher", None, "http"],
        }
    )
    scored = trained(method).score(rows)
    assert scored["score"].is_finite().all()
    assert scored["p_value"].is_between(0, 1, closed="right").all()


@every_method
def test_it_learns_from_a_table_with_gaps_and_a_single_attack(method):
    table = connections(normal=60, neptune=1).with_columns(
        pl.when(pl.int_range(pl.len()) % 7 > 0).then(pl.col("src_bytes", "service")), constant=1
    )
    model = fit_table(table, Labelling("label"), Training(method, max_fpr=0.1), Tally())
    assert model.score(table)["score"].is_finite().all()


@every_method
def test_it_learns_from_rows_that_are_all_alike(method):
    table = pl.DataFrame({"size": 1, "label": ["normal", "normal", "satan"] * 15})
    model = fit_table(table, Labelling("label"), Training(method, max_fpr=0.1), Tally())
    assert set(model.score(table)["verdict"]) == {"benign"}


def test_scoring_needs_no_training_library(tmp_path):
    for method in METHODS:
        trained(method).save(tmp_path / f"{method}.model")
    connections(1).write_csv(tmp_path / "rows.csv")
    script = (
        "import glob, sys, tocsin\n"
        "print(len([tocsin.load(m).score('rows.csv') for m in glob.glob('*.model')]))\n"
        "print(*{'torch', 'sklearn', 'lightgbm'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == [str(len(METHODS))]


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(tocsin.TocsinError, match=r'pip install ".\[deep\]"'):
        tocsin.train(connections(), method="lstm")


@every_method
def test_the_estimator_works_in_a_pipeline_under_cross_validation(method):
    table = connections(normal=300, neptune=60)
    pipeline = make_pipeline(StandardScaler(), TocsinClassifier(method, max_fpr=0.05))
    matrix, is_attack = table.drop("label", "service").to_numpy(), table["label"] != "normal"
    assert cross_val_score(pipeline, matrix, is_attack, cv=2, scoring="roc_auc").min() > 0.99


@pytest.mark.parametrize("attacks", [{"neptune": 200}, {"neptune": 200, "satan": 100}])
def test_the_estimator_answers_in_the_labels_that_it_was_given(attacks):
    table, later = (connections(seed, normal=600, **attacks).to_pandas() for seed in (0, 1))
    estimator = TocsinClassifier().fit(table.drop(columns="label"), table["label"])
    predicted = estimator.predict(later)
    assert (predicted == later["label"]).mean() > 0.97
    decisions = estimator.decision_function(later)
    positions = (decisions > 0).astype(int) if len(attacks) == 1 else decisions.argmax(axis=1)
    np.testing.assert_array_equal(estimator.classes_[positions], predicted)
    assert estimator.feature_names_in_.tolist() == table.columns[:-1].tolist()


@pytest.mark.parametrize("method", ["svm", "logistic", "boosted-trees", "cart", "distance"])
def test_the_estimator_answers_with_each_of_14_classes(method):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(14), [600, *[40] * 13])
    rows, later = (10 * np.eye(14)[labels] + random.random((len(labels), 14)) for _ in range(2))
    predicted = TocsinClassifier(method).fit(rows, labels).predict(later)
    assert set(predicted) == set(range(14))
    assert (predicted == labels).mean() > 0.97


def test_calibrated_probabilities_name_each_of_several_classes():
    table = connections().to_pandas()
    rows, labels = table.drop(columns="label"), table["label"]
    calibrated = CalibratedClassifierCV(TocsinClassifier("softmax"), cv=2).fit(rows, labels)
    assert calibrated.score(rows, labels) > 0.97


def test_the_estimator_takes_sparse_matrices_lists_and_columns_without_names():
    table = connections(normal=600, neptune=100).to_pandas()
    rows, labels = table.drop(columns="label"), table["label"]
    estimator = TocsinClassifier("cart").fit(rows, labels)
    for same in (rows.to_numpy(), rows.to_numpy().tolist(), rows.iloc[:, ::-1]):
        np.testing.assert_array_equal(estimator.predict(same), estimator.predict(rows))
    with pytest.raises(tocsin.TocsinError, match="X has 5 columns, and training had 4"):
        estimator.predict(table.to_numpy())
    sparse = make_pipeline(OneHotEncoder(), TocsinClassifier("cart"))
    assert sparse.fit(rows[["count"]], labels).score(rows[["count"]], labels) > 0.9


def test_a_one_class_estimator_needs_no_labels():
    estimator = TocsinClassifier("distance").fit(connections(normal=600).drop("label"))
    assert estimator.predict(connections(neptune=20)).tolist() == [1] * 20
