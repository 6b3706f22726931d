import polars as pl
import pytest

import tocsin
from tests.learning.tables import connections
from tocsin.adaptation import policy
from tocsin.adaptation.policy import LabelledRows, RowUse
from tocsin.errors import TocsinError
from tocsin.features.labels import Labelling
from tocsin.learning.training import Training

TRAINING = Training(threads=1)


@pytest.fixture(scope="module")
def model():
    return tocsin.train(connections(normal=2000, neptune=400, satan=200))


def called(label, rows):
    return rows.with_columns(label=pl.lit(label))


def lessons(recent, past=None):
    parts = [(recent, 0.0)] + ([] if past is None else [(past, 5.0)])
    rows = pl.concat(part.with_columns(age=age) for part, age in parts)
    held_out = pl.when(pl.col("type") == "benign").then(RowUse.CALIBRATE).otherwise(RowUse.TEST)
    facts = rows.with_columns(type=Labelling("label").types(rows)).select(
        "type",
        "age",
        case="type",
        use=pl.when(pl.int_range(pl.len()) % 3 == 0).then(held_out).otherwise(RowUse.LEARN),
    )
    return LabelledRows(rows.drop("label", "age"), facts)


def flagged(classifier, **rows):
    return (classifier.score(connections(9, **rows))["verdict"] == "attack").mean()


def test_false_positives_are_corrected_and_earlier_attacks_are_still_found(model):
    taught = lessons(called("normal", connections(1, normal=600, novel=40)))
    challenger = policy.review(model.classifier, {}, taught, TRAINING).challenger
    assert flagged(model.classifier, novel=200) > 0.9 and flagged(challenger, novel=200) < 0.05
    assert flagged(challenger, neptune=200, satan=200) > 0.97
    assert "irc" in challenger.encoding.features[-1].levels
    again = policy.train(challenger, taught, TRAINING)
    assert again.scorer.founder is model.classifier


def test_a_model_that_is_right_is_kept(model):
    rows = connections(1)
    rows = rows.filter((model.score(rows)["verdict"] == "benign") == (rows["label"] == "normal"))
    assert "no mistake" in policy.review(model.classifier, {}, lessons(rows), TRAINING).reason


def test_a_challenger_that_loses_past_attacks_is_refused(model):
    poisoned = called("normal", connections(1, normal=600, satan=300))
    taught = lessons(poisoned, past=connections(2, satan=30))
    decision = policy.review(model.classifier, {}, taught, TRAINING)
    assert decision.challenger is None and "missed past attacks (satan)" in decision.reason


def test_a_challenger_that_is_worse_on_held_out_rows_is_refused(model):
    taught = lessons(connections(1))
    misled = pl.when(pl.col("use") == RowUse.LEARN).then(pl.lit("benign")).otherwise("type")
    taught = LabelledRows(taught.rows, taught.facts.with_columns(type=misled))
    assert "no better" in policy.review(model.classifier, {}, taught, TRAINING).reason


def test_a_pattern_that_recurs_brings_back_its_model(model):
    champion = tocsin.train(connections(normal=500, neptune=99).vstack(
        called("normal", connections(satan=300))
    )).classifier  # fmt: skip
    taught = lessons(connections(1, normal=600, satan=30))
    taught = taught.where(~policy.is_attack | (pl.col("use") == RowUse.TEST))
    decision = policy.review(champion, {"earlier": model.classifier}, taught, TRAINING)
    assert decision.recalled == "earlier" and decision.challenger is None


@pytest.mark.parametrize("method", ["hybrid", "logistic"])
def test_another_sites_model_learns_a_new_type_and_keeps_the_old(method, tmp_path):
    tocsin.train(connections(), method=method).save(tmp_path / "theirs")
    ours = connections(1, normal=1000, novel=30)
    tocsin.train(ours, start=tmp_path / "theirs").save(tmp_path / "ours")
    adapted = tocsin.load(tmp_path / "ours")
    assert adapted.score(connections(2, novel=100))["category"].mode().item() == "novel"
    assert flagged(adapted.classifier, neptune=200, satan=200) > 0.97
    assert flagged(adapted.classifier, normal=2000) < 0.025
    if method == "hybrid":
        assert adapted.score(connections(2, neptune=100))["category"].mode().item() == "dos"


def test_one_wrong_label_among_a_few_does_not_blind_a_model(model):
    few = connections(1, normal=40).vstack(called("normal", connections(1, neptune=1)))
    for seed in range(4):
        adapted = tocsin.train(few.vstack(connections(2, neptune=9)), start=model, seed=seed)
        assert flagged(adapted.classifier, neptune=200, satan=200) > 0.95


def test_adapting_refuses_what_would_mislead(model):
    with pytest.raises(TocsinError, match="learned as benign"):
        tocsin.train(connections().drop("label"), start=model)
    with pytest.raises(TocsinError, match="too few"):
        tocsin.train(connections(normal=5, satan=50), start=model)
    with pytest.raises(TocsinError, match="keeps the model's method"):
        tocsin.train(connections(), start=model, method="logistic")
