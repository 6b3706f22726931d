"""Each type of indicator is found wherever traffic shows it, with its feed and description."""

import json
from datetime import timedelta
from random import Random

import pytest

import tocsin
from tests.traffic import CLIENT, OUTSIDE, SERVER, START, detect, query, talk, told
from tocsin.intel.loading import read_intel
from tocsin.records.address import to_number
from tocsin.records.events.http import HTTP
from tocsin.records.events.tls import TLS
from tocsin.simulation.office import WORKSTATIONS, look_up, remote
from tocsin.simulation.packets import write_pcap
from tocsin.simulation.wire import Wire

JA3, JA4 = "e7d705a3286e19ea42f587b344ee6865", "t13d1516h2_8daaf6152771_02713d6af862"


def event(**columns):
    ends = {"src_ip": to_number(CLIENT), "dst_ip": to_number(OUTSIDE), "dst_port": 443}
    return {"time": START, **ends, **columns}


def request(uri, host="bad.example"):
    return {"events": {HTTP: [event(host=host, uri=uri)]}}


def hello(**columns):
    return {"events": {TLS: [event(**columns)]}}


def answer(answers):
    return {"queries": [query(0, "cdn.example") | {"answers": answers}]}


def times_seen(hit):
    """A hit in events counts them in its evidence. Its `flows` are those that the input has."""
    counts = {it.name: it.value for it in hit.evidence}
    return counts.get("queries") or counts.get("times seen") or hit.flows


@pytest.fixture
def hits(tmp_path):
    def hits(indicator, traffic):
        (tmp_path / "feed.txt").write_text(f"{indicator} # Bot C2")
        return detect(**traffic, intel=read_intel(tmp_path))

    return hits


@pytest.mark.parametrize(
    ("indicator", "traffic", "severity"),
    [
        (OUTSIDE, {"flows": [talk(0, CLIENT, OUTSIDE, 443)]}, "high"),
        ("203.0.113.0/24", {"flows": [talk(0, CLIENT, OUTSIDE, 443)]}, "high"),
        (
            "bad.example",
            {"flows": [talk(0, CLIENT, OUTSIDE, 443, server_name="a.bad.example")]},
            "high",
        ),
        ("bad.example", {"queries": [query(0, "a.bad.example")]}, "medium"),
        ("203.0.113.0/24", answer(f"198.51.100.1,{OUTSIDE}"), "medium"),
        ("bad.example", answer("A.bad.example,198.51.100.1"), "medium"),
        ("bad.example", request("/"), "high"),
        ("bad.example", hello(server_name="a.bad.example"), "high"),
        ("http://bad.example/a.exe", request("/a.exe"), "high"),
        ("http://bad.example/a.exe", request("http://bad.example/a.exe?id=***"), "high"),
        ("http://203.0.113.9:81/a.exe", request("/a.exe", OUTSIDE), "high"),
        ("http://bad.example/get?id=abcdef", request("/get?id=***"), "medium"),
        (JA3, hello(ja3=JA3), "medium"),
        (JA4, hello(ja4=JA4), "medium"),
    ],
)
def test_a_hit_names_its_feed_and_description(hits, indicator, traffic, severity):
    (hit,) = found = hits(indicator, traffic)
    assert told(found) == [("watchlist", severity, CLIENT)]
    assert hit.summary.endswith("listed in feed.txt (Bot C2).")
    assert (hit.evidence[0].name, times_seen(hit)) == ("listed in feed.txt", 1)


def test_a_url_whose_values_were_not_compared_is_not_said_to_be_listed(hits):
    assert not hits("http://bad.example/get?id=7", request("/get?id=8"))  # Too short to be masked.
    (hit,) = hits("http://bad.example/get?id=7001", request("/get?id=***"))
    assert hit.summary == (
        f"{CLIENT} requested bad.example/get?id=***. The values at *** were not compared, "
        "but a URL like it is listed in feed.txt (Bot C2)."
    )


@pytest.mark.parametrize(
    ("indicator", "traffic"),
    [
        ("203.0.113.10", {"flows": [talk(0, CLIENT, OUTSIDE, 443)]}),
        ("bad.example", answer("notbad.example,198.51.100.1")),
        ("http://bad.example/a.exe", request("/b.exe")),
        ("http://bad.example/a.exe", request("/a.exe", "good.example")),
        ("http://bad.example/a.exe", {"queries": [query(0, "bad.example")]}),
        ("http://bad.example/get?id=1", request("/get?id=2")),
        (JA3, hello(ja3=JA3[::-1], server_name=JA3)),
    ],
)
def test_a_near_miss_is_no_hit(hits, indicator, traffic):
    assert not hits(indicator, traffic)


def test_a_name_in_a_flow_and_in_its_hello_is_one_hit(hits):
    flows = [talk(0, CLIENT, OUTSIDE, 443, server_name="bad.example")]
    assert len(hits("bad.example", {"flows": flows, **hello(server_name="bad.example")})) == 1


def test_traffic_that_several_feeds_list_is_counted_once(hits, tmp_path):
    (tmp_path / "other.txt").write_text(f"bad.example\n{OUTSIDE}\n{SERVER}")
    flows = [talk(0, CLIENT, OUTSIDE, 443, server_name="bad.example")]
    queries = [query(0, "bad.example") | {"answers": OUTSIDE}]
    found = hits("bad.example", {"flows": flows, "queries": queries})
    assert list(map(times_seen, found)) == [1, 1]
    assert all("feed.txt and other.txt (Bot C2)" in it.summary for it in found)


@pytest.mark.parametrize(("days", "count"), [(-1, 0), (1, 1)])
def test_an_indicator_holds_for_traffic_until_it_expires(tmp_path, days, count):
    indicator = {
        "type": "indicator",
        "pattern": f"[ipv4-addr:value = '{OUTSIDE}']",
        "valid_until": (START + timedelta(days)).isoformat(),
    }
    (tmp_path / "feed.json").write_text(json.dumps({"objects": [indicator]}))
    assert len(detect([talk(0, CLIENT, OUTSIDE, 443)], intel=read_intel(tmp_path))) == count


def test_the_fingerprints_and_answers_of_a_capture_are_matched(tmp_path):
    wire, bot = Wire(Random(0)), WORKSTATIONS[0]
    look_up(wire, START.timestamp(), bot, server := remote(OUTSIDE, "cdn.example"))
    wire.tls(START.timestamp() + 1, bot, server, [(240, 120)])
    write_pcap(capture := tmp_path / "hello.pcap", wire.frames)
    ((ja3, ja4),) = tocsin.read_events(capture, type="tls")["ja3", "ja4"].rows()
    (feed := tmp_path / "feed.txt").write_text(f"{ja3}\n{ja4}\n{OUTSIDE}\n")
    found = {it.subject.split()[1]: it for it in tocsin.detect(capture, intel=feed)}
    assert found.keys() == {"out", "dns", "fingerprint"}
    assert f"cdn.example, which led to {OUTSIDE}" in found["dns"].summary
    assert {it.value for it in found["fingerprint"].evidence} == {ja3, ja4, 1}
