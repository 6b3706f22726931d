import numpy as np
import polars as pl
import pytest

from tests.learning.tables import connections
from tocsin.features.encoding import Feature
from tocsin.learning.calibration import Calibration
from tocsin.learning.examples import Examples
from tocsin.learning.hybrid.outlier_fences import fences
from tocsin.learning.hybrid.synthetic_rows import jittered_benign, synthetic_anomalies
from tocsin.learning.training import Training, fit
from tocsin.learning.tree_import import join

FEATURES = (Feature("size"), Feature("flag"), Feature("service", ("a", "b", "c")), Feature("gap"))


def benign_examples():
    random = np.random.default_rng(0)
    columns = [random.integers(high, size=500) for high in (11, 2, 3)]
    matrix = np.column_stack([*columns, np.full(500, np.nan)]).astype(np.float32)
    return Examples(matrix, FEATURES, np.zeros(500, np.int64), ("benign",), 0, 1)


def test_fences_add_evidence_only_far_outside_the_benign_range():
    sizes = [0, 10, 20, np.nan, 21, 111, 1011, -11, -1e9]
    matrix = np.zeros((len(sizes), 4), np.float32)
    matrix[:, 0] = sizes
    evidence = join(fences(benign_examples())).apply(matrix)[:, 0]
    np.testing.assert_array_equal(evidence, [0, 0, 0, 0, 4, 8, 12, 4, 12])


def test_joined_trees_add_up():
    size, flag = (join([tree]) for tree in fences(benign_examples()))
    matrix = np.array([[50, 0, 0, 0], [0, 50, 0, 0], [50, 50, 0, 0]], np.float32)
    np.testing.assert_array_equal(size.plus(flag).apply(matrix)[:, 0], [4, 8, 12])


def test_anomalies_include_values_that_no_benign_row_has():
    rows = synthetic_anomalies(benign_examples(), 1000)
    assert set(rows[:, 0]) == {*range(11), 21}
    assert set(rows[:, 2]) == {0, 1, 2, 3}


def test_jitter_moves_numbers_among_real_values_and_leaves_flags_and_categories():
    examples = benign_examples()
    rows, ordered = jittered_benign(examples, 500), np.sort(examples.matrix, axis=0)
    assert set(rows[:, 0]) <= set(range(11))
    assert (np.sort(rows[:, 0]) != ordered[:, 0]).any()
    np.testing.assert_array_equal(np.sort(rows[:, 1:], axis=0), ordered[:, 1:])


@pytest.mark.parametrize("method", ["hybrid", "baseline"])
def test_usual_values_in_an_unusual_combination_are_unknown(method):
    table = connections(normal=3000, neptune=200).with_columns(
        pl.col("label").replace("normal", "benign"),
        src_bytes=pl.col("src_bytes") * pl.when(service="smtp").then(1000).otherwise(1),
    )
    classifier = fit(table.drop("label"), table["label"], Training(method, threads=1))
    mail = table.filter(service="smtp").head(100)
    assert (classifier.score(mail)["category"] == "benign").mean() > 0.9
    as_dns = classifier.score(mail.with_columns(service=pl.lit("dns")))
    assert (as_dns["category"] == "unknown").mean() > 0.9


def test_the_rate_shrinks_with_the_odds_only_where_they_favour_benign():
    scores = np.random.default_rng(0).normal(size=9999)
    likely, unlikely = Calibration.fit(scores), Calibration.fit(scores - 5)
    assert likely.threshold(0.01, log_odds=True) == likely.threshold(0.01)
    grid = np.linspace(-4, 0, 997)
    expected = unlikely.p_values(grid) <= 0.01 * np.exp(grid)
    np.testing.assert_array_equal(grid > unlikely.threshold(0.01, log_odds=True), expected)


def test_a_score_above_benign_ones_that_all_tie_is_surprising():
    for tied in np.linspace(0.001, 0.1, 50):
        surprise = Calibration.fit(np.full(70, tied)).surprise(np.array([tied + 1]))
        assert surprise == pytest.approx(np.log(71) + 1)
