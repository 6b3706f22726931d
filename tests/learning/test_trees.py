from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import IsolationForest, RandomForestClassifier

from tocsin.features.encoding import Feature
from tocsin.learning.examples import Examples
from tocsin.learning.stages.one_class import IsolationForest as OurIsolationForest
from tocsin.learning.tree_import import Tree, from_lightgbm, from_sklearn, join


def rows(count, seed, gaps=(0, 1)):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(count, 5)).astype(np.float32)
    matrix[:, 4] = matrix[:, 4].round()
    for column in gaps:
        matrix[random.random(count) < 0.2, column] = np.nan
    return matrix


def classes(matrix, count):
    signal = np.nansum(matrix, axis=1) + 3 * np.isnan(matrix[:, 0])
    return np.digitize(signal, np.arange(count - 1))


def booster(leaves=31, count=2, **settings):
    matrix = rows(2000, 0)
    objective = {"objective": "multiclass", "num_class": count} if count > 2 else {}
    settings |= {"num_leaves": leaves, "verbosity": -1, "num_threads": 1, **objective}
    return lightgbm.train(settings, lightgbm.Dataset(matrix, classes(matrix, count)), 8)


@pytest.mark.parametrize("leaves", [2, 31, 32, 33, 80])
@pytest.mark.parametrize("count", [2, 3])
def test_scores_equal_lightgbm_in_any_memory_order(leaves, count):
    fitted = booster(leaves, count)
    matrix = rows(777, 1, gaps=range(5))
    expected = fitted.predict(matrix, raw_score=True, num_threads=1).reshape(len(matrix), -1)
    trees = from_lightgbm(fitted)
    for layout in (matrix, np.asfortranarray(matrix), np.repeat(matrix, 2, axis=0)[::2]):
        np.testing.assert_array_equal(trees.apply(layout), expected)


def test_values_at_and_beside_each_threshold_go_the_same_way():
    fitted = booster()
    trees = from_lightgbm(fitted)
    edges = trees.threshold[np.abs(trees.threshold) < 100]
    values = np.concatenate([edges, np.nextafter(edges, 1000), np.nextafter(edges, -1000)])
    matrix = np.repeat(values[:, None], 5, axis=1)
    np.testing.assert_array_equal(trees.apply(matrix)[:, 0], fitted.predict(matrix, num_threads=1))


def test_a_tree_of_one_leaf_and_a_matrix_of_no_rows():
    fitted = booster(min_gain_to_split=1e9)
    trees, matrix = from_lightgbm(fitted), rows(3, 1)
    np.testing.assert_array_equal(trees.apply(matrix)[:, 0], fitted.predict(matrix))
    assert trees.apply(matrix[:0]).shape == (0, 1)


@pytest.mark.parametrize("leaves", [None, 10])
def test_scores_equal_a_random_forest(leaves):
    matrix, later = rows(500, 0), rows(300, 1)
    forest = RandomForestClassifier(5, max_leaf_nodes=leaves, random_state=0)
    forest.fit(matrix, classes(matrix, 3))
    trees = join([from_sklearn(e.tree_, e.tree_.value[:, 0] / 5) for e in forest.estimators_])
    np.testing.assert_allclose(trees.apply(later), forest.predict_proba(later))


def test_the_isolation_forest_ranks_rows_as_scikit_learn_does():
    matrix = rows(400, 0, gaps=())
    examples = Examples(matrix, (Feature("x"),) * 5, np.zeros(400, int), ("benign",), 0, 1)
    ours = OurIsolationForest()(examples).apply(matrix)[:, 0]
    theirs = IsolationForest(random_state=0).fit(matrix).score_samples(matrix)
    assert np.corrcoef(ours, np.log(-theirs))[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("field", "place", "value"),
    [
        ("right", 0, 0), ("right", 0, -5), ("right", 0, 70), ("right", 0, 2**62),
        ("feature", -1, 0), ("feature", 0, -2), ("roots", 1, 0), ("roots", -1, 2**62),
        ("roots", 0, 1), ("output", 0, -1), ("output", 0, 2**63 - 1), ("value", 0, np.nan),
    ],
)  # fmt: skip
def test_trees_with_indices_out_of_range_are_refused(field, place, value):
    trees = from_lightgbm(booster())
    array = getattr(trees, field).copy()
    array[place] = value
    with pytest.raises(ValueError):
        replace(trees, **{field: array})


def test_a_narrow_matrix_is_refused():
    with pytest.raises(ValueError, match="feature is missing"):
        from_lightgbm(booster()).apply(rows(10, 0)[:, :2])


@pytest.mark.parametrize("feature", [1, 2**62])
def test_a_split_on_a_column_that_is_not_there_is_refused(feature):
    nodes = [1, -1, -1], [2, -1, -1], [feature] * 3, [0.0] * 3, [True] * 3, [[0.0]] * 3, [1] * 3
    with pytest.raises(ValueError, match="a feature is missing"):
        join([Tree(*map(np.array, nodes))]).apply(np.zeros((1, 1)))
