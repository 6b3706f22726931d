import io
import logging

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.sources import eve_samples
from tests.sources.zeek_samples import CLIENT, LOGS, SECRET, as_json, as_tsv, row, write_logs
from tocsin.outputs.events import listing
from tocsin.records.events.known import BUILT_IN, event_type
from tocsin.simulation.scenario import write_office
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

CONTRACT = {
    "dns": "name type rcode answers",
    "tls": "server_name ja3 ja4 version alpn subject issuer",
    "http": "method host uri user_agent status",
    "login": "protocol user success",
    "smb": "share path action",
    "rpc": "interface operation",
    "alert": "signature signature_id severity",
}
OF_LOGS = [type.name for type in BUILT_IN if type.name != "arp"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = write_logs(tmp_path_factory.mktemp("logs"))
    (folder / "eve.json").write_text(eve_samples.as_text(), encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def state(logs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept") / "state"
    for _ in range(2):
        tocsin.detect(logs, state=folder)
    return folder


@pytest.fixture(scope="module")
def events(state):
    return {name: tocsin.read_events(state, type=name) for name in OF_LOGS}


def test_each_type_has_the_columns_of_the_contract(events):
    for name, own in CONTRACT.items():
        wanted = f"time src_ip src_port dst_ip dst_port community_id {own}".split()
        assert set(wanted) <= set(events[name].columns)
    assert events["dns"]["type", "rcode", "src_ip"].rows() == [("A", "NOERROR", CLIENT)]
    assert set(events["announcement"]["mac"]) == {"02:00:00:00:00:01"}


def test_an_event_has_the_community_id_of_its_flow(logs, events):
    flows = tocsin.read_flows(logs)
    for name, port in {"http": 80, "login": 88}.items():
        ids = events[name].filter(dst_port=port)["community_id"]
        assert set(ids) == {flows.filter(dst_port=port)["community_id"].item()}


def test_the_state_has_the_input_once_after_two_runs(logs, state, events):
    batches = list(read_batches(logs, Reading()))
    for name, stored in events.items():
        assert stored.height == sum(batch[event_type(name)].height for batch in batches) > 0
    assert_frame_equal(events["login"], tocsin.read_events(logs, type="login"))
    assert_frame_equal(tocsin.read_flows(state=state), tocsin.read_flows(logs))
    assert len(run("flows", state).stdout.splitlines()) == 1 + len(LOGS["conn"])


def test_a_state_is_narrowed_as_an_input_is(logs, state):
    asked = {"since": "1700000005", "until": "1700000016", "host": "10.0.0.0/30"}
    part = tocsin.read_events(state=state, type="login", **asked)
    assert part.height == 6
    assert_frame_equal(part, tocsin.read_events(logs, type="login", **asked))
    with pytest.raises(tocsin.TocsinError, match="without other inputs"):
        tocsin.read_events(state, logs, type="login")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_files_of_events_read_back_exactly(state, events, suffix, tmp_path):
    for name, expected in events.items():
        run("events", "--state", state, "--type", name, "-o", path := tmp_path / f"e.{suffix}")
        assert_frame_equal(tocsin.read_events(path, type=name), expected)


def test_hostile_text_stays_text(tmp_path):
    request = row(0, 1, 80, trans_depth=1, method="\x1b[2J", uri="/", user_agent="=cmd|' /C calc'")
    logs = write_logs(tmp_path, as_json, {"http": [request]})
    table = pl.read_csv(io.StringIO(run("events", logs, "--type", "http").stdout))
    assert table["user_agent"].item().startswith("'=")
    (batch,) = read_batches(logs, Reading())
    _, line = listing(http := event_type("http"), batch[http])
    assert line.split()[2:5] == [f"{CLIENT}:50001", "10.0.0.2:80", "\\x1b[2J"]


def test_an_unknown_type_is_refused_with_the_known_ones(logs):
    with pytest.raises(tocsin.TocsinError, match="These are: dns, tls"):
        run("events", logs, "--type", "ssl")


@pytest.mark.parametrize("source", ["zeek", "zeek json", "eve"])
def test_planted_secrets_are_in_no_output_state_file_or_log(source, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    logs, out = tmp_path / "logs", tmp_path / "out"
    write_logs(logs, as_tsv if source == "zeek" else as_json, {} if source == "eve" else LOGS)
    if source == "eve":
        (logs / "eve.json").write_text(eve_samples.as_text(), encoding="utf-8")
    assert any(SECRET in path.read_text(encoding="utf-8") for path in logs.iterdir())
    out.mkdir()
    said = run("detect", logs, "--state", out / "state", "--report", out / "report.html").output
    said += "".join(run("events", out / "state", "--type", name).output for name in OF_LOGS)
    files = [path for path in out.rglob("*") if path.is_file()]
    tables = [pl.read_parquet(path) for path in files if path.suffix == ".parquet"]
    assert len(tables) > 6
    assert "token=***" in said
    texts = [said, caplog.text, *(str(table.rows()) for table in tables)]
    texts += (path.read_bytes().decode("latin-1") for path in files)
    assert not any(SECRET.lower() in text.lower() for text in texts)


def test_detect_finds_in_frames_what_it_finds_in_their_input(tmp_path, caplog):
    write_office(path := tmp_path / "office.pcap", ["dns_tunnel", "arp_spoofing"], minutes=10)
    expected, flows = tocsin.detect(path).incidents, tocsin.read_flows(path)
    assert {"dns_tunnel", "arp_spoofing"} <= {incident.kind for incident in expected}
    tables = [tocsin.read_events(path, type=type) for type in BUILT_IN]
    path.unlink()
    assert tocsin.detect(flows).incidents == expected
    assert tocsin.detect(flows.to_pandas(), tables).incidents == expected
    assert not caplog.text
    assert "dns_tunnel" in tocsin.detect(flows.clone()).unjudged
    assert "has no events" in caplog.text
