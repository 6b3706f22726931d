"""A capture, and the EVE that the real Suricata writes of it, give the same events."""

import subprocess

import polars as pl
import pytest

import tocsin
from tests.capture.frames import CLIENT, SERVER, dns, ethernet, in_turn, pcap, udp
from tests.capture.samples import visits
from tests.capture.web import client_hello, crypto_frame, quic_initial

CONNECTION = ["src_ip", "src_port", "dst_ip", "dst_port", "transport", "community_id"]
BOTH_KNOW = {
    "tls": ["server_name", "version", "ja3", "ja4", "not_before", "not_after", "self_signed"],
    "http": ["method", "host", "uri", "version", "user_agent", "status", "response_type"],
    "dns": ["name", "type", "rcode", "answers"],
}


@pytest.fixture(scope="module")
def inputs(tool, tmp_path_factory, pytestconfig):
    folder, resolver = tmp_path_factory.mktemp("suricata"), (SERVER[0], 53)
    others = in_turn(
        udp(CLIENT, resolver, dns(b"a.org")),
        udp(resolver, CLIENT, dns(b"a.org", answers=[(5, b"\1b\3org\0"), (1, b"\1\2\3\4")])),
        udp(CLIENT, (SERVER[0], 443), quic_initial(crypto_frame(0, client_hello(alpn=(b"h3",))))),
    )
    packets = sorted(visits(0, 60) + others)
    (folder / "web.pcap").write_bytes(pcap([(time, ethernet(it)) for time, it in packets], 1))
    settings = pytestconfig.rootpath / "benchmarks" / "suricata-events.yaml"
    command = [tool("suricata"), "-c", settings, "-r", "web.pcap", "-l", ".", "-k", "none"]
    subprocess.run([*command, "--disable-detection"], cwd=folder, check=True, capture_output=True)
    return folder / "web.pcap", folder / "eve.json"


@pytest.mark.parametrize("type", BOTH_KNOW)
def test_the_same_events(inputs, type):
    ours, theirs = (
        tocsin.read_events(it, type=type).select(*CONNECTION, *BOTH_KNOW[type]).sort(pl.all())
        for it in inputs
    )
    assert all(column.count() for column in ours)
    assert ours.rows() == theirs.rows()
