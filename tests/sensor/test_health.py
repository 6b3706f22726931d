"""The sensor does not look well while it is blind."""

import shutil
import subprocess

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.exports.messages import data, message
from tests.sensor.rig import append, probes, running
from tests.sensor.test_collector import FIELDS, PROBES, TEMPLATE, send
from tocsin.console.health import pulse
from tocsin.records.tally import Tally
from tocsin.sensor import input_monitor
from tocsin.sensor.health import SensorHealth
from tocsin.sensor.input_monitor import InputMonitor
from tocsin.sensor.metrics import METRICS, Metrics

RECORDS = message(9, data(FIELDS, *PROBES))


def problem(rig):
    return " ".join(rig.state.notes.get("health")["problems"])


@pytest.mark.parametrize(
    ("payload", "exporters", "cause"),
    [
        (b"not an export at all, by any means", (), "not_an_export"),
        (TEMPLATE, ("127.0.0.2",), "exporter_not_allowed"),
        (RECORDS, (), "could be used"),  # It lacks its template.
    ],
)
def test_a_collector_that_can_use_nothing_is_failing(state, payload, exporters, cause):
    with running(state, listen="127.0.0.1:0", exporters=exporters) as rig:
        rig.until(lambda: True)
        send(rig.opened.collector, [payload] * 3)
        rig.until(lambda: cause in problem(rig))
        assert pulse(state).status == "failing"
        send(rig.opened.collector, [TEMPLATE, RECORDS], "127.0.0.2")
        rig.until(lambda: pulse(state).status == "watching")
        assert rig.metric("unusable_total") == 3 * (payload != RECORDS)


@pytest.mark.parametrize("content", [b"Some words.\n", bytes(range(1, 256)), b"\xff\xfe\0" * 99])
def test_a_folder_without_a_readable_log_is_failing(state, tmp_path, content):
    (folder := tmp_path / "logs").mkdir()
    (folder / "today").write_bytes(content)
    with running(state, follow=folder) as rig:
        rig.until(lambda: "No file" in problem(rig))
        append(folder / "conn.log", probes())
        rig.until(lambda: rig.metric("healthy"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda log: log.write_text("Some words.\n"), "not a log"),
        (lambda log: append(log, ["damaged\n"] * 100), "is lost"),
        (lambda log: shutil.rmtree(log.parent), "No such file"),
    ],
)
def test_a_log_that_turns_unreadable_is_failing(state, tmp_path, spoil, cause):
    (tmp_path / "logs").mkdir()
    log = append(tmp_path / "logs" / "conn.log", probes())
    append(log.with_name("other.log"), probes(ports=[999]))
    with running(state, follow=log.parent) as rig:
        rig.until_found()
        assert rig.metric("healthy")
        spoil(log)
        rig.until(lambda: cause in problem(rig))


def test_lines_that_hold_no_traffic_are_silence(monkeypatch):
    monitor, tally = InputMonitor("a log"), Tally()
    tally.read["lines"] = 100
    monkeypatch.setattr(input_monitor.time, "monotonic", lambda: monitor._traffic_at + 1000)
    assert monitor.update(tally, {})
    assert "No traffic" in monitor.problem()


def test_heavy_drops_are_a_problem_until_they_pass(monkeypatch):
    monitor, tally = InputMonitor("an interface"), Tally()
    tally.read["packets"] = 1000
    monitor.update(tally, {"dropped_packets_total": 5000})
    assert "cannot keep up" in monitor.problem()
    later = input_monitor.time.monotonic() + 100
    monkeypatch.setattr(input_monitor.time, "monotonic", lambda: later)
    tally.read["packets"] = 1100
    monitor.update(tally, {"dropped_packets_total": 5000})
    assert monitor.problem() is None


@pytest.fixture
def exposition():
    health = SensorHealth("a test")
    for name in METRICS:
        health.set(name, 1, reason='odd "text"\n')
    return generate_latest(Metrics(health))


def test_every_metric_is_exposed(exposition):
    families = text_string_to_metric_families(exposition.decode())
    assert {it.name for family in families for it in family.samples} == {
        f"tocsin_{name}" for name in METRICS
    }


def test_the_metrics_pass_promtool(exposition, tool):
    command = [tool("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=exposition, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
