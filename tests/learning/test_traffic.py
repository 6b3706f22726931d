import json
import pickle
from functools import cache, partial
from random import Random

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.learning.tables import connections
from tests.offices import DESKS, HOUR, in_pieces, judge, ordinary
from tests.traffic import batch, port_scan, probe, talk, told
from tocsin.features import flow_features
from tocsin.features.flow_context import CONTEXT
from tocsin.features.home import PRIVATE, Home
from tocsin.features.kdd_flows import KDD
from tocsin.features.summary_store import LocalStore
from tocsin.features.user_data import Data
from tocsin.learning.explanation import explain
from tocsin.learning.flow_model import score_flows
from tocsin.learning.training import Training
from tocsin.outputs.flows import format_flows
from tocsin.outputs.tables import plain_types
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.tiers import assemble, learned_tiers
from tocsin.runtime.training import TrafficTraining, _held_out, train_on_traffic
from tocsin.simulation.scenario import write_office
from tocsin.sources.format import Reading
from tocsin.sources.plain import kdd
from tocsin.triage.settings import Settings


def spam(bot, hour, count=15, label="Spam"):
    """Over XMPP, and too little for any behaviour."""
    random = Random(hour)
    return [
        talk(
            HOUR * (hour + random.random()), bot, "203.0.113.25", 5222, 40_000 + n, 700, label=label
        )
        for n in range(count)
    ]


def table(flows):
    return plain_types(format_flows(batch(flows).flows))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def features(view, flows):
    return view.add_features(view.summary.rows(batch(flows)).collect(), Home(PRIVATE, ""))


TRAINING = ordinary(8, label="Normal") + [f for n in range(8) for f in spam(f"10.0.0.{90 + n}", n)]
LATER = Random(0).sample(
    flows := ordinary(2, 24, 1, label="Normal") + spam("10.0.0.77", 25), len(flows)
)


@cache
def few_flows():
    return table(
        [flow for flow in TRAINING if flow["label"] == "Spam"] + ordinary(2, label="Normal")
    )


@pytest.fixture(scope="module")
def model():
    return tocsin.train(table(TRAINING), method="boosted-trees")


def test_commands_train_on_a_log_and_score_its_flows_in_order(tmp_path):
    table(TRAINING).rename({"label": "verdict"}).write_parquet(tmp_path / "train.parquet")
    table(LATER).write_parquet(later := tmp_path / "later.parquet")
    trained = run("train", tmp_path / "train.parquet", "--label", "verdict", "-o", tmp_path / "m")
    assert "Learned what is usual for 13 hosts" in trained.stderr
    assert "Trained hybrid on" in trained.stderr
    scored = pl.read_csv(run("score", tmp_path / "m", later).stdout_bytes)
    assert scored["src_ip", "dst_port"].rows() == table(LATER)["src_ip", "dst_port"].rows()
    assert set(scored.filter(dst_port=5222)["verdict", "category"].rows()) == {("attack", "spam")}
    page = tmp_path / "report.html"
    result = json.loads(
        run("evaluate", tmp_path / "m", later, "--format", "json", "--report", page).stdout
    )
    assert (result["rows"], result["recall"]) == (len(LATER), 1)
    assert result["fpr"] < 0.05
    assert "<html" in page.read_text()


def test_detect_reports_and_explains_what_no_behaviour_sees(model):
    assert not judge(LATER)
    (incident,) = judge(LATER, model)
    assert told([incident]) == [("classified", "medium", "10.0.0.77")]
    assert (incident.flows, incident.targets) == (15, ["203.0.113.25"])
    deciding, *_, change, chance = incident.evidence
    assert deciding.name in {meaning.words for meaning in model.flows.view.meanings.values()}
    assert deciding.value != deciding.usual
    assert change.name == "the worst flow would pass with"
    assert "the budget admits" in chance.value


@pytest.mark.parametrize(
    "method",  # One for each kind of fitted step, and of answer.
    ["baseline", "softmax", "naive-bayes", "c4.5", "cfs-forest", "knn", "distance", "svm", "rnn"],
)
def test_other_methods_work_in_detect(method, tmp_path):
    if method == "rnn":
        pytest.importorskip("torch")
    tocsin.train(few_flows(), method=method, threads=1).save(tmp_path / "m")
    model = tocsin.load(tmp_path / "m")
    # With so large a budget, the channel detector would tell it first.
    detection = Pipeline(learned_tiers(model, budget=50)).run([batch(LATER)])
    found = {it.sources[0]: it for it in detection if it.kind == "classified"}
    flagged = model.score(table(LATER)).filter(verdict="attack", src_ip="10.0.0.77")
    assert 15 <= found["10.0.0.77"].flows == flagged.height


def test_detect_flags_the_flows_that_score_calls_attacks():
    classifier = tocsin.train(few_flows(), max_fpr=0.2).classifier
    rows = features(CONTEXT, LATER)
    scored = classifier.score(rows)
    assert scored.filter(pl.col("p_value") <= 0.2, verdict="benign").height
    assert score_flows(classifier, rows)["is_attack"].equals(scored["verdict"] == "attack")


def test_scores_are_the_same_when_flows_spill_to_disk(model, monkeypatch, tmp_path):
    write_office(capture := tmp_path / "office.pcap", minutes=5)
    inputs = table(LATER), capture
    whole = [model.score(it, home="10.0.0.0/8") for it in inputs]
    monkeypatch.setattr(flow_features, "LocalStore", partial(LocalStore, rows_in_memory=30))
    for given, expected in zip(inputs, whole, strict=True):
        parts = list(model.score_in_parts(Data.open(given, Reading(batch_rows=50)), "10.0.0.0/8"))
        assert len(parts) > 1
        assert pl.concat(parts).equals(expected)
    assert whole[1]["start"].is_sorted()


def test_a_named_index_gives_the_times_of_flows(model):
    flows = table(LATER)
    assert model.score(flows.to_pandas().set_index("start")).equals(model.score(flows))


def test_the_lab_compares_methods_on_the_features_of_flows(tmp_path):
    table(TRAINING).write_parquet(known := tmp_path / "known.parquet")
    table(LATER).write_parquet(later := tmp_path / "later.parquet")
    options = "--method", "cart", "--seeds", 1, "--work", tmp_path, "--format", "json"
    (result,) = json.loads(run("lab", "compare", known, "--test", later, *options).stdout)["cart"][
        "runs"
    ]
    assert (result["rows"], result["recall"]) == (len(LATER), 1)
    assert "hour_flows" in run("lab", "profile", known).stdout


def test_the_counterfactual_flips_the_verdict(model):
    classifier = model.classifier
    for row in classifier.encoding.matrix(features(model.flows.view, spam("10.0.0.77", 25, 3))):
        changed, found = row.copy(), explain(classifier, row, model.flows.benign)
        changed[list(found.counterfactual)] = list(found.counterfactual.values())
        before, after = classifier.scorer.score(np.stack([row, changed]))
        assert before > classifier.threshold >= after


def test_labels_order_batches_shards_and_pickling_change_no_incident(model):
    pipeline = pickle.loads(pickle.dumps(assemble(Settings(), model, 5)))
    relabelled = [flow | {"label": "Botnet"} for flow in LATER]
    assert in_pieces(pipeline, relabelled, 3) == judge(LATER, model).incidents


def test_the_order_of_training_flows_changes_no_score(model):
    shuffled = Random(1).sample(TRAINING, len(TRAINING))
    how = TrafficTraining(Training("boosted-trees"))
    again = type(model).made_now(train_on_traffic(map(batch, (shuffled[:99], shuffled[99:])), how))
    assert again.score(table(LATER)).equals(model.score(table(LATER)))


@pytest.mark.parametrize(("desks", "unit"), [(DESKS, "src_ip"), (DESKS[:2], "hour")])
def test_calibration_holds_out_whole_hosts_or_else_whole_hours(model, desks, unit):
    rows = features(model.flows.view, ordinary(10, desks=desks))
    rows = rows.with_columns(type=pl.lit("benign"), hour=pl.col("minute") // 60)
    held_out = _held_out(rows, Training())
    assert 0.25 <= held_out.mean() <= 0.5
    assert set(rows.filter(held_out)[unit]).isdisjoint(rows.filter(~held_out)[unit])


@pytest.mark.parametrize("seed", range(4))
def test_benign_flows_beside_an_attack_are_learned_from_and_not_held_out(seed):
    flows = ordinary(1, label="benign") + spam(DESKS[0], 0) + spam(DESKS[1], 0)
    rows = features(CONTEXT, flows).with_columns(type=pl.Series(f["label"] for f in flows))
    held_out = rows.filter(_held_out(rows, Training(seed=seed)))
    assert held_out.height
    assert set(held_out["src_ip"]).isdisjoint(rows.filter(type="Spam")["src_ip"])


def test_without_labels_flows_can_be_scored_but_raise_no_incidents_of_their_own():
    model = tocsin.train(table(ordinary(8)))
    assert set(model.score(table(LATER)).filter(dst_port=5222)["category"]) == {"unknown"}
    assert "classified" not in {incident.kind for incident in judge(LATER, model)}


def test_the_lstm_reorders_only_the_uncertain_flows(tmp_path):
    pytest.importorskip("torch")
    tocsin.train(table(TRAINING[::2]), method="logistic", sequences=True).save(tmp_path / "m")
    model = tocsin.load(tmp_path / "m")
    cascade = model.classifier.scorer
    matrix = model.classifier.encoding.matrix(features(model.flows.view, LATER))
    first, second = cascade.first.score(matrix[:, : cascade.width]), cascade.score(matrix)
    unsure = (first > cascade.low) & (first < cascade.high)
    assert unsure.any()
    assert np.array_equal(first != second, unsure)
    assert ("classified", "medium", "10.0.0.77") in told(judge(LATER, model))


def test_a_model_of_kdds_table_runs_on_flows_only_without_its_content_columns():
    def flood(source, at):
        return [probe(at + n / 50, source, "10.0.0.8", 139) for n in range(100)]

    rows = pl.concat(
        features(KDD, flows).select(*KDD.meanings, label=pl.lit(label))
        for label, flows in (("normal", ordinary(8)), ("neptune", flood("10.0.0.66", 0)))
    ).with_columns(pl.lit(0).alias(name) for name in kdd.FEATURES[9:22])
    later = ordinary(2, 24, 1) + flood("10.0.0.77", 25 * HOUR)
    whole = tocsin.train(rows, method="boosted-trees")
    for use in (lambda: whole.score(table(later)), lambda: judge(later, whole)):
        with pytest.raises(tocsin.TocsinError, match=r"not give 13 of its 41 .*--for-traffic"):
            use()
    model = tocsin.train(rows, method="boosted-trees", for_traffic=True)
    assert (model.score(table(later)).filter(dst_port=139)["verdict"] == "attack").mean() > 0.9
    assert ("classified", "low", "10.0.0.77") in told(judge(later, model))
    assert model.score(rows).columns == ["verdict", "score", "p_value", "category"]
    used = {feature.name for feature in model.classifier.encoding.features}
    assert "count" in used and not used & {"wrong_fragment", "urgent"}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (table(spam(DESKS[0], 0)), {}, 'No label means benign: the flows have "spam"'),
        (table(ordinary(1)), {"label": "label"}, "No flow has a label"),
        (table(ordinary(1)), {"method": "hybrid"}, "needs labelled attacks"),
        (table(ordinary(1)[:3]), {}, "at least 10 benign"),
        (table(port_scan()), {}, "200, 0 are left without the attacks"),
        (connections(), {"sequences": True}, "needs traffic"),
        (connections(), {"for_traffic": True}, "needs a table with KDD's columns"),
    ],
)
def test_bad_input_says_what_to_do(data, options, message):
    with pytest.raises(tocsin.TocsinError, match=message):
        tocsin.train(data, **options)


def test_a_model_of_traffic_refuses_a_plain_table(model):
    with pytest.raises(tocsin.TocsinError, match="trained on traffic"):
        model.score(connections())
