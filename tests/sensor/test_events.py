import pytest

from tests.sensor.rig import running
from tests.sources import eve_samples
from tests.sources.zeek_samples import LOGS, SUBJECT, as_json, conn, write_logs
from tocsin import read_events
from tocsin.records.batch import concat_batches
from tocsin.records.events.login import LOGIN
from tocsin.records.events.smb import SMB
from tocsin.records.events.tls import TLS
from tocsin.sensor.live import held_events
from tocsin.sensor.live.logs import Logs
from tocsin.sources.format import Reading


def test_the_sensor_stores_the_events_that_files_give_and_a_copy_adds_none(state, tmp_path):
    logs = write_logs(tmp_path / "logs")
    write_logs(logs / "copy", as_json, {"ssh": LOGS["ssh"]})
    with running(state, follow=logs) as rig:
        rig.until(lambda: state.events.segments(LOGIN))
    for name in ("tls", "http", "login", "smb", "alert"):
        assert read_events(state=state.path, type=name).equals(read_events(logs, type=name))


def test_notes_and_open_connections_outlast_a_restart(state, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    given, waiting = [], []
    for number, event in enumerate(eve_samples.EVENTS[9:11]):  # A share, then a write to it.
        (logs / f"eve{number}.json").write_text(eve_samples.as_text([event]), encoding="utf-8")
        flow = conn(0, 1, 443, duration=3600.0 * (number + 1), orig_ip_bytes=1000 * (number + 1))
        write_logs(logs, logs={("open_conn", "conn")[number]: [flow]})
        with Logs(logs, Reading(), state) as source:
            given += source.finish()
            waiting.append(concat_batches(source.snapshot()[1]).flows["src_bytes"].to_list())
            state.checkpoint.move_bookmark(source.bookmark())
    assert concat_batches(given)[SMB]["action", "share"].rows() == [
        ("connect", "ADMIN$"),
        ("write", "ADMIN$"),
    ]
    assert (waiting, concat_batches(given).flows["src_bytes"].to_list()) == ([[1000], []], [2000])


@pytest.mark.parametrize("crashes", [False, True])
def test_a_certificate_that_is_logged_after_its_handshake_is_joined(
    state, tmp_path, monkeypatch, crashes
):
    monkeypatch.setattr(held_events, "HOLD_SECONDS", 3600)
    logs = write_logs(tmp_path / "logs", logs={"ssl": LOGS["ssl"][:1]})
    source = Logs(logs, Reading(), state)
    assert concat_batches(source.take())[TLS].is_empty()
    assert concat_batches(source.snapshot()[1])[TLS]["subject"].to_list() == [None]
    if crashes:
        state.checkpoint.move_bookmark(source.bookmark())
        source.__exit__()
        source = Logs(logs, Reading(), state)
    write_logs(logs, logs={"x509": LOGS["x509"]})
    source._files.request_scan()  # New files are otherwise looked for twice a second.
    monkeypatch.setattr(held_events, "HOLD_SECONDS", 0)
    with source:
        assert concat_batches(source.take())[TLS]["subject"].to_list() == [SUBJECT]
        assert concat_batches(list(source.finish()))[TLS].is_empty()


def test_few_events_are_held(state, tmp_path, monkeypatch):
    monkeypatch.setattr(held_events, "HOLD_SECONDS", 3600)
    monkeypatch.setattr(held_events, "MAX_HELD_EVENTS", 1)
    logs = write_logs(tmp_path / "logs", logs={"ssl": LOGS["ssl"][:2]})
    with Logs(logs, Reading(), state) as source:
        assert concat_batches(source.take())[TLS].height == 2
