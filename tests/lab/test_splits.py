import numpy as np
import polars as pl
import pytest

import tocsin
from tests.learning.tables import connections
from tocsin.features.labels import Labelling
from tocsin.lab.datasets import LabelledTable
from tocsin.lab.splits import split_named

DISTINCT = connections(normal=400, neptune=100, satan=60, novel=40)
# Each row is there twice, at another time and from another host.
TABLE = pl.concat([DISTINCT, DISTINCT]).with_columns(
    src_ip=pl.format("10.0.0.{}", pl.int_range(pl.len()) % 23),
    ts=1_600_000_000 + pl.int_range(pl.len()).shuffle(0) // 7,
)
ROWS = LabelledTable("table", TABLE, Labelling("label"), ())


def sides(name, seed=0):
    return [(TABLE[it.training], TABLE[it.test]) for it in split_named(name, ROWS).folds(seed)]


def test_the_default_has_no_duplicates_and_a_random_split_tells_its_overlap():
    (plain,) = tocsin.compare(TABLE, "cart", seeds=1).to_dict().values()
    assert (plain["split"], plain["overlap"], plain["runs"][0]["rows"]) == ("dedup", 0, 120)
    assert "Left out 600 duplicate rows" in plain["account"]
    found = tocsin.compare(TABLE, "cart", split="random", seeds=1)
    overlap = found.to_dict()["cart"]["overlap"]
    assert overlap == pytest.approx(0.8, abs=0.06)
    assert f"{overlap:.1%} are also training rows" in " ".join(str(found).split())


def test_equal_features_with_different_labels_stay_on_one_side():
    torn = pl.concat([DISTINCT, DISTINCT.with_columns(label=pl.lit("normal"))])
    rows = LabelledTable("table", torn, Labelling("label"), ())
    ((training, test),) = split_named("dedup", rows).folds(0)
    assert len(training) + len(test) == 800
    assert set(training % 600).isdisjoint(test % 600)


def test_by_time_every_test_row_is_later():
    ((training, test),) = sides("time")
    assert training["ts"].max() < test["ts"].min()
    assert test.height == pytest.approx(240, abs=7)


@pytest.mark.parametrize("seed", range(3))
def test_by_group_no_host_is_on_both_sides(seed):
    ((training, test),) = sides("group:SRC_IP", seed)
    assert set(training["src_ip"]).isdisjoint(test["src_ip"])
    assert training.height + test.height == 1200 and 240 <= test.height < 300


def test_by_attack_type_each_type_is_held_out_whole_once():
    unseen = [
        set(test["label"]) - set(training["label"]) for training, test in sides("attack-type")
    ]
    assert unseen == [{"neptune"}, {"satan"}, {"novel"}]


def test_k_fold_tests_each_distinct_row_once_and_shares_out_the_types():
    folds = split_named("k-fold:4", ROWS).folds(1)
    np.testing.assert_array_equal(np.sort(np.concatenate([it.test for it in folds])), range(600))
    assert {TABLE[it.test].filter(label="novel").height for it in folds} == {10}
    assert all(len(it.training) == 450 for it in folds)


def test_the_column_that_is_split_on_is_no_feature():
    found = tocsin.compare(TABLE, "cart", split="group:count", seeds=1, importance=True)
    assert set(found.to_dict()["cart"]["importance"]) == {"src_bytes", "error_rate", "service"}


@pytest.mark.parametrize(
    ("table", "split", "message"),
    [
        (TABLE, "stratified", "Try dedup, random"),
        (TABLE, "group", "group:COLUMN"),
        (TABLE, "group:host", 'no column "host"'),
        (TABLE, "k-fold:1", "2 to 100 folds"),
        (TABLE, "time:service", "cannot be read"),
        (DISTINCT, "time", "No column looks like a time"),
        (TABLE.with_columns(site=1), "group:site", "no test row"),
        (TABLE.with_columns(pl.col("label") != "normal"), "attack-type", "two or more types"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(table, split, message):
    with pytest.raises(tocsin.TocsinError, match=message):
        tocsin.compare(table, "cart", split=split)
