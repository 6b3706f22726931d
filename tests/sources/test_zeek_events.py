from datetime import UTC, datetime
from functools import partial

import pytest

from tests.sources.reading_tools import Result
from tests.sources.zeek_samples import (
    CLIENT,
    LOGS,
    SERVER,
    SUBJECT,
    as_json,
    as_tsv,
    conn,
    row,
    write_logs,
)
from tocsin.records.events.alert import ALERT
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.dns import DNS
from tocsin.records.events.http import HTTP
from tocsin.records.events.ldap import LDAP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.records.events.tls import TLS
from tocsin.sources.tabular import blocks
from tocsin.sources.temporary import frames

WRITERS = {"tsv": as_tsv, "json": as_json, "other separator": partial(as_tsv, set_separator="|")}


@pytest.fixture(scope="module", params=[*WRITERS, "tsv joined", "json joined"])
def result(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zeek")
    if request.param in WRITERS:
        return Result(write_logs(folder, WRITERS[request.param]))
    write = WRITERS[request.param.split()[0]]
    (folder / "all.log").write_text("".join(write(*log) for log in LOGS.items()), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "MAX_QUEUED_ROWS", 1)
        return Result(folder)


def test_nothing_is_skipped_and_flows_get_their_names(result):
    assert not result.tally.skipped
    assert result.flows["server_name"].to_list() == ["www.shop.example", "web.example", None]
    assert result.events(DNS, "name", "transport", "answers") == [
        ("a.example", "udp", "b.example,192.0.2.1")
    ]


def test_a_handshake_gets_its_certificate_and_its_transport(result):
    assert result.events(TLS, "server_name", "version", "transport", "alpn") == [
        ("www.shop.example", "TLSv1.2", "tcp", "h2"),
        ("q.example", "TLSv1.3", "udp", None),
    ]
    assert result.events(TLS, "subject", "self_signed", "covers_name", "not_after") == [
        (SUBJECT, False, True, datetime.fromtimestamp(1.8e9, UTC)),
        (None, None, None, None),
    ]


def test_requests_tell_what_was_not_sent_from_what_is_not_known(result):
    assert result.events(HTTP, "uri", "user_agent", "referrer", "headers", "response_bytes") == [
        ("/a.exe?token=***&q=***", "curl/8", "r.example", None, 9),
        ("/", "", "", None, None),
    ]
    syntax, content = result.events(HTTP, "syntax", "response_content")[0]
    assert "sql:'or" in syntax.split()
    assert content == "program"


def test_logins(result):
    assert result.events(LOGIN, "protocol", "user", "domain", "success", "transport") == [
        ("http", "bob", None, False, "tcp"),
        ("ssh", None, None, False, "tcp"),
        ("ssh", None, None, False, "tcp"),
        ("ssh", None, None, True, "tcp"),
        ("kerberos", "bob", "LAB.EXAMPLE", True, "udp"),
        ("ntlm", "eve", "LAB", False, "tcp"),
        ("ldap", "ann", "lab.example", False, "tcp"),
        ("rdp", "joe", "LAB", None, "tcp"),
        ("smtp", None, None, False, "tcp"),
        ("ftp", "kim", None, True, "tcp"),
        ("mysql", "root", None, False, "tcp"),
    ]


def test_shares_calls_and_searches(result):
    assert result.events(SMB, "action", "share", "path", "new_path", "content", "dst_port") == [
        ("connect", "ADMIN$", None, None, None, 445),
        ("open", "ADMIN$", "t\\x.exe", None, None, 445),
        ("write", "ADMIN$", "t\\x.exe", None, "program", 445),
        ("rename", "ADMIN$", "a", "b", None, 445),
    ]
    assert result.events(RPC, "interface", "operation", "pipe") == [
        ("svcctl", "CreateServiceW", "svcctl"),
        ("drsuapi", "DRSGetNCChanges", None),
    ]
    assert result.events(LDAP, "scope", "filter", "results") == [
        ("one", "(&(cn=*)(userPassword=***))", 3)
    ]


def test_leases_and_notices(result):
    assert result.events(ANNOUNCEMENT, "message", "src_ip", "address", "mac", "lifetime") == [
        (message, SERVER, CLIENT, 0x020000000001, 600) for message in ("offer", "ack")
    ]
    assert result.events(ALERT, "tool", "signature", "src_ip", "dst_ip") == [
        ("zeek", "Scan::Port_Scan", CLIENT, None)
    ]


@pytest.mark.parametrize("write", [as_tsv, as_json])
def test_each_log_that_has_connections_is_read_alone(write, save):
    for name in LOGS.keys() - {"x509", "quic", "sip"}:
        assert Result(save(write(name, LOGS[name]))).tally.read.total(), name


def test_an_answer_to_a_multicast_query_is_an_announcement(save):
    answer = row(0, 1, 50_000, trans_id=1, query="fs", rcode=0, answers=[CLIENT])
    result = Result(save(as_tsv("dns", [answer | {"id.orig_p": 5355}])))
    assert result.events(ANNOUNCEMENT, "protocol", "name", "src_ip", "address") == [
        ("llmnr", "fs", CLIENT, CLIENT)
    ]


def test_a_damaged_row_among_other_logs_is_counted_once_at_its_line(save):
    rows = [*LOGS["conn"], *LOGS["ssh"], LOGS["http"][0] | {"status_code": "x"}, *LOGS["ntlm"]]
    path = save(as_json("", rows) + '{"ts": 1, "trans_depth": 1, "me\n')
    tally = Result(path).tally
    assert tally.skipped == {"bad_status": 1, "damaged_line": 1}
    assert tally.first_skipped_at["bad_status"].endswith("line 5")


def snapshots(hours):
    return [conn(0, 1, 443, duration=3600.0 * n, orig_ip_bytes=10**6 * n) for n in hours]


@pytest.mark.parametrize(
    ("write", "block_bytes"), [(as_tsv, 200), (as_tsv, 1 << 20), (as_json, 1 << 20)]
)
@pytest.mark.parametrize("final", [[], [9]])
def test_running_totals_count_once(write, block_bytes, final, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    logs = {"conn": [conn(0, 2, 80), *snapshots(final)], "open_conn": snapshots(range(1, 9))}
    flows = Result(write_logs(tmp_path, write, logs)).flows
    assert flows.filter(dst_port=443)["src_bytes"].to_list() == [max([8, *final]) * 10**6]


@pytest.mark.parametrize("answers", ["a.example,192.0.2.1", ["a.example", "192.0.2.1"]])
def test_json_may_have_a_set_as_text(answers, save):
    rows = [LOGS["dns"][0] | {"answers": it} for it in (None, [], answers)]
    result = Result(save(as_json("dns", rows)))
    assert result.events(DNS, "answers", "answer_bytes")[1:] == [
        ("", 0),
        ("a.example,192.0.2.1", 13),
    ]
