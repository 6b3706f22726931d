import numpy as np
import polars as pl
import pytest
from sklearn.isotonic import IsotonicRegression

import tocsin
from tests.learning.tables import connections
from tocsin.adaptation import drift_detectors
from tocsin.adaptation.active_learning import VennAbers
from tocsin.adaptation.drift import compare
from tocsin.adaptation.time_order import in_time_order
from tocsin.api import adaptation
from tocsin.errors import TocsinError
from tocsin.learning.scorers.reference import Reference


@pytest.fixture(scope="module")
def model():
    return tocsin.train(connections(normal=2000, neptune=400, satan=200))


def wrong_at(*rates, each=1500, seed=0):
    return np.random.default_rng(seed).random(each * len(rates)) < np.repeat(rates, each)


@pytest.mark.parametrize("seed", range(1, 6))
def test_another_mix_of_familiar_rows_is_no_drift(model, seed):
    rows = connections(seed, normal=300 * seed, neptune=300, satan=100).drop("label")
    found = adaptation.drift(model, rows)
    assert (
        not found["drifting"]
        and found["strange"] < 2 * found["level"]
        and found["confidence"] > 0.9
    )


def test_a_new_kind_of_row_is_reported_as_drift_without_labels(model):
    found = adaptation.drift(model, connections(1, normal=700, novel=300).drop("label"))
    assert found["drifting"] and found["strange"] == pytest.approx(0.3, abs=0.03)
    assert '"service" is something new in 30% of the rows, up from 0%.' in found["sentences"]


def test_with_labels_a_rising_error_rate_is_reported(model):
    later = connections(2, normal=300, novel=300).with_columns(label=pl.lit("normal"))
    words = adaptation.drift(model, pl.concat([connections(1), later]))["sentences"]
    assert "first seen by DDM at label 1,3" in words[-2] and "ADWIN" in words[-2]


def test_too_few_rows_are_refused(model):
    with pytest.raises(TocsinError, match="too few rows"):
        adaptation.drift(model, connections(normal=50))


def test_the_rows_asked_for_are_new_and_unlike_those_with_labels(model):
    rows = connections(3, normal=2000, neptune=200, novel=100)
    rows = rows.with_columns(label=pl.when(pl.int_range(pl.len()) % 2 == 0).then("label"))
    rows = rows.with_columns(label=pl.when(pl.col("service") != "irc").then("label"))
    asked = adaptation.ask(model, rows, 10)
    assert asked["label"].null_count() == 10 and (asked["service"] == "irc").any()
    assert (asked["p_lower"] < asked["p_upper"]).all()


@pytest.mark.parametrize("name", drift_detectors.TESTS)
def test_each_drift_detector_soon_sees_a_rising_error_rate(name):
    places = drift_detectors.change_points(wrong_at(0.03, 0.4))[name]
    assert any(1500 <= place < 1800 for place in places)


@pytest.mark.parametrize("name", ["DDM", "ADWIN"])
def test_a_steady_rate_is_seldom_taken_for_a_change(name):
    assert (
        sum(drift_detectors.TESTS[name](wrong_at(0.05, seed=n)) is not None for n in range(10)) <= 1
    )


def test_no_labels_and_no_mistakes_are_no_change():
    for wrong in (np.zeros(0, bool), np.zeros(500, bool)):
        assert not any(drift_detectors.change_points(wrong).values())


def test_venn_abers_equals_isotonic_regression_with_each_label():
    random = np.random.default_rng(0)
    scores = random.integers(-5, 6, 80) - 0.5
    truth = random.random(80) < 1 / (1 + np.exp(-scores))
    intervals = VennAbers.fit(scores, truth).intervals(asked := np.arange(-6.5, 7))
    for label, ends in enumerate(intervals):
        fits = (IsotonicRegression().fit([*scores, it], [*truth, label]) for it in asked)
        assert ends == pytest.approx(
            [f.predict([it])[0] for f, it in zip(fits, asked, strict=True)]
        )


def test_venn_abers_is_uncertain_where_it_has_seen_no_labels():
    odds = VennAbers.fit(np.repeat([-5.0, 5], 50), np.repeat([False, True], 50))
    assert odds.is_uncertain(np.array([-5.0, 0, 5])).tolist() == [False, True, False]


def test_times_whose_microseconds_lack_their_zeros_are_put_in_order():
    starts = [15941682289, 159416822810, 1594168228100000, 15941682290]
    table = pl.DataFrame({"time_end": [1, 2, 3, 4], "time_start": starts[::-1]})
    assert in_time_order(table)["time_start"].to_list() == starts


def test_jaccard_and_cosine_compare_the_histograms():
    before = pl.DataFrame({"service": ["a", "b"] * 500})
    drift = compare(Reference.of(before, None), pl.DataFrame({"service": ["a", "c"] * 500}))
    assert (drift.similarity, drift.jaccard, drift.cosine) == pytest.approx((1 / 2, 1 / 3, 1 / 2))
