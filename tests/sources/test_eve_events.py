import os
import subprocess
from collections import Counter

import pytest

from tests.sources.eve_samples import DRSUAPI, EVENTS, RULE, as_text, event
from tests.sources.reading_tools import Result
from tests.sources.zeek_samples import CLIENT, SERVER, SUBJECT, write_logs
from tocsin.records.events.alert import ALERT
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.dns import DNS
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.records.events.tls import TLS
from tocsin.sources.duplicates import merging
from tocsin.sources.tabular import blocks


@pytest.fixture(scope="module", params=["whole", "in small blocks", "nested"])
def result(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("eve") / "eve.json"
    events = [{"event": it} for it in EVENTS] if request.param == "nested" else EVENTS
    path.write_text(as_text(events), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "in small blocks":
            patch.setattr(blocks, "BLOCK_BYTES", 600)
        return Result(path)


def test_handshakes(result):
    assert not result.tally.skipped
    assert result.events(TLS, "transport", "version", "subject", "ja4", "alpn") == [
        ("tcp", "TLSv1.2", SUBJECT, "t12d", None),
        ("udp", None, None, None, "h3"),
    ]


def test_a_request_gets_the_content_of_a_file_that_is_logged_later(result):
    columns = ("uri", "user_agent", "headers", "response_type", "response_content", "version")
    assert result.events(HTTP, *columns) == [
        ("/a.exe?token=***", "", "Cookie", "image/png", "program", "1.1")
    ]


def test_logins_are_addressed_from_the_client(result):
    assert result.events(LOGIN, "protocol", "src_ip", "user", "success", "error") == [
        ("ssh", CLIENT, None, None, None),
        ("kerberos", CLIENT, "bob", False, "KDC_ERR_PREAUTH_FAILED"),
        ("ntlm", CLIENT, "eve", False, "LOGON_FAILURE"),
        ("rdp", CLIENT, "joe", None, None),
        ("ftp", CLIENT, "kim", True, None),
    ]


def test_shares_calls_and_leases(result):
    assert result.events(SMB, "action", "share", "path", "content") == [
        ("connect", "ADMIN$", None, None),
        ("write", "ADMIN$", "t\\x.exe", "program"),
    ]
    assert result.events(RPC, "interface", "operation") == [
        ("svcctl", "CreateServiceW"),
        ("drsuapi", "DRSGetNCChanges"),
    ]
    assert result.events(ANNOUNCEMENT, "src_ip", "address", "router") == [(SERVER, CLIENT, SERVER)]
    assert result.host_names.drop("time").rows() == [(CLIENT, "laptop", "dhcp")]


@pytest.mark.parametrize(
    ("port", "says", "expected"),
    [
        (8080, {"direction": "to_client"}, (CLIENT, False)),
        (8080, {"flow": {"src_ip": CLIENT, "src_port": 50_001}}, (CLIENT, False)),
        (80, {}, (CLIENT, False)),
        (8080, {}, (SERVER, None)),
    ],
)
def test_alerts_alone_are_input_and_are_addressed_from_the_client(port, says, expected, save):
    result = Result(save(as_text([event(0, 1, port, "alert", RULE, True, **says)])))
    assert result.events(ALERT, "src_ip", "from_client") == [expected]
    assert result.tally.sentence().startswith("Read 1 alert from")


def test_grouped_answers_read_as_detailed_ones_do(save):
    usual = {"type": "answer", "id": 1, "rrname": "a.example", "rrtype": "A", "rcode": "NOERROR"}
    detailed = {"answers": [{"rdata": "b.example"}, {"rdata": "192.0.2.1"}]}
    grouped = {"grouped": {"A": ["192.0.2.1"], "CNAME": ["b.example"], "SOA": [{"serial": 1}]}}
    for form in (detailed, grouped):
        result = Result(save(as_text([event(0, 1, 53, "dns", usual | form)])))
        assert result.events(DNS, "answers", "answer_bytes") == [("b.example,192.0.2.1", 13)]
        assert result.host_names["address"].to_list() == ["192.0.2.1"]


@pytest.mark.parametrize("held_rows", [0, merging.MAX_HELD_ROWS])
def test_two_tools_events_count_once_with_all_that_either_knew(held_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "MAX_HELD_ROWS", held_rows)
    (write_logs(tmp_path) / "eve.json").write_text(as_text(), encoding="utf-8")
    result = Result(tmp_path)
    assert result.events(TLS, "ja3", "ja4", "alpn") == [
        ("0" * 32, "t12d", "h2"),
        (None, None, "h3"),
    ]
    assert result.events(HTTP, "user_agent", "response_type") == [
        ("curl/8", "image/png"),
        ("", None),
    ]
    assert result.events(ALERT, "tool", "confidence") == [("suricata", "high"), ("zeek", None)]
    assert [len(result.events(type, "time")) for type in (LOGIN, SMB, RPC)] == [11, 4, 2]
    assert result.tally.skipped["repeated_tls"] == 2


def test_a_copy_of_a_log_adds_no_events(save):
    result = Result([save(as_text()), save(as_text(EVENTS[::-1]))])
    assert [len(result.events(type, "time")) for type in (TLS, HTTP, LOGIN)] == [2, 1, 5]


def test_an_interface_is_unknown_once_another_was_added(save):
    steps = [
        ("BIND", 2),
        ("ALTER_CONTEXT", 2),
        ("REQUEST", 2),
        ("ALTER_CONTEXT", 3),
        ("REQUEST", 3),
    ]
    details = {"BIND": {"interfaces": DRSUAPI}, "REQUEST": {"req": {"opnum": 3}}}
    events = [
        event(second, 1, 135, "dcerpc", {"request": step, "call_id": id} | details.get(step, {}))
        for second, (step, id) in enumerate(steps)
    ]
    assert Result(save(as_text(events))).events(RPC, "interface", "operation") == [
        ("drsuapi", "DRSGetNCChanges"),
        (None, "3"),
    ]


SURICATA = """%YAML 1.1
---
outputs:
  - eve-log:
      enabled: yes
      filename: eve.json
      types: [{http: {extended: yes}}, {tls: {extended: yes}}, dns, ftp, ssh, flow]
app-layer: {protocols: {tls: {enabled: yes, ja3-fingerprints: yes}}}
"""
BOTH_KNOW = {
    DNS: ("src_port", "name", "query_type", "response_code", "answers"),
    TLS: ("src_port", "server_name", "ja3", "version", "subject", "issuer", "not_after"),
    HTTP: ("src_port", "method", "host", "uri", "user_agent", "referrer"),
    LOGIN: ("src_port", "protocol", "user", "success"),
}


@pytest.mark.parametrize(
    ("name", "types"), [("netflix.pcap", (DNS, TLS, HTTP)), ("ftp.pcap", (LOGIN,))]
)
def test_a_capture_and_its_eve_give_the_same_events(name, types, real_data, tool, tmp_path):
    capture, settings = real_data / "apps" / name, tmp_path / "suricata.yaml"
    settings.write_text(SURICATA, encoding="utf-8")
    options = ["-c", settings, "-r", capture, "-l", tmp_path, "-S", os.devnull, "-k", "none"]
    subprocess.run([tool("suricata"), *options], check=True, capture_output=True)
    ours, theirs, both = map(
        Result, (capture, tmp_path / "eve.json", [capture, tmp_path / "eve.json"])
    )
    for type in types:
        logged = [row for row in theirs.events(type, *BOTH_KNOW[type]) if any(row[1:])]
        assert logged
        assert not Counter(logged) - Counter(ours.events(type, *BOTH_KNOW[type]))
        merged = [row for row in both.events(type, *BOTH_KNOW[type]) if any(row[1:])]
        assert Counter(merged) == Counter(ours.events(type, *BOTH_KNOW[type]))
