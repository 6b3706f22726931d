from tests.sensor.rig import running
from tests.sources import eve_samples
from tests.sources.zeek_samples import LOGS, as_json, conn, write_logs
from tocsin import read_events
from tocsin.records.batch import concat_batches
from tocsin.records.events.login import LOGIN
from tocsin.records.events.smb import SMB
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
