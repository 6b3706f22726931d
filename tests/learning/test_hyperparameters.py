import os

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import tocsin
from tests.learning.tables import connections
from tocsin.learning.estimator import TocsinClassifier
from tocsin.learning.methods import all_methods, hyperparameters, method_named
from tocsin.learning.parameters import as_call
from tocsin.learning.stages.linear import Logistic
from tocsin.learning.threads import boosting_threads


def overlapping(seed, rows=3000):
    """The true log-odds of an attack are twice the first column."""
    random = np.random.default_rng(seed)
    is_attack = random.random(rows) < 0.5
    return random.normal(size=(rows, 2)) + np.outer(2 * is_attack - 1, [1, 0]), is_attack


@pytest.mark.parametrize("name", all_methods())
def test_every_method_takes_the_values_that_it_lists(name):
    values = {key: it.value for key, it in hyperparameters(method_named(name)).items()}
    assert values and method_named(as_call(name, values)) == method_named(name)


def test_a_hyperparameter_reaches_the_model_and_its_name():
    model = tocsin.train(connections(), method="random-forest(trees=7)").classifier
    assert len(model.scorer.step.steps[-1].roots) == 7
    assert model.method == "random-forest(trees=7)"
    hardened = tocsin.train(connections(), method="hybrid(rounds=8)", harden="monotone").classifier
    assert (
        len(hardened.scorer.trees.roots) <= 8 + 6 + 3
    )  # Wary, plain, and a fence for each number.


def test_a_preset_is_its_method_with_values_set():
    assert method_named("partial-knn-3") == method_named("knn(neighbours=3, partial=True)")
    assert method_named("small-tree(depth=None, learns='category')") == method_named("cart")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("svm(C=1)", 'no hyperparameter "C". It has cost, sharpness'),
        ("svm(cost=-1)", "cost of svm is a number above 0, not -1"),
        ("cart(depth=2.5)", "1 or more, or None"),
        ("svm(learns='type')", "no hyperparameter"),
        ("lstm(cell=gru)", "Cannot read"),
        ("svm(10)", "Cannot read"),
        ("svm(cost=1", "Cannot read"),
        ("svm(cost=print(1))", "Cannot read"),
        ("sklearn.svm:SVC", "a model file holds no outside code"),
    ],
)
def test_a_wrong_call_says_what_is_allowed(call, message):
    with pytest.raises(tocsin.TocsinError, match=message):
        tocsin.train(connections(), method=call)


def test_grid_search_finds_the_better_hyperparameter():
    rows, labels = overlapping(0, 1200)
    pipeline = make_pipeline(StandardScaler(), TocsinClassifier("knn", partial=True))
    grid = {"tocsinclassifier__neighbours": np.array([1, 50])}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc").fit(rows, labels)
    assert search.best_estimator_[-1].classifier_.method == "knn(partial=True, neighbours=50)"
    assert clone(pipeline[-1]).get_params() == pipeline[-1].get_params()


@pytest.mark.parametrize("method", ["logistic", "cart(depth=3)", "hybrid(rounds=30, leaves=4)"])
def test_probabilities_are_nearly_the_true_ones(method):
    rows, labels = overlapping(1)
    probabilities = TocsinClassifier(method).fit(*overlapping(0)).predict_proba(rows)
    best = log_loss(labels, 1 / (1 + np.exp(-2 * rows[:, 0])))
    assert log_loss(labels, probabilities) < best + 0.04


@pytest.mark.parametrize("method", ["svm", "softmax", "hybrid", "distance"])
def test_probabilities_cover_every_class(method):
    table = connections()
    estimator = TocsinClassifier(method).fit(table.drop("label"), table["label"])
    probabilities = estimator.predict_proba(table)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (
        estimator.classes_[probabilities.argmax(axis=1)] == table["label"].to_numpy()
    ).mean() > 0.97


def test_sample_weights_move_the_odds_and_a_weight_of_zero_drops_a_row():
    rows, labels = overlapping(0)
    weighted = TocsinClassifier("logistic").fit(rows, labels, np.where(labels, 4, 1))
    plain, middle = TocsinClassifier("logistic").fit(rows, labels), np.zeros((1, 2))
    odds = [it.classifier_.scorer.score(middle)[0] for it in (weighted, plain)]
    assert odds[0] - odds[1] == pytest.approx(np.log(4), abs=0.15)
    assert weighted.predict_proba(np.zeros((1, 2)))[0, 1] == pytest.approx(0.8, abs=0.06)
    dropped = TocsinClassifier("logistic").fit(rows, labels, np.arange(len(rows)) < 2000)
    fewer = TocsinClassifier("logistic").fit(rows[:2000], labels[:2000])
    np.testing.assert_array_equal(dropped.decision_function(rows), fewer.decision_function(rows))
    with pytest.raises(tocsin.TocsinError, match="negative"):
        TocsinClassifier("logistic").fit(rows, labels, -np.ones(len(rows)))


@pytest.mark.parametrize(
    ("load", "cells", "team"), [(1, 10**9, 16), (1, 10**6, 1), (14, 10**9, 3), (40, 10**9, 1)]
)
def test_boosting_takes_only_idle_cores_and_only_for_large_tables(load, cells, team, monkeypatch):
    monkeypatch.setattr(os, "getloadavg", lambda: (load, 0, 0), raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert boosting_threads(16, cells) == team


def test_libraries_get_one_thread_while_a_method_fits(monkeypatch):
    fit, seen = Logistic.__call__, set()

    def watched(stage, examples):
        seen.update(pool["num_threads"] for pool in threadpool_info())
        return fit(stage, examples)

    monkeypatch.setattr(Logistic, "__call__", watched)
    with threadpool_limits(2):
        tocsin.train(connections(), method="logistic", threads=2)
    assert seen == {1}
