import json
import shutil
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tocsin
from benchmarks.busy_site import flows_and_events
from tests.command_line import app
from tests.hunting.samples import (
    COMMAND,
    DESKS,
    DROP,
    HOSTILE,
    INFECTED,
    NEXT,
    POPULAR,
    TUNNEL,
    said,
    site,
    store,
)
from tests.state.samples import NOON, incident
from tests.traffic import SERVER, START, batch, calls, talk
from tocsin.cli import hunt
from tocsin.hunting import rollups
from tocsin.hunting.host_risk import host_risks
from tocsin.hunting.scope import Scope
from tocsin.hunting.views import VIEWS
from tocsin.records.address import to_text
from tocsin.records.detection import Detection
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.state import rollups as saved
from tocsin.state.directory import Retention, State
from tocsin.triage.risk import risks

FIRST_ROWS = {
    "channels": {"src_ip": INFECTED, "dst_ip": COMMAND, "flows": 60},
    "beacons": {"dst_ip": COMMAND, "period": 60, "jitter": 0},
    "long-connections": {"dst_ip": TUNNEL, "duration": 2400},
    "rare-destinations": {"dst_ip": COMMAND, "hosts": 1, "flows": 60},
    "rare-tls-clients": {"fingerprint": "odd", "src_ip": NEXT, "hosts": 1},
    "rare-user-agents": {"user_agent": HOSTILE, "dst_ip": COMMAND},
    "first-seen": {"domain": "drop.net", "first_seen": START + timedelta(seconds=1000)},
    "new-services": {"dst_ip": NEXT, "dst_port": 445, "src_ip": INFECTED},
    "uploads": {"src_ip": NEXT, "name": "up.drop.net", "src_bytes": 5_000_000, "flows": 2},
    "downloads": {"content": "program", "uri": "/a.png", "declared": "image/png"},
    "logins": {"user": "admin", "dst_ip": NEXT, "succeeded": 1, "failed": 3},
    "lateral": {"src_ip": INFECTED, "dst_ip": NEXT, "user": "admin", "did": "wrote ADMIN$\\a.exe"},
    "top-talkers": {"address": NEXT, "flows_opened": 4, "flows_received": 1},
}


@pytest.mark.parametrize("view", VIEWS)
def test_each_view_puts_its_suspect_first(view, stored):
    (row,) = tocsin.hunt(view, state=stored, limit=1).to_dicts()
    assert {name: row[name] for name in FIRST_ROWS[view]} == FIRST_ROWS[view]


def test_the_help_lists_every_view():
    assert tuple(VIEWS) == hunt.VIEWS


def test_an_empty_directory_has_empty_views(tmp_path):
    with State.writing(tmp_path):
        assert not any(len(tocsin.hunt(view, state=tmp_path)) for view in VIEWS)
        assert tocsin.hosts(state=tmp_path, measurements=True).is_empty()


def test_a_host_or_a_period_does_not_make_the_usual_rare_or_new(stored):
    own = tocsin.hunt("rare-destinations", state=stored, host=INFECTED)
    assert own.select("domain", "hosts", "flows").rows() == [(None, 1, 60), ("news.com", 5, 7)]
    later = tocsin.hunt("first-seen", state=stored, since=START + timedelta(seconds=500))
    assert later["dst_ip"].to_list() == [DROP]
    sent = tocsin.hunt("uploads", state=stored, since=START + timedelta(seconds=1500))
    assert sent["src_bytes"].to_list() == [2_000_000]


def test_hosts_say_who_they_are(stored):
    rows = {row["address"]: row for row in tocsin.hosts(state=stored).to_dicts()}
    found = tocsin.incidents(stored)
    assert set(rows) == {*DESKS, SERVER}  # Not the address that was probed in vain.
    assert next(iter(rows)) == INFECTED
    first = rows[INFECTED]
    assert first["risk"] == risks(found)[INFECTED] > 0
    assert first["incidents"] == [it.id for it in found if INFECTED in it.sources + it.targets]
    assert (first["names"], set(first["users"])) == (["pc-23"], {"alice", "admin"})
    assert (first["mac"], first["first_seen"]) == ("00:00:00:00:00:23", START)
    assert (rows[NEXT]["names"], rows[NEXT]["users"]) == (["pc-24"], [])
    assert rows[SERVER]["names"] == ["fs1", "files.corp.example"]
    assert rows[DESKS[0]]["names"] == ["pc-21"]
    assert rows[SERVER]["role"] == "file_server"


def test_an_incident_and_the_list_of_hosts_name_the_same_users(tmp_path):
    logins = [
        (SERVER, "kerberos", None, "Ann@CORP.EXAMPLE"),
        (SERVER, "ssh", None, "root"),
        (SERVER, "kerberos", None, "PC-23$"),
        (SERVER, "ntlm", "smb", "Guest"),
        (SERVER, "ftp", None, "ftp"),
        (DROP, "ntlm", "http", "webmail"),
        (DROP, "imap", None, "mailbox"),
    ]
    events = [
        said(n, INFECTED, server, 445, protocol=protocol, carrier=carrier, user=user, success=True)
        for n, (server, protocol, carrier, user) in enumerate(logins)
    ]
    (found,) = store(tmp_path, batch(calls(INFECTED, COMMAND), events={LOGIN: events}))
    (users,) = tocsin.hosts(state=tmp_path, host=INFECTED)["users"].to_list()
    assert users == found.users[INFECTED] == ["ann", "root"]


def test_what_a_suspect_server_sent_comes_before_everyday_downloads(tmp_path):
    def fetched(server, port, content, size):
        return said(1, INFECTED, server, port, response_content=content, response_bytes=size)

    requests = [
        fetched(POPULAR, 80, "archive", 900_000),
        fetched(POPULAR, 80, "binary", 5_000),
        fetched(COMMAND, 4444, "binary", 5_000),
    ]
    store(tmp_path, batch(calls(INFECTED, COMMAND), events={HTTP: requests}))
    found = tocsin.hunt("downloads", state=tmp_path).select("dst_ip", "content")
    assert found.rows() == [(COMMAND, "binary"), (POPULAR, "archive")]


def test_a_remote_call_on_a_port_that_the_server_chose_is_lateral(tmp_path):
    call = said(1, INFECTED, NEXT, 49_154, interface="IWbemServices", operation="ExecMethod")
    store(tmp_path, batch([talk(0, INFECTED, NEXT, 135)], events={RPC: [call]}))
    found = tocsin.hunt("lateral", state=tmp_path).select("dst_port", "did")
    assert found.rows() == [(49_154, "called IWbemServices.ExecMethod"), (135, None)]


def test_risk_follows_new_incidents_and_verdicts(tmp_path):
    with State.writing(tmp_path) as state:

        def risk():
            rows = host_risks(Scope(state)).filter(pl.col("risk") > 0)
            return {to_text(address): it for address, it in rows.select("address", "risk").rows()}

        both = [incident(0), incident(1, "10.0.0.2")]
        state.incidents.put(both[:1])
        assert risk() == risks(both[:1])
        state.incidents.put(both[1:])
        assert risk() == risks(both)
        tocsin.feedback(tmp_path, both[0].id, "false")
        assert risk() == risks(both[1:])


def test_rollups_give_what_the_rows_themselves_give(tmp_path, monkeypatch):
    """However segments are cut, and for a period that cuts one."""
    parts = [flows_and_events(400, n, NOON + timedelta(hours=n), 3600) for n in range(3)]
    with State.writing(tmp_path) as state:
        for flows, events in parts:
            state.flows.add(flows)
            state.events.add(events)

        def answers():
            for period in ({}, {"since": NOON + timedelta(minutes=30)}):
                yield tocsin.hosts(state=tmp_path, **period)
                yield from (tocsin.hunt(view, state=tmp_path, **period) for view in VIEWS)

        plain = list(answers())
        assert not state.rollups.folder.exists() and sum(map(len, plain)) > 3000
        monkeypatch.setattr(saved, "MIN_ROWS", 1)
        state.rollups.keep_up(rollups.ALL)
        for expected, found in zip(plain, answers(), strict=True):
            assert_frame_equal(found, expected)
        stored = sum(it.bytes for it in (*state.flows.segments(), *state.events.segments()))
        state.retention = Retention(gigabytes=(stored + 1) / 1e9)  # No room for the rollups.
        state.expire()
        assert len(state.flows.segments()) < len(parts)
        state.flows.expire(float("inf"))
        state.events.expire(float("inf"))
        state.rollups.keep_up(rollups.ALL)
        assert not list(state.rollups.folder.iterdir())


def test_a_later_capture_keeps_the_earlier_ones_channels_and_home(tmp_path):
    store(tmp_path, batch(calls("192.0.2.5", COMMAND)), home="192.0.2.0/24")
    store(tmp_path, batch(calls("10.0.0.5", DROP, at=30 * 86_400)))
    assert set(tocsin.hunt("beacons", state=tmp_path)["dst_ip"]) == {COMMAND, DROP}
    assert set(tocsin.hunt("top-talkers", state=tmp_path)["address"]) == {"192.0.2.5", "10.0.0.5"}


def test_inputs_give_what_their_directory_gives(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    found = tocsin.hunt("uploads", tocsin.read_flows(state=stored))
    assert_frame_equal(found, tocsin.hunt("uploads", state=stored))
    assert not list(tmp_path.glob("tocsin-*/tocsin.db"))


def test_a_log_without_flows_has_hosts(tmp_path):
    store(tmp_path, replace(site(), flows=batch().flows))
    assert set(DESKS) <= set(tocsin.hosts(state=tmp_path)["address"])


def test_measurements_are_flat_tables_with_every_signal(stored, tmp_path):
    for command in (["hunt", "channels"], ["hosts"]):
        app(
            [*command, "--state", str(stored), "-o", str(tmp_path / "a.csv")], standalone_mode=False
        )
        first = pl.read_csv(tmp_path / "a.csv").row(0, named=True)
        assert first["channel.timer"] == 1 and first["log_odds"] > 0


def test_the_terminal_gets_text_and_programs_get_lines_of_json(stored, capsys):
    app(["hunt", "rare-user-agents", str(stored)], standalone_mode=False)
    text = capsys.readouterr().out
    assert "\\x1b[2J" in text and "\x1b" not in text
    app(["hosts", "--state", str(stored), "--format", "jsonl"], standalone_mode=False)
    first = json.loads(capsys.readouterr().out.splitlines()[0])
    assert (first["address"], first["first_seen"]) == (INFECTED, "2024-05-06T08:00:00.000000Z")


def test_explain_reads_a_directory(stored):
    explanation = tocsin.explain(INFECTED, state=stored)
    assert explanation.flows_opened == 63
    assert {it.id for it in explanation.detection} >= {
        it.id for it in tocsin.incidents(stored) if INFECTED in it.sources
    }


def test_owners_and_countries_come_from_the_users_files(stored, tmp_path, monkeypatch):
    writers, netaddr = pytest.importorskip("mmdb_writer"), pytest.importorskip("netaddr")
    records = {
        "as": {"autonomous_system_organization": "Drop"},
        "geo": {"country": {"iso_code": "NZ"}},
    }
    for name, record in records.items():
        writer = writers.MMDBWriter()
        writer.insert_network(netaddr.IPSet(["198.51.100.0/24", "10.0.0.0/8"]), record)
        writer.to_db_file(str(tmp_path / name))
    store(
        folder := shutil.copytree(stored, tmp_path / "state"),
        batch([talk(9, NEXT, "2001:db8::1", 1)]),
    )
    files = [tmp_path / name for name in records]
    found = tocsin.hunt("first-seen", state=folder, mmdb=files).drop_nulls("owner")
    assert found.select("dst_ip", "owner", "country").rows() == [(DROP, "Drop", "NZ")]
    monkeypatch.setenv("TOCSIN_MMDB", str(files[0]))
    assert tocsin.hosts(state=stored, host=DROP)["owner"].to_list() == ["Drop"]
    assert not tocsin.hosts(state=stored)["owner"].count()
    with pytest.raises(tocsin.TocsinError, match="is not an MMDB file"):
        tocsin.hosts(state=stored, mmdb=__file__)


def test_a_detection_is_a_frame_and_shows_itself():
    incidents = [incident(summary=HOSTILE)]
    detection = Detection(incidents, "10/8", {"dga": "the input has no DNS"}, NOON, NOON, 60)
    assert detection.to_frame().select("sources", "summary").rows() == [(["10.0.0.1"], HOSTILE)]
    page = detection._repr_html_()
    assert "&lt;img" in page and "no DNS" in page and "<img" not in page and "\x1b" not in page
    assert replace(detection, incidents=[]).to_frame().schema == detection.to_frame().schema
