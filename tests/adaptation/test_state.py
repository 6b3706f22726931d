import json
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.learning.tables import connections
from tests.offices import DESKS, HOUR, judge, learn, logins, ordinary
from tests.traffic import batch, guessing, port_scan, talk
from tocsin.errors import TocsinError
from tocsin.features.summary_store import LocalStore
from tocsin.outputs.flows import format_flows
from tocsin.outputs.tables import plain_types
from tocsin.records.tally import Tally
from tocsin.runtime.adaptation import Adaptation
from tocsin.runtime.baseline_refresh import refresh_baseline
from tocsin.runtime.history import History
from tocsin.runtime.recording import detect_into
from tocsin.runtime.stored_traffic import StoredTraffic
from tocsin.runtime.tiers import assemble
from tocsin.sensor import adaptation as chore
from tocsin.state.directory import State
from tocsin.triage.settings import Settings

PIPELINE = assemble(Settings(), None, 5)
ATTACKS = port_scan("10.0.0.66", at=HOUR) + guessing("10.0.0.77", at=2 * HOUR)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout


def table(flows):
    return plain_types(format_flows(batch(flows).flows))


def backups(first, hours, **columns):
    return [
        talk(HOUR * hour + 90 * n, desk, "10.0.0.200", 873, 900_000 + n, 3_000, **columns)
        for hour in range(first, first + hours)
        for desk in DESKS
        for n in range(10)
    ]


def stored(folder, flows):
    detect_into(folder, PIPELINE, [batch(flows)], Tally())
    return State(folder)


def mark(state, kind, is_attack=True, label=""):
    (entry,) = (it for it in state.incidents.page() if it.kind == kind)
    state.verdicts.record(entry.id, is_attack, label)


@pytest.fixture
def state(tmp_path):
    return stored(tmp_path / "state", ordinary(8) + ATTACKS)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    connections(5).write_csv(folder / "rows.csv")
    for seed in (1, 2):
        tocsin.train(connections(seed), method="logistic").save(folder / f"{seed}.model")
    return folder


def test_a_verdict_becomes_a_class_that_finds_the_next_such_attack(state):
    assert "no verdict has anything" in run("model", "retrain", "--state", state.path)
    mark(state, "brute_force", label="SSH worm")
    assert run("model", "retrain", "--state", state.path).startswith("Promoted")
    model = state.models.load(state.models.active)
    later = ordinary(2, first=9, seed=1) + guessing("10.0.0.88", at=9 * HOUR, count=6)
    assert not [it for it in judge(later) if "10.0.0.88" in it.sources]
    (found,) = (it for it in judge(later, model) if it.kind == "classified")
    assert found.sources == ["10.0.0.88"] and "ssh worm" in found.summary
    assert "Promoted" in run("model", "show", "--state", state.path)


def test_confirmed_attacks_outlive_their_flows(state):
    mark(state, "brute_force")
    Adaptation(state).retrain()
    state.flows.expire(time.time() + 1)
    assert "Kept" in Adaptation(state).retrain()
    state = stored(state.path, ordinary(8, first=30) + port_scan("10.0.0.66", at=31 * HOUR))
    types = StoredTraffic(state, "context", ()).labelled_rows(None).facts["type"]
    assert (types == "attack").sum() == 60


def test_flagged_flows_are_never_benign_and_each_hosts_flows_are_capped(tmp_path):
    chatter = [talk(5 * n, "10.0.0.99", "10.0.0.5", 8081, 900 + n) for n in range(3000)]
    state = stored(tmp_path, ordinary(8) + ATTACKS + chatter)
    for entry in state.incidents.page():
        if "10.0.0.99" in entry.sources:
            state.verdicts.record(entry.id, False)
    lessons = StoredTraffic(state, "context", ()).labelled_rows(None)
    ports = lessons.where(pl.col("case") == "benign").rows["port"]
    assert set(ports) == {443, 445, 8081} and (ports == 8081).sum() == 300


def test_a_verdict_whose_flows_are_gone_teaches_nothing(state):
    state.flows.expire(time.time() + 1)
    state = stored(state.path, ordinary(8, first=30))
    mark(state, "brute_force")
    assert "Kept" in Adaptation(state).retrain() and Adaptation(state).drift()["sentences"]


def test_a_busy_network_is_sampled_by_whole_hosts(state, monkeypatch):
    everyone = StoredTraffic(state, "context", ()).recent
    monkeypatch.setattr("tocsin.runtime.stored_traffic._MAX_FLOWS", everyone.height)
    sample = StoredTraffic(state, "context", ()).recent
    assert 260 < sample.height < everyone.height
    assert sample.equals(everyone.filter(pl.col("src_ip").is_in(sample["src_ip"].implode())))


def test_active_learning_picks_unreviewed_incidents(state):
    assert "tried 200 ports" in run("model", "ask", "--state", state.path)
    mark(state, "scan")
    kinds = [it.kind for it in Adaptation(state).questions(5)]
    assert "brute_force" in kinds and "scan" not in kinds
    assert len(Adaptation(state).questions(1)) == 1


def test_drift_is_noted_for_the_console(state, tmp_path):
    calm = stored(tmp_path / "calm", ordinary(8, desks=[f"10.0.1.{n}" for n in range(1, 40)]))
    chore.adapt(calm, PIPELINE)
    assert "are like those of the hours before" in calm.notes.get("drift")["sentences"][0]
    state = stored(state.path, backups(6, 2))
    found = json.loads(run("model", "drift", "--state", state.path, "--format", "json"))
    assert found == state.notes.get("drift") and found["drifting"]


def test_maintenance_learns_each_verdict_once_and_respects_a_rollback(state, monkeypatch):
    monkeypatch.setattr(chore, "RETRAINING_SECONDS", 0)
    mark(state, "brute_force")
    chore.adapt(state, PIPELINE)
    assert state.models.active
    state.models.roll_back()
    chore.adapt(state, PIPELINE)
    assert state.models.active is None


def test_maintenance_refreshes_an_old_baseline_after_drift(tmp_path, monkeypatch):
    monkeypatch.setattr(chore, "REFRESHING_MINUTES", 10)
    flows = ordinary(8) + backups(6, 2)
    state = stored(tmp_path, flows)
    history = History(state.checkpoint)
    history.unsaved.append({it.name: it.rows(batch(flows)).collect() for it in PIPELINE.summaries})
    history.save(PIPELINE.summaries, [])
    state.models.promote(first := state.models.add(learn(ordinary(6))))
    for seconds, is_replaced in ((1e6, False), (1e6, False), (0, True)):
        monkeypatch.setattr(chore, "REFRESHING_SECONDS", seconds)
        chore.adapt(state, PIPELINE)
        assert (state.models.active != first) == is_replaced
    assert "Learned what is usual" in run("model", "show", "--state", state.path)


def test_a_refreshed_baseline_leaves_out_flagged_traffic_and_bounds_each_host():
    model = learn(ordinary(8))
    attack = [flow for hour in range(9, 17, 2) for flow in logins(hour, count=9)]
    flows = ordinary(8, first=9) + attack

    def own_levels(flows, suspects):
        with LocalStore(PIPELINE.summaries) as store:
            store.add(batch(flows))
            return refresh_baseline(model.baseline, store, (), suspects).usual.levels.own[:, :-3]

    clean, suspects = own_levels(ordinary(8, first=9), []), list(judge(flows, model))
    unnoticed = own_levels(flows, [])
    assert suspects and (own_levels(flows, suspects) <= clean).all()
    assert 0.5 < (unnoticed - np.maximum(clean, model.baseline.usual.levels.peers[:-3])).max() <= 1


def test_a_model_for_traffic_is_adapted_to_another_site(tmp_path):
    def guesses(host, hour):
        return guessing(host, at=hour * HOUR, count=12, label="guess")

    attacks = [flow for n in range(4) for flow in guesses(f"10.0.0.{90 + n}", n)]
    tocsin.train(table(ordinary(6, label="normal") + attacks)).save(tmp_path / "theirs")
    table(ordinary(8, seed=1, label="normal") + backups(0, 8, label="normal")).write_csv(
        tmp_path / "ours.csv"
    )
    assert "have drifted" in run("model", "drift", tmp_path / "theirs", tmp_path / "ours.csv")
    run("train", tmp_path / "ours.csv", "--from", tmp_path / "theirs", "-o", tmp_path / "ours")
    adapted = tocsin.load(tmp_path / "ours")
    assert (adapted.score(table(backups(9, 1)))["verdict"] == "attack").mean() < 0.05
    found = judge(ordinary(2, first=9) + guesses("10.0.0.88", 9), adapted)
    assert any(it.kind == "classified" and it.sources == ["10.0.0.88"] for it in found)
    table(backups(9, 1)).write_csv(tmp_path / "new.csv")
    asked = run("model", "ask", tmp_path / "theirs", tmp_path / "new.csv", "--count", 3)
    assert asked.count("10.0.0.200,873") == 3


def test_a_rollback_gives_exactly_the_earlier_scores(files, tmp_path):
    where = "--state", tmp_path / "state"

    def scores():
        run("model", "export", *where, "-o", tmp_path / "active")
        return run("score", tmp_path / "active", files / "rows.csv")

    first, second = (run("model", "add", files / f"{n}.model", *where).strip() for n in (1, 2))
    run("model", "promote", first, *where)
    before = scores()
    run("model", "promote", second, *where)
    assert scores() != before
    run("model", "rollback", *where)
    assert scores() == before == run("score", files / "1.model", files / "rows.csv")
    assert run("model", "list", *where).startswith(f"* {first}")
    with pytest.raises(TocsinError, match="is active"):
        run("model", "remove", first, *where)
    with pytest.raises(TocsinError, match="is named"):
        run("model", "promote", "../x", *where)


KILLED_AT_EACH_STEP = """
import os, signal, sys
from tocsin.api.models import load
from tocsin.runtime.adaptation import promote_successor
from tocsin.state.directory import State

parts, steps = load(sys.argv[2]).parts, iter(range(1, 100))

def dying(step):
    def trace(frame, event, function):
        if event == "c_return" and function.__name__ in ("execute", "write", "fsync", "__exit__"):
            if "tocsin/state/" in frame.f_code.co_filename and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
    return trace

for step in range(1, 100):
    if os.fork() == 0:
        state = State(sys.argv[1])
        name = state.models.active
        sys.setprofile(dying(step))
        promote_successor(state, name, parts, "", "")
        os._exit(0)
    print(status := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    input()
"""


def test_a_kill_at_any_step_of_a_promotion_leaves_one_whole_model_active(files, state):
    rows, models = connections(5), [tocsin.load(files / f"{n}.model") for n in (1, 2)]
    state.models.promote(state.models.add(models[0]))
    command = [sys.executable, "-c", KILLED_AT_EACH_STEP, state.path, files / "2.model"]
    served = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for status in map(int, child.stdout):
            scored = state.models.load(state.models.active).score(rows)
            served.append([scored.equals(model.score(rows)) for model in models].index(True))
            if status != -signal.SIGKILL:
                child.terminate()
                break
            child.stdin.write(b"\n")
            child.stdin.flush()
    assert status == 0 and served.count(0) > 5 and served[-1] == 1
