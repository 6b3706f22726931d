"""Reverse shells, proxies and misplaced protocols."""

import json

import pytest

from tests.capture.frames import in_turn, pcap, read
from tests.capture.web import connection
from tests.detectors.test_web import ask, events
from tests.traffic import CLIENT, OUTSIDE, SERVER, batch, detect, hosts, pings, talk, told
from tocsin.detectors.tunnel import Tunnel
from tocsin.records.events.http import HTTP
from tocsin.runtime.pipeline import Pipeline
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

TUNNELS = Pipeline([Tunnel()])
UNEVEN = {"bursts": 9, "burst_jitter": 0.9, "src_payload": 3_000, "dst_payload": 90}
TEXT = {"src_printable": 1.0, "dst_printable": 1.0}


def held(port=7001, service=None, sizes=(40, -40), src=CLIENT, dst=SERVER, **columns):
    usual = {"duration": 300.0, "src_payload": 900, "dst_payload": 900, "service": service}
    usual |= {f"payload_{n}": size for n, size in enumerate(sizes, 1)}
    return talk(0, src, dst, port, service_seen=service is not None, **usual | columns)


def found(*flows):
    return TUNNELS.run([batch(flows)])


@pytest.mark.parametrize(
    ("flow", "signal", "severity"),
    [
        (held(443, "shell", dst=OUTSIDE), "shell", "high"),
        (held(sizes=(-3, 50), **UNEVEN, **TEXT), "typed", "medium"),
        (held(sizes=(-3, 2, -10, 10)), "reverse_socks", "medium"),
        (held(service="mux"), "mux", "medium"),
        (held(service="ssl", sizes=(1, 250)), "prefixed_tls", "medium"),
        (held(53, "ssh", dst=OUTSIDE), "not_dns", "medium"),
        (held(443, "ssh", dst=OUTSIDE), "misplaced", "low"),
        (held(1080, "socks"), "socks", "low"),
        (held(service="socks"), "hidden_proxy", "medium"),
        (held(**UNEVEN), "reversed", "low"),
        (held(4444, **UNEVEN), "handpicked_port", "medium"),
    ],
)
def test_each_shape(flow, signal, severity):
    (incident,) = detection = found(flow)
    assert told(detection) == [("tunnel", severity, CLIENT)]
    assert f"tunnel.{signal}" in incident.signals


def test_a_reverse_connection_through_which_other_hosts_are_reached():
    onward = [talk(60, CLIENT, host, 3389) for host in hosts(2, "10.1")]
    assert told(found(held(**UNEVEN), *onward)) == [("tunnel", "medium", CLIENT)]


def test_a_websocket_that_no_page_opened():
    def upgraded(agent):
        upgrade = events([ask(0, "/", 101, user_agent=agent)])
        return told(TUNNELS.run([batch([held(80, "http")]).with_events({HTTP: upgrade})]))

    assert upgraded("Go-http-client/1.1") == [("tunnel", "medium", CLIENT)]
    assert not upgraded("Mozilla/5.0")


@pytest.mark.parametrize(
    "flows",
    [
        [held()],
        [held(2222, "ssh")],
        [held(**UNEVEN | TEXT | {"burst_jitter": 0.01})],
        [held(1080, "socks", src=host) for host in hosts(6, "10.1")],
        [held(80, "ssh", src=OUTSIDE, duration=1.0)],
    ],
    ids=["unknown", "SSH", "telemetry", "the site's proxy", "scanner"],
)
def test_no_tunnel(flows):
    assert not told(found(*flows))


@pytest.mark.parametrize(
    ("opening", "service"),
    [
        (b"Microsoft Windows [Version 10.0]\r\n", "shell"),
        (b"bash: no job control in this shell\n", "shell"),
        (b"PS C:\\> ", "shell"),
        (bytes.fromhex("000100010000000100000000"), "mux"),
    ],
)
def test_shells_and_multiplexers_are_known_by_their_first_bytes(opening, service):
    captured, _ = read(pcap(in_turn(*connection(opening, b"a\n"))))
    assert captured.flows["service"].to_list() == [service]


def test_data_in_pings_that_stay_at_home_is_a_tunnel():
    carrying = pings(0, CLIENT, SERVER, 90, 90, 200, duration=60.0, echo_data=15_000)
    assert told(detect([carrying])) == [("tunnel", "medium", CLIENT)]


def test_a_flood_of_pings_does_not_hide_a_shell_on_its_target():
    flood = pings(0, CLIENT, SERVER, 9_000, 9_000, duration=3.0)
    assert {it.kind for it in detect([flood, held(service="shell")])} == {"flood", "tunnel"}


@pytest.mark.parametrize(("service", "port"), [("socks", 7001), ("http,socks", 7001), ("ssh", 53)])
def test_zeeks_service_gives_the_same_finding(tmp_path, service, port):
    row = {
        "ts": 1.7e9, "uid": "C1", "id.orig_h": CLIENT, "id.orig_p": 40_000, "id.resp_h": SERVER,
        "id.resp_p": port, "proto": "tcp", "service": service, "duration": 300.0,
        "orig_bytes": 900, "resp_bytes": 900, "conn_state": "SF", "history": "ShADadFf",
    }  # fmt: skip
    (tmp_path / "conn.log").write_text(json.dumps(row) + "\n", encoding="utf-8")
    flow = held(port, service.rpartition(",")[2])
    (logged,), (built,) = TUNNELS.run(read_batches(tmp_path, Reading())), found(flow)
    assert (logged.summary, logged.evidence) == (built.summary, built.evidence)
