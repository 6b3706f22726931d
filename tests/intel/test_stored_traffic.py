"""A new indicator is matched against all that a state directory holds, however old."""

import json
from functools import partial

import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.intel.test_hits import JA3, answer, event
from tests.sensor.rig import running
from tests.traffic import CLIENT, OUTSIDE, SERVER, batch, talk
from tocsin.api.detection import plan
from tocsin.records.events.http import HTTP
from tocsin.records.events.tls import TLS
from tocsin.runtime import history
from tocsin.sensor import reloading, schedule
from tocsin.state.directory import State

DAY = 86_400


def day(number, server="198.51.100.1"):
    return batch([talk(number * DAY + 60 * n, CLIENT, server, 443) for n in range(3)]).flows


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Its one contact with OUTSIDE has left the horizon."""
    monkeypatch.setattr(history, "HORIZON_MINUTES", 2)
    for flows in (day(0, OUTSIDE), day(5), day(10)):
        assert not tocsin.detect(flows, state=tmp_path / "state")
    return tmp_path / "state"


@pytest.fixture
def feed(tmp_path):
    (path := tmp_path / "feed.txt").write_text("192.0.2.1\n")
    return path


def test_detect_reports_an_old_contact_once_and_keeps_it(folder, feed):
    assert not tocsin.detect(day(11), state=folder, intel=feed)
    feed.write_text(f"{OUTSIDE} # Bot\n")
    (hit,) = tocsin.detect(day(12), state=folder, intel=feed)
    assert (hit.sources, hit.targets, hit.flows) == ([CLIENT], [OUTSIDE], 3)
    feed.write_text(f"{OUTSIDE} # Bot\n192.0.2.1\n")
    assert not tocsin.detect(day(13), state=folder, intel=feed)
    assert [it.id for it in tocsin.incidents(folder)] == [hit.id]


def test_traffic_that_was_stored_without_the_feed_is_matched_later(folder, feed):
    feed.write_text(SERVER)
    assert not tocsin.detect(day(11), state=folder, intel=feed)
    for flows in (day(15, SERVER), day(20), day(25)):
        tocsin.detect(flows, state=folder)
    assert [it.targets for it in tocsin.detect(day(30), state=folder, intel=feed)] == [[SERVER]]


def test_old_answers_requests_and_hellos_are_matched_too(folder, feed):
    events = {HTTP: [event(host="bad.example", uri="/a.exe")], TLS: [event(ja3=JA3)]}
    with State.writing(folder) as state:
        state.events.add(batch(**answer("192.0.2.7"), events=events).events)
    feed.write_text(f"192.0.2.7\nhttp://bad.example/a.exe\n{JA3}\n")
    hits = tocsin.detect(day(11), state=folder, intel=feed)
    assert sorted(it.subject.split()[1] for it in hits) == ["dns", "fingerprint", "url"]
    assert [it.flows for it in hits if it.subject.endswith("url")] == [1]


def test_a_sensor_notices_a_changed_feed_and_survives_a_bad_one(
    folder, feed, tmp_path, monkeypatch
):
    monkeypatch.setattr(schedule, "ROUND_SECONDS", 0.02)
    monkeypatch.setattr(reloading, "_FEED_SECONDS", 0)
    (logs := tmp_path / "logs").mkdir()
    with (
        State.writing(folder) as state,
        running(state, partial(plan, intel=feed), follow=logs) as rig,
    ):
        rig.until(lambda: True)
        feed.write_text("<html>Denied</html>")
        rig.until(lambda: rig.metric('failing{part="reload"}'))
        feed.write_text(f"{OUTSIDE} # Bot\n")
        rig.until_found()
    (hit,) = tocsin.incidents(folder)
    assert hit.summary.endswith("listed in feed.txt (Bot).")


def test_the_command_takes_several_feeds(tmp_path, feed):
    (other := tmp_path / "other.csv").write_text(f"ip,malware\n{OUTSIDE},Bot\n")
    tocsin.read_flows(day(0, OUTSIDE)).write_parquet(flows := tmp_path / "flows.parquet")
    arguments = ["detect", flows, "--intel", feed, "--intel", other, "--format", "jsonl"]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert json.loads(result.stdout)["summary"].endswith("listed in other.csv (Bot).")
