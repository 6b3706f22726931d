from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.learning.flows import flows
from tests.learning.tables import connections
from tests.traffic import SERVER, batch, talk
from tocsin import TocsinError
from tocsin.features.encoding import Encoding
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.perturbation import Bounds, Perturber, random_efforts
from tocsin.learning.model import Model
from tocsin.sources.format import Reading

ONE_THREAD = Reading(threads=1)


def sender_for(table, encoding=None):
    encoding = encoding or Encoding.fit(table)
    matrix = encoding.matrix(table)
    return Perturber.of(Examples(matrix, encoding.features, None, (), 0, 1), Bounds()), matrix


def changed(table, efforts=None):
    perturber, matrix = sender_for(table)
    if efforts is None:
        efforts = random_efforts(np.random.default_rng(0), len(matrix), 1)[:, 0]
    efforts = np.broadcast_to(np.asarray(efforts, float), (len(matrix), 3))
    return pl.DataFrame(perturber.changed(matrix, efforts), table.columns, orient="row")


@cache
def trained(harden=(), method="boosted-trees"):
    return tocsin.train(flows(), method=method, harden=harden, reading=ONE_THREAD)


def scores_under_change(model):
    """Of each later attack as it is, and the lowest under 30 changes."""
    classifier = model.classifier
    attacks = flows(1, 1000).filter(pl.col("label") == "probe")
    perturber, matrix = sender_for(attacks, classifier.encoding)
    efforts = random_efforts(np.random.default_rng(9), len(matrix), 30)
    score = classifier.scorer.score
    return score(matrix), perturber.scores(score, matrix, efforts).min(axis=1)


def evasion(model):
    found, still_found = np.array(scores_under_change(model)) > model.classifier.threshold
    return 1 - still_found[found].mean()


def test_a_perturbation_only_adds_within_bounds_and_derived_columns_follow():
    before = flows().drop("service", "label")
    after = changed(before)
    added = after - before
    assert added["spkts"].is_between(0, 20).all() and added["spkts"].max() == 20
    assert added["dur"].is_between(-1e-6, 30.001).all()
    assert (added["sbytes"] - 40 * added["spkts"]).is_between(0, 1024).all()
    assert after["dpkts", "count"].equals(before["dpkts", "count"].cast(pl.Float32))
    np.testing.assert_allclose(after["smean"], after["sbytes"] / after["spkts"], atol=0.51)
    np.testing.assert_allclose(after["sinpkt"], 1000 * after["dur"] / (after["spkts"] - 1), 1e-5)
    rate = (after["spkts"] + after["dpkts"] - 1) / after["dur"]
    np.testing.assert_allclose(after["rate"], rate, 1e-5)


def test_a_zero_perturbation_changes_nothing():
    table = flows().drop("service", "label").cast(pl.Float32)
    assert_frame_equal(changed(table, [0, 0, 0]), table, check_exact=True)


def test_infeasible_perturbations_are_not_applied():
    table = pl.DataFrame(
        {
            "src_bytes": [1400, 60, None],
            "src_packets": [1, 1, 3],
            "dst_packets": [0, 1, 1],
            "duration": [0.0, 0.5, 1.0],
        }
    )
    after = changed(table, [1, 0, 1])
    assert after["src_bytes"].fill_nan(None).to_list() == [1500, 60 + 1024, None]
    assert after["duration"].to_list() == pytest.approx([0, 30.5, 31])


def test_whole_seconds_stay_whole():
    after = changed(pl.DataFrame({"duration": range(200), "src_bytes": 5}))
    assert (after["duration"] % 1 == 0).all() and after["duration"].sum() > sum(range(200))


def test_a_goal_within_reach_is_met():
    perturber, matrix = sender_for(flows().drop("service", "label"))
    goals = perturber.changed(matrix, np.tile([0.6, 0.4, 0.8], (len(matrix), 1)))
    reached = perturber.changed(matrix, perturber.efforts_towards(matrix, goals))
    np.testing.assert_allclose(reached, goals, 1e-4)


@pytest.mark.parametrize("method", ["boosted-trees", "logistic"])
def test_adversarial_training_cuts_evasion(method):
    model = trained("adversarial", method)
    assert evasion(model) < evasion(trained((), method)) / 2
    assert tocsin.evaluate(model, flows(1))["accuracy"] > 0.98


@pytest.mark.parametrize(("harden", "method"), [("monotone", "boosted-trees"), ("all", "hybrid")])
def test_no_change_lowers_a_monotone_score(harden, method):
    unchanged, lowest = scores_under_change(trained(harden, method))
    assert (lowest >= unchanged).all()
    assert tocsin.evaluate(trained(harden, method), flows(1))["recall"] > 0.7


def adapted_to_small_attacks(harden, method="boosted-trees"):
    """At the new site, small flows of any other kind are attacks too, which padding would hide."""
    is_small = (pl.col("sbytes") < pl.col("sbytes").quantile(0.6)) & (pl.col("label") != "probe")
    label = pl.when(is_small & (pl.col("service") == "dns")).then(pl.lit("dos")).otherwise("label")
    table = flows(2).with_columns(label=label)
    return tocsin.train(table, start=trained(harden, method), reading=ONE_THREAD)


@pytest.mark.parametrize(("harden", "method"), [("monotone", "boosted-trees"), ("all", "hybrid")])
def test_an_adapted_model_stays_monotone(harden, method):
    unchanged, lowest = scores_under_change(adapted_to_small_attacks(harden, method))
    assert (lowest >= unchanged).all()


def test_an_adapted_model_stays_hard_to_evade():
    assert evasion(adapted_to_small_attacks("adversarial")) < 1.5 * evasion(trained("adversarial"))


def test_a_hardened_model_adapts_to_benign_rows_alone():
    benign = flows(2).filter(pl.col("label") != "probe")
    adapted = tocsin.train(benign, start=trained("adversarial"), reading=ONE_THREAD)
    assert tocsin.evaluate(adapted, flows(1))["recall"] > 0.9


def test_soft_labels_keep_scores_from_certainty():
    soft, hard = (trained(harden).score(flows(1))["score"] for harden in ("soft-labels", ()))
    assert soft.abs().median() == pytest.approx(np.log(99), abs=0.2)
    assert hard.abs().median() > 6


def test_a_model_of_traffic_is_hardened_too():
    def labelled(padding):
        usual = [talk(at, f"10.0.0.{at % 20}", SERVER, 80, 4000 + at) for at in range(600)]
        rare = [talk(at, "10.0.0.99", SERVER, 80, 500 + padding) for at in range(0, 600, 3)]
        labels = ["benign"] * len(usual) + ["bot"] * len(rare)
        return batch(usual + rare).flows.with_columns(label=pl.Series(labels))

    def fall(harden):
        model = tocsin.train(labelled(0), method="boosted-trees", harden=harden)
        return model.score(labelled(0))["score"].sum() - model.score(labelled(3800))["score"].sum()

    assert fall("monotone") <= 0 < fall(())


def test_a_tiny_table_with_one_attack_can_be_hardened():
    table = connections(normal=30, neptune=1)
    model = tocsin.train(table, method="boosted-trees", harden="all", max_fpr=0.1)
    assert model.score(table)["score"].is_finite().all()


def test_train_takes_several_defences_and_names_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flows().write_csv("rows.csv")
    command = "train rows.csv -o m --method boosted-trees --harden Soft-Labels,monotone"
    assert CliRunner().invoke(app, command.split()).exit_code == 0
    loaded = tocsin.load("m")
    assert loaded.classifier.method == "boosted-trees hardened by monotone, soft-labels"
    assert evasion(loaded) == 0 < evasion(trained())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (flows(), {"harden": "armour"}, 'no defence "armour"'),
        (flows(), {"harden": "monotone", "method": "logistic"}, "with adversarial and clean"),
        (flows().drop("label"), {"harden": "adversarial"}, "needs labelled attacks"),
        (flows()["count", "label"], {"harden": "monotone"}, "that a sender can add to"),
        (flows(), {"harden": "all", "sequences": True}, "LSTM"),
        (flows(), {"harden": "all", "start": Model({}, {})}, "--from keeps"),
    ],
)
def test_hardening_that_would_do_nothing_is_refused(table, options, message):
    with pytest.raises(TocsinError, match=message):
        tocsin.train(table, **options)
