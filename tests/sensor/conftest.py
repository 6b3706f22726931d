import pytest

from benchmarks.sensor_rig import can_isolate, detected, zeek_rows
from tests.sensor.receivers import Receiver
from tocsin.runtime import stories
from tocsin.sensor import delivery, schedule
from tocsin.sensor.live import collector, held_events, log_files, logs
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(schedule, "ROUND_SECONDS", 0.02)
    monkeypatch.setattr(schedule, "FULL_PASS_DUTY_CYCLE", 1)
    monkeypatch.setattr(stories, "GROWTH_SECONDS", 0)
    monkeypatch.setattr(delivery, "_MIN_BACKOFF_SECONDS", 0.01)
    monkeypatch.setattr(delivery, "_MAX_BACKOFF_SECONDS", 0.05)
    monkeypatch.setattr(held_events, "HOLD_SECONDS", 0.1)
    monkeypatch.setattr(log_files, "_SCAN_SECONDS", 0)
    for source in (logs, collector):
        monkeypatch.setattr(source, "POLL_SECONDS", 0.02)


@pytest.fixture
def state(tmp_path):
    with State.writing(tmp_path / "state") as opened:
        yield opened


@pytest.fixture
def hook():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="session")
def office(tmp_path_factory):
    path = tmp_path_factory.mktemp("office") / "office.pcap"
    write_office(path, ["port_scan", "password_guessing", "dns_tunnel"], minutes=12)
    assert {it.kind for it in detected(path).values()} >= {"scan", "brute_force", "dns_tunnel"}
    return path


@pytest.fixture(scope="session")
def rows(office):
    return zeek_rows(office)


@pytest.fixture(scope="session")
def namespaces(tool):
    for program in ("unshare", "nsenter", "ip"):
        tool(program)
    if not can_isolate():
        pytest.skip("making namespaces takes root on Linux")
