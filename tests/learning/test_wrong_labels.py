import numpy as np
import polars as pl
import pytest

import tocsin
from tests.learning.tables import connections
from tocsin.features.encoding import Feature
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.label_cleaning import trusted_labels

ROWS = {"normal": 3000, "neptune": 1600, "satan": 400}


def relabelled(every):
    label = pl.when(pl.int_range(pl.len()) % every == 0).then(pl.lit("normal")).otherwise("label")
    return connections(**ROWS).with_columns(label=label)


@pytest.mark.parametrize(("method", "every"), [(None, 40), (None, 8), ("logistic", 40)])
def test_attacks_labelled_benign_do_not_lift_the_threshold(method, every, caplog):
    model = tocsin.train(relabelled(every), method=method, threads=1)
    result = tocsin.evaluate(model, connections(1, **ROWS))
    assert result["recall"] > 0.99
    assert result["fpr"] < 0.02
    assert "rows labelled benign but scoring like attacks" in caplog.text


def with_wrong_rows(kind, count):
    is_kind = pl.col("label") == kind
    label = pl.when(is_kind & (is_kind.cum_sum() <= count)).then(pl.lit("normal"))
    return connections(**ROWS).with_columns(kind="label", label=label.otherwise("label"))


@pytest.mark.parametrize("labels", ["types", "two classes", "two classes beside the true types"])
def test_wrong_labels_within_one_type_are_found(labels, caplog):
    table = with_wrong_rows("satan", 100)
    if labels != "types":
        table = table.with_columns(pl.col("label") != "normal")
    table = table.rename({"kind": "category"}) if "beside" in labels else table.drop("kind")
    model = tocsin.train(table, method="logistic", threads=1)
    assert len(model.classifier.encoding.features) == 4
    left_out = 3100 - model.classifier.trained_on["benign"]
    assert (50 if labels == "two classes" else 90) <= left_out < 120  # Types help to find them.
    flagged = model.score(connections(1, satan=200))["verdict"] == "attack"
    assert flagged.mean() > 0.99
    assert "cannot be trusted" not in caplog.text


@pytest.mark.parametrize(("kind", "count"), [("neptune", 500), ("satan", 330)])
def test_many_wrong_labels_or_most_of_a_type_are_said_to_be_untrustworthy(kind, count, caplog):
    tocsin.train(with_wrong_rows(kind, count).drop("kind"), method="logistic", threads=1)
    assert "the labels cannot be trusted" in caplog.text


def test_wrong_labels_do_not_lift_an_adapted_models_threshold():
    start = tocsin.train(connections(), method="boosted-trees", threads=1)
    model = tocsin.train(relabelled(20), start=start, threads=1)
    assert tocsin.evaluate(model, connections(1, **ROWS))["recall"] > 0.99


def overlapping(distance, attacks):
    """Two clouds of rows, rightly labelled, whose centres are `distance` deviations apart."""
    random = np.random.default_rng(0)
    is_attack = random.random(6000) < attacks
    matrix = random.normal(size=(6000, 4)) + is_attack[:, None] * distance / 2
    return Examples.of_binary_labels(matrix, is_attack, tuple(map(Feature, "abcd")))


@pytest.mark.parametrize("distance", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("attacks", [0.05, 0.5])
def test_benign_rows_that_only_resemble_attacks_all_stay(distance, attacks):
    assert trusted_labels(overlapping(distance, attacks), 0.01, strict=False).all()


def test_wrong_labels_in_a_part_of_the_attacks_that_no_type_names_are_found():
    random = np.random.default_rng(0)
    kind = random.choice(3, 6000, p=[0.5, 0.3, 0.2])
    matrix = random.normal(size=(6000, 4)) + np.eye(4)[kind] * [0, 2.5, 8, 0]
    is_wrong = (kind == 2) & (random.random(6000) < 0.1)
    examples = Examples.of_binary_labels(
        matrix, (kind > 0) & ~is_wrong, tuple(map(Feature, "abcd"))
    )
    assert (~trusted_labels(examples, 0.01))[is_wrong].mean() > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_small_table_of_overlapping_classes_loses_no_row(seed):
    random = np.random.default_rng(seed)
    is_attack = random.random(3000) < 0.5
    matrix = random.normal(size=(3000, 2)) + np.outer(is_attack, [2, 0])
    examples = Examples.of_binary_labels(matrix, is_attack, tuple(map(Feature, "ab")))
    assert trusted_labels(examples, 0.01).all()


def test_the_strict_rule_drops_more_suspect_labels():
    examples = overlapping(3, 0.5)
    left_out = examples.rows(~trusted_labels(examples, 0.01, strict=True))
    assert len(left_out.classes) > 20 and not left_out.is_attack.any()
    assert np.median(left_out.matrix.sum(axis=1) / 2) > 1.5  # Nearer to the attacks' centre.
