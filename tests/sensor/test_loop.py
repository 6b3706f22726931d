"""The loop, in this process: stories, the horizon, settings, models and failures."""

from dataclasses import replace
from functools import partial
from random import Random
from threading import Event

import pytest

from benchmarks.sensor_rig import detected
from tests.sensor.rig import MORNING, append, probes, running, statuses, stored
from tocsin.api.detection import plan
from tocsin.detectors.detector import Detector
from tocsin.detectors.scan import Scan
from tocsin.features.summary import Summary
from tocsin.records.finding import Severity
from tocsin.runtime import history
from tocsin.runtime.pipeline import Pipeline
from tocsin.sensor import maintenance, schedule
from tocsin.sensor.service import adopt
from tocsin.state.directory import State
from tocsin.state.incidents import Filter
from tocsin.triage.allow_list import Allowance
from tocsin.triage.settings import Settings

DAY = 86_400


@pytest.fixture
def log(tmp_path):
    return append(tmp_path / "conn.log", [])


def scans_only(model, *others, settings=Settings()):  # noqa: B008
    return Pipeline([Scan(), *others], settings)


def test_it_ends_with_the_incidents_of_detect_across_a_restart(state, log, rows):
    third = len(rows) // 3
    with running(state, follow=log) as rig:
        for count in (third, 2 * third):
            append(log, rows[count - third : count])
            rig.until(lambda count=count: rig.metric('read_total{unit="flows"}') == count)
    append(log, rows[2 * third :])
    with running(state, follow=log) as rig:
        rig.until(lambda: True)
    assert stored(state) == detected(log)
    assert len(stored(state)) >= 2
    assert sum(segment.flows for segment in state.flows.segments()) == len(rows)
    assert state.runs.recent()[0].detection.unjudged["dga"]


def test_an_incident_opens_grows_and_closes_under_one_id(state, log, monkeypatch):
    monkeypatch.setattr(schedule, "HOUSEKEEPING_SECONDS", 0)
    with running(state, scans_only, follow=log) as rig:
        append(log, probes())
        (first,) = rig.until_found()
        append(log, probes(start=MORNING + 60, ports=range(200, 300)))
        rig.until(lambda: state.incidents[first.id].flows == 299)
        assert statuses(state) == ["open"]
        append(log, probes("10.0.0.8", MORNING + 3600, ports=[80]))
        rig.until(lambda: statuses(state) == ["closed"])


def test_a_story_keeps_its_id_and_its_start_past_the_horizon(state, log, monkeypatch):
    monkeypatch.setattr(history, "HORIZON_MINUTES", 2)
    monkeypatch.setattr(history, "_PIECE_MINUTES", 1)
    with running(state, scans_only, follow=log) as rig:
        append(log, probes("10.0.0.7", MORNING - 3600))
        rig.until_found()
        for start in range(MORNING, MORNING + 3 * DAY, DAY // 2):
            append(log, probes(start=start))
            rig.until(lambda at=start: state.incidents.page(order="newest")[0].end.timestamp() > at)
    going_on, forgotten = state.incidents.page(order="newest")
    assert int(going_on.start.timestamp()) == MORNING
    assert (forgotten.status, forgotten.flows) == ("closed", 199)
    assert sum(len(piece.minutes) for piece in state.checkpoint.pieces()) == 2


def test_what_later_traffic_explains_is_withdrawn(state, log):
    with running(state, scans_only, follow=log) as rig:
        append(log, probes())
        rig.until_found()
        talks = [
            line.replace("\t0\t0\tREJ\t1\t44\t1\t40", "\t500\t500\tSF\t9\t900\t9\t900")
            for line in probes()
        ]
        append(log, talks)
        rig.until(lambda: statuses(state) == ["withdrawn"])
    assert detected(log) == {}


def test_a_scan_is_reported_while_the_whole_horizon_is_still_being_judged(state, log, monkeypatch):
    class Slow(Detector):
        name, reads, busy, free = "slow", Scan.reads, Event(), Event()

        def screen(self, shard, site):
            return shard.unmerged(*self.reads)

        def judge(self, *arguments):
            self.busy.set()
            self.free.wait(120)
            self.busy.clear()
            return []

    monkeypatch.setattr(schedule, "FULL_PASS_WAIT_SECONDS", 0)
    append(log, probes(ports=[999]))
    with running(state, lambda model: scans_only(model, Slow()), follow=log) as rig:
        rig.until(Slow.busy.is_set)
        append(log, probes())
        rig.until_found()
        assert Slow.busy.is_set()
        Slow.free.set()
    assert statuses(state) == ["open"]


class Crashing(Scan):
    name = "crashing"

    def screen(self, shard, site):
        return 1 / 0


class Unreadable(Scan):
    name = "unreadable"
    reads = (Summary("odd", lambda batch: 1 / 0, ("minute",), {}, "minute"),)


@pytest.mark.parametrize(
    ("broken", "part"), [(Crashing, "detector crashing"), (Unreadable, "summary odd")]
)
def test_a_failing_detector_is_reported_and_the_rest_go_on(state, log, broken, part):
    append(log, probes())
    with running(state, lambda model: scans_only(model, broken()), follow=log) as rig:
        rig.until_found()
        rig.until(lambda: rig.metric(f'failing{{part="{part}"}}'))
    assert "ZeroDivisionError" in state.notes.get("health")["problems"][0]


def test_an_exception_reaches_the_running_sensor_and_can_be_undone(state, log):
    console = State(state.path)
    with running(state, scans_only, follow=log) as rig:
        append(log, probes())
        rig.until_found()
        granted = console.exceptions.add(Allowance(source="10.0.0.0/28"))
        append(log, probes("10.0.0.8"))
        rig.until(lambda: state.runs.recent() and state.runs.recent()[0].detection.allowed == 2)
        assert state.incidents.count() == 0
    console.exceptions.undo(granted.number)
    assert stored(state) == detected(log)


def test_a_reload_applies_new_settings_and_survives_bad_ones(state, log, tmp_path):
    (config := tmp_path / "tocsin.toml").write_text("")
    append(log, probes())
    with running(state, partial(plan, config=config), follow=log) as rig:
        rig.until_found()
        config.write_text("allow = 3")
        rig.signals.reload.set()
        rig.until(lambda: rig.metric('failing{part="reload"}'))
        config.write_text('[[allow]]\nsource = "10.0.0.9"')
        rig.signals.reload.set()
        rig.until(lambda: statuses(state) == ["withdrawn"] and rig.metric("healthy"))


def test_it_learns_a_baseline_and_changes_over_to_it(state, log, rows, monkeypatch):
    append(log, rows)
    with running(state, follow=log) as rig:
        before = rig.until(lambda: stored(state))
        maintenance.learn_first_baseline(state, plan())
        assert state.models.active is None
        monkeypatch.setattr(maintenance, "LEARNING_MINUTES", 10)
        maintenance.learn_first_baseline(state, plan())
        name = rig.until(lambda: state.notes.get("health")["model"])
    assert state.models.load(name).baseline.usual
    assert stored(state).keys() >= before.keys()

    state.models.roll_back()
    maintenance.learn_first_baseline(state, plan())
    assert state.models.active is None
    given = replace(state.models.load(name), provenance={"by": "hand"})
    adopt(given, state)
    assert state.models.active not in (None, name)
    state.models.promote(name)
    adopt(given, state)
    assert state.models.active == name


def test_its_own_baseline_makes_no_accusation_routine(state, log):
    def row(second, host, server, port, sent):
        ends = f"10.0.0.{host}\t{40_000 + second % 9000}\t{server}\t{port}"
        sizes = f"{sent}\t900\tSF\t9\t{sent + 400}\t9\t1300"
        return f"{MORNING + second}\tC{second}-{host}\t{ends}\ttcp\t-\t1\t{sizes}\n"

    random = Random(0)
    append(log, [row(second, 99, "203.0.113.9", 4444, 200) for second in range(0, DAY, 60)])
    for host in range(10, 30):
        times = random.sample(range(DAY), 100)
        append(log, [row(t, host, f"198.51.100.{t % 200}", 443, t % 5000) for t in times])
    with running(state, follow=log) as rig:
        (before,) = rig.until(lambda: state.incidents.page(Filter(host="203.0.113.9")))
        maintenance.learn_first_baseline(state, plan())
    model = state.models.load(state.models.active)
    assert (model.baseline.habits, len(model.baseline.channels.ports)) == ((), 0)
    assert detected(log, model=model)[before.id].level == before.level >= Severity.MEDIUM


def test_chores_run_beside_the_loop(state, log, monkeypatch):
    monkeypatch.setattr(maintenance, "JOB_SECONDS", 0.05)
    noting = {"noting": lambda state, pipeline: state.notes.put("seen", pipeline.detectors[0].name)}
    monkeypatch.setattr(maintenance, "JOBS", {"dividing": lambda *given: 1 / 0} | noting)
    with running(state, scans_only, follow=log) as rig:
        assert rig.until(lambda: state.notes.get("seen")) == "scan"
        rig.until(lambda: rig.metric('failing{part="dividing"}'))
