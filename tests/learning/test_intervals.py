import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from tocsin.learning import intervals
from tocsin.learning.intervals import Bootstrap, holm
from tocsin.learning.outcomes import Outcomes


def outcomes(is_attack, scores, units=None, categories=None):
    is_attack, scores = np.asarray(is_attack, bool), np.asarray(scores, float)
    units = np.arange(len(scores)) if units is None else units
    return Outcomes(is_attack, is_attack, scores, scores > 0, scores > 1, categories, units)


def finding(found, attacks=100):
    """All benign rows pass, and the first attacks are found."""
    return outcomes(np.arange(attacks + 100) < attacks, np.arange(attacks + 100) < found)


@pytest.mark.parametrize("weighted", [False, True])
def test_figures_are_scikit_learns(weighted):
    random = np.random.default_rng(0)
    truth, categories = random.random(3000) < 0.3, random.integers(4, size=(2, 3000))
    scores = random.normal(2 * truth - 1).round(1)
    weights = random.poisson(1, 3000) if weighted else None
    ours, given = (
        outcomes(truth, scores, categories=categories).figures(weights),
        {"sample_weight": weights},
    )
    fpr, recall, _ = metrics.roc_curve(truth, scores, drop_intermediate=False, **given)
    theirs = {
        "roc_auc": metrics.roc_auc_score(truth, scores, **given),
        "pr_auc": metrics.average_precision_score(truth, scores, **given),
        "macro_f1": metrics.f1_score(truth, scores > 0, average="macro", **given),
        "category_macro_f1": metrics.f1_score(*categories, average="macro", **given),
        "own_recall": metrics.recall_score(truth, scores > 1, **given),
        "recall_at_fpr_0.01": np.interp(0.01, fpr, recall),
    }
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)


def test_a_figure_without_rows_to_rest_on_is_none():
    assert outcomes([0, 0], [1, 2]).figures()["roc_auc"] is None
    figures = finding(50).figures()
    assert (figures["recall_at_fpr_0.001"], figures["recall_at_fpr_0.01"]) == (None, 0.505)


@pytest.mark.parametrize("found", [0, 3, 50, 99, 100])
def test_one_run_has_about_the_exact_binomial_interval(found):
    estimate = Bootstrap({"it": [[finding(found)]]}).estimates("it")["recall"]
    exact = stats.binomtest(found, 100).proportion_ci()
    assert estimate == pytest.approx((found / 100, exact.low, exact.high), abs=0.015)


def test_seeds_that_disagree_widen_an_interval_but_never_past_0_or_1():
    estimates = Bootstrap({"it": [[finding(73)], [finding(100)], [finding(40)]]}).estimates("it")
    assert estimates["recall"].low < 0.3 and estimates["recall"].high > 0.95
    assert all(
        0 <= it.low <= it.mean <= it.high <= 1 for name, it in estimates.items() if name != "mcc"
    )


def test_rows_of_one_group_are_no_independent_evidence():
    rows = finding(500, attacks=1000)
    grouped = outcomes(rows.is_attack, rows.scores, units=np.arange(1100) // 100)
    alone, together = (
        Bootstrap({"it": [[it]]}).estimates("it")["recall"] for it in (rows, grouped)
    )
    assert alone.low > 0.45 and together.low < 0.25


def test_intervals_cover_the_truth_and_equal_methods_are_seldom_told_apart(monkeypatch):
    monkeypatch.setattr(intervals, "_REPLICATES", (30, 30))
    random, covered, told_apart = np.random.default_rng(0), [], []
    is_attack = np.arange(200) < 100
    for _ in range(60):
        ease = random.normal(size=200)
        runs = {
            name: [
                [outcomes(is_attack, ease + random.normal(random.normal(0, 0.2), 0.5, 200))]
                for _ in range(3)
            ]
            for name in "ab"
        }
        bootstrap = Bootstrap(runs)
        estimate = bootstrap.estimates("a")["recall"]
        covered.append(estimate.low < 0.5 < estimate.high)
        told_apart.append(bootstrap.difference("a", "b", "recall").p_value < 0.05)
    assert np.mean(covered) >= 0.9 and np.mean(told_apart) <= 0.1


def test_pairing_finds_a_lead_that_the_intervals_hide():
    runs = {"a": [[finding(62)]], "b": [[finding(50)]], "c": [[finding(50)]], "d": [[finding(52)]]}
    bootstrap = Bootstrap(runs)
    assert bootstrap.estimates("a")["recall"].low < bootstrap.estimates("b")["recall"].mean + 0.03
    lead = bootstrap.difference("a", "b", "recall")
    assert lead.difference == pytest.approx(0.12) and lead.low > 0 and lead.p_value < 0.005
    assert bootstrap.difference("b", "c", "recall").p_value == 1
    assert bootstrap.difference("d", "b", "recall").p_value > 0.3


def test_holms_adjustment():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
