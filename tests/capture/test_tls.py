from hashlib import md5, sha256
from random import Random

import pytest

from tests.capture.frames import CLIENT, SERVER, in_turn, pcap, read, tls_hello, udp
from tests.capture.web import (
    VALIDITY,
    certificate,
    client_hello,
    connection,
    crypto_frame,
    events,
    quic_initial,
    records,
    server_flight,
)
from tocsin.records.events.tls import TLS

JA4 = "t13d1516h2_8daaf6152771_e5627efa2ab1"  # The example in its specification.
JA3 = (
    "771,4865-4866-4867-49195-49199-49196-49200-52393-52392-49171-49172-156-157-47-53,"
    "0-23-65281-10-11-35-16-5-13-18-51-45-43-27-17513-21,29-23-24,0"
)
HELLO = records(client_hello())


@pytest.mark.parametrize(("size", "record_size"), [(1460, 9999), (1, 9999), (50, 7)])
def test_every_column_however_the_handshake_is_cut(size, record_size):
    flight = server_flight(certificate(), certificate("CN=Authority"))
    packets = connection(records(client_hello(b"Example.org"), record_size), flight, size=size)
    assert events(packets, TLS, *TLS.schema.names()[1:]) == [
        (
            *CLIENT, *SERVER, "tcp", "example.org", "TLSv1.2", "h2,http/1.1",
            md5(JA3.encode()).hexdigest(), JA4, "CN=example.org", "CN=Authority,O=Trust", *VALIDITY,
            False, True,
        )
    ]  # fmt: skip


def test_ja4_ignores_grease_and_the_order_of_extensions():
    packets = [
        packet
        for seed in range(20)
        for packet in connection(
            records(client_hello(random=Random(seed))),
            server_flight(),
            client=(CLIENT[0], seed + 1),
        )
    ]
    found = events(packets, TLS, "ja3", "ja4", "version", "subject")
    assert len({row[0] for row in found}) == 20
    assert {row[1:] for row in found} == {(JA4, "TLSv1.3", None)}


@pytest.mark.parametrize(
    ("name", "alpn", "start"),
    [
        (b"", (), "t13i151400"),
        (b"a", (b"http/1.1",), "t13d1516h1"),
        (b"a", (b"x",), "t13d1516xx"),
        (b"a", (b"\xab\xcd",), "t13d1516ad"),
    ],
)
def test_the_first_part_of_ja4(name, alpn, start):
    assert events(connection(records(client_hello(name, alpn))), TLS, "ja4") == [
        (start + JA4[10:],)
    ]


@pytest.mark.parametrize(
    ("name", "details", "expected"),
    [
        (b"a.example.org", {"names": ("x.org", "*.Example.org")}, (False, True)),
        (b"a.b.example.org", {"names": ("*.example.org",)}, (False, False)),
        (b"example.org", {"names": ("*.example.org",)}, (False, False)),
        (b"ample.org", {"issuer": "CN=example.org"}, (True, False)),
        (b"", {}, (False, None)),
    ],
)
def test_what_a_certificate_covers(name, details, expected):
    packets = connection(records(client_hello(name)), server_flight(certificate(**details)))
    assert events(packets, TLS, "self_signed", "covers_name") == [expected]


def test_damage_is_counted_and_costs_only_its_own_columns():
    overlong = bytearray(client_hello())
    overlong[-201] += 1  # The length of the last extension.
    packets = connection(records(overlong), server_flight(b"\x30\x82 not a certificate"))
    found, tally = read(pcap(in_turn(*packets)))
    assert found[TLS]["server_name", "ja4", "version", "subject"].rows() == [
        ("example.org", None, "TLSv1.2", None)
    ]
    assert tally.skipped == {"malformed_ssl": 1, "malformed_certificate": 1}


def test_ja4_without_signature_algorithms_is_suricatas():
    expected = "t12d010200_0f2cb44170f4_" + sha256(b"0015_").hexdigest()[:12]
    assert events(connection(tls_hello(b"a.org")), TLS, "ja4") == [(expected,)]


def test_a_warning_may_come_before_the_servers_hello():
    packets = connection(HELLO, b"\x15\3\3\0\2\1\x70" + server_flight(certificate()))
    assert events(packets, TLS, "version", "subject") == [("TLSv1.2", "CN=example.org")]


def test_a_cut_hello_has_a_name_but_no_fingerprint():
    packets = [packet[:250] for packet in connection(HELLO, server_flight(certificate()))]
    assert events(packets, TLS, "server_name", "ja3", "version", "subject") == [
        ("example.org", None, "TLSv1.2", None)
    ]


@pytest.mark.parametrize(
    "before",
    [
        (b"", b"220 mail\r\n", b"EHLO me\r\n", b"250 ok\r\n", b"STARTTLS\r\n", b"220 go\r\n"),
        (b"", b"* OK imap\r\n", b"a STARTTLS\r\n", b"a OK\r\n"),
        (b"\5\1\0", b"\5\0", b"\5\1\0\1\1\2\3\4\1\xbb", b"\5\0\0\1\0\0\0\0\0\0"),
        (b"\0\0\0\x08\x04\xd2\x16\x2f", b"S"),
        (b"unheard of", b"likewise"),
    ],
)
def test_a_handshake_after_another_protocol(before):
    packets = connection(*before, HELLO, server_flight())
    assert events(packets, TLS, "ja4", "version") == [(JA4, "TLSv1.3")]


def quic(*datagrams):
    return pcap(in_turn(*(udp(CLIENT, SERVER, it) for it in datagrams)))


@pytest.mark.parametrize("flows_only", [False, True])
def test_a_quic_hello_in_scrambled_pieces_names_its_flow(flows_only):
    hello = client_hello(alpn=(b"h3",))
    first = quic_initial(crypto_frame(300, hello[300:]) + b"\1\0\0" + crypto_frame(0, hello[:40]))
    second = quic_initial(b"\2\0\0\0\0" + crypto_frame(30, hello[30:300]), 1, called=b"chosen")
    found, tally = read(quic(first, first, second, second), flows_only=flows_only)
    assert found.flows["service", "server_name"].rows() == [("quic", "example.org")]
    expected = [("udp", "h3", "q13d1516h3" + JA4[10:])]
    assert found[TLS]["transport", "alpn", "ja4"].rows() == ([] if flows_only else expected)
    assert not tally.skipped


def test_a_damaged_quic_packet_is_counted():
    whole = quic_initial(crypto_frame(0, client_hello()))
    found, tally = read(quic(whole[:600], whole))
    assert (found[TLS].height, tally.skipped) == (1, {"malformed_quic": 1})
