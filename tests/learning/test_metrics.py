import numpy as np
import pytest
from sklearn import metrics as reference

from tocsin.learning.calibration import Calibration
from tocsin.learning.metrics import rates


def test_rates_equal_scikit_learns():
    random = np.random.default_rng(0)
    truth = random.random(500) < 0.8
    scores = (truth + random.normal(size=500)).round(1)
    flagged = scores > 0.3
    result = rates(truth, flagged)
    for name in ("accuracy", "precision", "recall", "f1"):
        assert result[name] == pytest.approx(getattr(reference, f"{name}_score")(truth, flagged))
    assert result["mcc"] == pytest.approx(reference.matthews_corrcoef(truth, flagged))
    assert result["tnr"] == pytest.approx(reference.recall_score(~truth, ~flagged))
    assert result["fpr"] + result["tnr"] == result["fnr"] + result["recall"] == pytest.approx(1)


def test_always_predicting_attack_gets_poor_metrics():
    result = rates(np.arange(100) < 82, np.ones(100, bool))
    assert (result["accuracy"], result["majority_accuracy"], result["fpr"]) == (0.82, 0.82, 1)


def test_a_rate_without_rows_is_none():
    nothing = np.zeros(5, bool)
    assert rates(nothing, nothing)["recall"] is None


def test_p_values_count_ties_against_the_row():
    calibration = Calibration.fit(np.array([3.0, 1.0, 2.0, 2.0]))
    p_values = calibration.p_values(np.array([0, 1, 2, 2.5, 3, 4]))
    np.testing.assert_allclose(p_values, [1, 1, 0.8, 0.4, 0.4, 0.2])


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.3])
def test_the_threshold_agrees_with_the_p_values(rate):
    scores = np.random.default_rng(0).normal(size=1999).round(1)
    calibration = Calibration.fit(scores[:999])
    flagged = calibration.p_values(scores) <= rate
    np.testing.assert_array_equal(flagged, scores > calibration.threshold(rate))
    assert 0 < flagged[:999].mean() <= rate
