import gzip
from base64 import b64encode
from random import Random

import pytest

from tests.capture.frames import CLIENT, EPOCH, SERVER, blocks, in_turn, joined, pcap, read
from tests.capture.web import (
    chunked,
    client_hello,
    connection,
    events,
    records,
    request,
    response,
    server_flight,
)
from tocsin.capture.meter import Meter
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.tls import TLS
from tocsin.records.tally import Tally

PROGRAM = b"MZ".ljust(0x3C, b"\0") + b"\x40\0\0\0PE\0\0" + bytes(5000)
CHUNKED = "Transfer-Encoding: chunked"
OUTCOME = ("uri", "status", "response_bytes")


def basic(pair):
    return "Authorization: Basic " + b64encode(pair).decode()


@pytest.mark.parametrize("size", [1, 7, 1460, 60000])
def test_every_column_however_the_exchange_is_cut(size):
    headers = "user-agent:  curl/8 ", "Referer: https://From.org/a?b", "Content-Type: Text/X; a=b"
    asked = request("/a b", *headers, method="POST", body=b"abab")
    answered = response(404, "Content-Type: image/png", body=PROGRAM)
    found, tally = read(pcap(in_turn(*connection(asked, answered, size=size))))
    (event,) = found[HTTP].drop("uri_entropy").to_dicts()
    assert event.pop("time").timestamp() == pytest.approx(EPOCH + 0.03, abs=0.051)
    assert event == {
        "src_ip": CLIENT[0], "src_port": CLIENT[1], "dst_ip": SERVER[0], "dst_port": SERVER[1],
        "transport": "tcp", "method": "POST", "host": "example.org", "uri": "/a b", "uri_length": 4,
        "syntax": "", "version": "1.1", "user_agent": "curl/8", "referrer": "from.org",
        "headers": "Host,user-agent,Referer,Content-Type,Content-Length", "request_bytes": 4,
        "cookie_length": 0,
        "request_type": "text/x", "request_content": "text", "request_entropy": 0.5, "status": 404,
        "response_bytes": len(PROGRAM), "response_type": "image/png", "response_content": "program",
        "response_headers": "Content-Type,Content-Length",
    }  # fmt: skip
    assert not tally.skipped


@pytest.mark.parametrize("size", [3, 100, 1460])
def test_pipelined_requests_get_their_own_responses(size):
    asked = [
        request("/head", method="HEAD"),
        request("/upload", CHUNKED, method="PUT") + chunked(b"x" * 700, b"y" * 900),
        request("/chunks"),
        request("/same"),
        request("/rest"),
        request("/never"),
    ]
    answered = [
        response(200, "Content-Length: 999", body=None),
        response(100, body=None) + response(201),
        response(202, CHUNKED, body=None) + chunked(b"M", PROGRAM[1:], trailer=b"Sum: 1\r\n"),
        response(304, "Content-Length: 999", body=None),
        response(200, body=None) + bytes(3000),
    ]
    packets = connection(b"".join(asked), b"".join(answered), size=size)
    assert sorted(events(packets, HTTP, *OUTCOME, "request_bytes", "response_content")) == [
        ("/chunks", 202, len(PROGRAM), 0, "program"),
        ("/head", 200, 0, 0, None),
        ("/never", None, None, 0, None),
        ("/rest", 200, 3000, 0, "binary"),
        ("/same", 304, 0, 0, None),
        ("/upload", 201, 0, 1600, None),
    ]


def test_a_message_inside_a_body_is_none():
    packets = connection(request(), response(body=bytes(1415) + response(500)), request("/2"))
    assert packets[5].endswith(response(500)) and len(packets[5]) == 40 + len(response(500))
    assert events(packets, HTTP, "uri", "status") == [("/", 200), ("/2", None)]


def three_exchanges():
    """Packets 3, 7 and 11 are requests, and three of a response follow each."""
    turns = [(request(f"/{n}"), response(200 + n, body=bytes(4000))) for n in range(3)]
    return connection(*(message for pair in turns for message in pair))


@pytest.mark.parametrize(
    ("lost", "expected"),
    [
        ((5,), [("/0", 200, 4000), ("/1", 201, 4000), ("/2", 202, 4000)]),
        ((6,), [("/0", 200, 4000), ("/1", 201, 4000), ("/2", 202, 4000)]),
        ((7,), [("/0", 200, 4000), (None, 201, 4000), ("/2", 202, 4000)]),
        ((8,), [("/0", 200, 4000), ("/1", None, None), ("/2", 202, 4000)]),
        ((7, 8, 9, 10), [("/0", 200, 4000), ("/2", 202, 4000)]),
        (range(5), [("/1", 201, 4000), ("/2", 202, 4000)]),
    ],
)
def test_lost_packets_cost_only_their_own_message(lost, expected):
    packets = [it for number, it in enumerate(three_exchanges()) if number not in lost]
    assert events(packets, HTTP, *OUTCOME) == expected


def test_a_snap_length_leaves_what_it_cut_unknown():
    big = response(200, CHUNKED, body=None) + chunked(*[bytes(1000)] * 5)
    long = request("/2", "X: " + "x" * 300, "User-Agent: late")
    packets = connection(request("/1"), big, long, response(404, body=bytes(2000)))
    found, tally = read(pcap(in_turn(*(packet[:200] for packet in packets))))
    assert found[HTTP].select(*OUTCOME, "user_agent", "headers").rows() == [
        ("/1", 200, pytest.approx(5000, rel=0.01), "", "Host"),
        ("/2", 404, 2000, None, None),
    ]
    assert not tally.skipped


def test_damage_is_counted_and_the_next_request_is_read():
    packets = connection(request("/1"), response(), b"\x01junk\r\n", b"", request("/2"), response())
    found, tally = read(pcap(in_turn(*packets)))
    assert found[HTTP]["uri", "status"].rows() == [("/1", 200), ("/2", 200)]
    assert (tally.skipped, found.flows["packets"].sum()) == ({"malformed_http": 1}, len(packets))


def test_an_endless_head_is_given_as_far_as_its_buffer_goes():
    packets = connection(request("/1", *["X: y"] * 9000), response(431), request("/2"))
    assert events(packets, HTTP, "uri", "host", "status") == [
        ("/1", "example.org", 431),
        ("/2", "example.org", None),
    ]


def test_tls_through_a_proxy():
    opened = request("example.org:443", method="CONNECT"), response(200, body=None)
    packets = connection(*opened, records(client_hello(b"inner.org")), server_flight())
    found, tally = read(pcap(in_turn(*packets)))
    assert found[HTTP]["method", "status", "response_bytes"].rows() == [("CONNECT", 200, 0)]
    assert found[TLS]["server_name", "version"].rows() == [("inner.org", "TLSv1.3")]
    assert (found.flows["service", "server_name"].row(0), tally.skipped) == (
        ("http", "example.org"),
        {},
    )


def test_nothing_is_read_after_an_upgrade():
    packets = connection(request("/ws"), response(101, body=None) + b"\x81\x02hi", request("/no"))
    assert events(packets, HTTP, "uri", "status") == [("/ws", 101)]


BODIES = [
    (PROGRAM, "program"),
    (b"\x7fELF\2\1\1", "program"),
    (b"MZ" + Random(0).randbytes(200), "binary"),
    (b"#!/bin/sh\n", "script"),
    (b"$c = New-Object Net.WebClient", "script"),
    (b"<?php echo 1;", "script"),
    (b"PK\3\4\0", "archive"),
    (gzip.compress(PROGRAM), "archive"),
    (b"%PDF-1.7", "document"),
    (b"\xac\xed\0\5sr", "serialized"),
    (b"\xef\xbb\xbf\n<!DOCTYPE html><p>powershell", "html"),
    (b"\x89PNG\r\n", "media"),
    ('{"é": 1}'.encode(), "text"),
]


def test_bodies_are_told_by_their_first_bytes():
    turns = [it for body, _ in BODIES for it in (request(), response(body=body))]
    assert events(connection(*turns), HTTP, "response_content") == [(it,) for _, it in BODIES]


def test_an_encoded_body_is_unknown_unless_it_is_not_encoded():
    answers = [response(200, "Content-Encoding: gzip", body=it) for it in (BODIES[7][0], PROGRAM)]
    packets = connection(request(), answers[0], request(), answers[1])
    assert events(packets, HTTP, "response_content") == [(None,), ("program",)]


@pytest.mark.parametrize(
    ("header", "status", "expected"),
    [
        (basic(b"CORP\\ann:x:y"), 200, [("basic", "ann", "CORP", True, None)]),
        (basic(b"admin:"), 401, [("basic", "admin", None, False, "401")]),
        ("Proxy-" + basic(b"a\n\xff:b"), 407, [("basic", "a?\\xff", None, False, "407")]),
        ('Authorization: Digest username="bo", x="1"', 500, [("digest", "bo", None, None, None)]),
        ("Authorization: Bearer YTpi", 200, []),
        ("Authorization: Basic", 200, []),
    ],
)
def test_logins(header, status, expected):
    packets = connection(request("/", header), response(status))
    assert events(packets, LOGIN, "method", "user", "domain", "success", "error") == expected


def test_no_secret_reaches_a_batch():
    secret = "Pl4nt3dS3cr3tV4lu3Pl4nt3d"
    asked = [
        request(f"/a;jsessionid={secret}?password={secret}&{secret}#{secret}"),
        request(f"http://ann:{secret}@example.org/"),
        request("/", f"Cookie: a=1;\r\n {secret}", f"Referer: http://a:{secret}@b.org/{secret}"),
        request("/", f"Authorization: Bearer {secret}", f"X-Api-Key: {secret}", secret),
        request("/", basic(f"ann:{secret}".encode())),
        request("/", basic(f"{secret}:".encode())),
        request("/", basic(secret.encode())),
        request("/", f'Authorization: Digest username="ann", response="{secret}"'),
        request("/", method="POST", body=f"pass={secret}&q=' union select {secret}".encode()),
    ]
    answered = response(302, f"Set-Cookie: {secret}", f"Location: /{secret}", body=secret.encode())
    found, tally = read(
        pcap(in_turn(*connection(*(it for one in asked for it in (one, answered)))))
    )
    assert (found[HTTP].height, found[LOGIN].height) == (len(asked), 3)
    assert "sql:union" in found[HTTP]["syntax"][-1]
    kept = repr([frame.rows() for frame in (found.flows, *found.events.values())]) + repr(tally)
    assert secret.lower() not in kept.lower()
    assert b64encode(f"ann:{secret}".encode()).decode() not in kept


def test_a_forged_fin_hides_nothing():
    packets = connection(request("/a"), response(), request("/b"), response(404), closes=False)
    forged = connection(request("/a"), response())[-3]
    found = events([*packets[:5], forged, *packets[5:]], HTTP, "uri", "status")
    assert sorted(found) == [("/a", 200), ("/b", 404)]


def test_past_the_limit_the_oldest_requests_stop_waiting(monkeypatch):
    monkeypatch.setattr("tocsin.capture.pairing.MAX_WAITING_MESSAGES", 2)
    calls = [
        connection(request(f"/{n}"), response(), client=(CLIENT[0], n + 2000)) for n in range(5)
    ]
    with Meter(Tally()) as meter:
        for part in (slice(4), slice(4, None)):
            for block in blocks(pcap(in_turn(*(it for call in calls for it in call[part])))):
                meter.feed(block)
            found = joined(meter.advance(0))[HTTP].select("uri", "status").drop_nulls("uri")
            assert found["status"].to_list() == ([None] * 3 if part.start is None else [200] * 2)
