from random import Random
from statistics import mean, pstdev

import polars as pl
import pytest

from tests.capture.frames import (
    CLIENT,
    SERVER,
    blocks,
    flows,
    in_turn,
    joined,
    metered,
    microseconds,
    pcap,
    read,
    same,
    tcp,
    udp,
)
from tests.capture.samples import hostile_messages, visits
from tests.capture.web import connection, request, response, visit
from tocsin.capture.meter import Meter
from tocsin.capture.streams.state import MAX_BUFFERS, MAX_PACKET_MESSAGES, MAX_STREAMS
from tocsin.records.events.http import HTTP
from tocsin.records.events.tls import TLS
from tocsin.records.tally import Tally

SIZES = [f"payload_{n}" for n in range(1, 7)]


def said(packets):
    found, tally = read(pcap(in_turn(*packets)))
    return [found[type].drop("time").rows() for type in (HTTP, TLS)], tally.skipped


@pytest.mark.parametrize("seed", range(12))
def test_events_do_not_depend_on_segments_repeats_or_local_disorder(seed):
    expected = said(visit(Random(seed), CLIENT, SERVER))
    random, packets = Random(seed), []
    for packet in visit(Random(seed), CLIENT, SERVER, size=random.randint(20, 200)):
        packets.append(packet)
        if len(packets) > 4 and packet[33] == packets[-2][33] and packet[:16] == packets[-2][:16]:
            if random.random() < 0.3:
                packets[-2:] = packets[:-3:-1]
            elif random.random() < 0.3:
                packets.append(random.choice(packets[3:]))
    assert any(expected[0])
    assert said(packets) == expected


def test_events_depend_neither_on_blocks_nor_on_threads():
    content = pcap(sorted(visits(0, 1500) + hostile_messages(1, 300)))
    expected, _ = metered(content)
    assert min(expected[HTTP].height, expected[TLS].height) > 700
    for threads, block_bytes, batch_rows in [(2, 1 << 22, 500), (3, 20_000, 1 << 18)]:
        assert same(
            metered(content, block_bytes, threads=threads, batch_rows=batch_rows)[0], expected
        )
    assert read(content, flows_only=True)[0].flows.equals(expected.flows)


def test_events_do_not_depend_on_when_a_sensor_asks():
    packets, batches = sorted(visits(2, 12, seconds=0.1) + hostile_messages(3, 12, seconds=0.1)), []
    with Meter(Tally()) as meter:
        for first in range(0, len(packets), 25):
            some = packets[first : first + 25]
            batches += meter.feed(*blocks(pcap(some))) + meter.advance(microseconds(some[-1][0]))
            meter.snapshot()
        assert same(joined([*batches, *meter.finish()]), metered(pcap(packets))[0])


def test_a_sensor_gets_an_exchange_at_once_and_sees_one_that_waits():
    packets = connection(request("/1"), response(), request("/2"), closes=False)
    with Meter(Tally()) as meter:
        ready = meter.feed(*blocks(pcap(in_turn(*packets)))) + meter.advance(microseconds(1))
        assert joined(ready)[HTTP]["uri"].to_list() == ["/1"]
        assert joined(meter.snapshot())[HTTP]["uri"].to_list() == ["/2"]
        assert joined(meter.advance(microseconds(400)))[HTTP]["uri"].to_list() == ["/2"]


@pytest.mark.parametrize("seed", range(6))
def test_hostile_messages_never_cost_a_packet(seed):
    packets = hostile_messages(seed, 300)
    found, tally = read(pcap(packets))
    assert found.flows["packets"].sum() == len(packets)
    assert tally.skipped["malformed_http"] and found[HTTP].height and found[TLS].height


def in_one_shard(count, data):
    """Flows whose two ports are equal all go to one shard."""
    clients = ((f"10.1.{n >> 8}.{n & 255}", 80) for n in range(count))
    return [(0, tcp(client, (SERVER[0], 80), "A", data)) for client in clients]


@pytest.mark.parametrize(
    ("most", "data", "reason"),
    [
        (MAX_BUFFERS, request()[:-2], "message_buffers_full"),
        (MAX_STREAMS - 1, request(), "stream_table_full"),
    ],
)
def test_past_a_cap_each_request_is_still_given(most, data, reason):
    found, tally = read(pcap(in_one_shard(most + 10, data)))
    assert (found[HTTP]["host"].count(), found.flows.height) == (most + 10, most + 10)
    assert tally.skipped == {reason: 10}


def test_one_packet_gives_a_bounded_number_of_messages():
    data = b"GET / HTTP/1.1\n\n" * (MAX_PACKET_MESSAGES + 5)
    found, tally = read(pcap(in_one_shard(1, data)))
    assert (found[HTTP].height, tally.skipped) == (MAX_PACKET_MESSAGES, {"too_many_messages": 5})


OVER_TCP = {
    "stratum": b'{"id":1,"jsonrpc":"2.0","method":"login","params":{}}\n',
    "irc": b"NICK bot\r\n",
    "socks": b"\5\1\0",
    "bittorrent": b"\x13BitTorrent protocol",
    "mqtt": b"\x10\x0c\0\4MQTT\4\2\0\x3c\0\0",
    "rtsp": b"OPTIONS rtsp://camera RTSP/1.0\r\n\r\n",
    "rfb": b"RFB 003.008\n",
    "xmpp": b"<?xml version='1.0'?><stream:stream to='a'>",
    "telnet": b"\xff\xfd\x18\xff\xfd\x20",
    "imap": b"* OK ready\r\n",
    "pop3": b"+OK ready\r\n",
    "redis": b"*1\r\n$4\r\nPING\r\n",
    "amqp": b"AMQP\0\0\x09\1",
    "http": b"MKCOL /folder HTTP/1.1\r\n\r\n",
}
OVER_UDP = {
    "stun": b"\0\1\0\0\x21\x12\xa4\x42" + bytes(12),
    "dtls": b"\x16\xfe\xfd" + bytes(20),
    "sip": b"INVITE sip:a@b SIP/2.0\r\n",
    "openvpn": b"\x38" + bytes(13),
    "wireguard": b"\1" + bytes(147),
}


def test_services_are_recognised_on_any_port():
    packets = [
        tcp((CLIENT[0], 4000 + n), SERVER, "A", it) for n, it in enumerate(OVER_TCP.values())
    ]
    packets += [udp((CLIENT[0], 5000 + n), SERVER, it) for n, it in enumerate(OVER_UDP.values())]
    expected = [(name, True) for name in (*OVER_TCP, *OVER_UDP)]
    assert flows(in_turn(*packets), "service", "service_seen") == expected


def test_random_bytes_are_no_protocol():
    random = Random(0)
    packets = [
        (0, make((CLIENT[0], 10_000 + n), SERVER, *flags, random.randbytes(random.randint(60, 80))))
        for n in range(5000)
        for make, flags in ((tcp, ["A"]), (udp, []))
    ]
    found = read(pcap(packets))[0].flows
    assert found["service"].count() == found["service_seen"].sum() == 0
    assert found.select(pl.col("src_entropy").is_between(0.85, 1).all()).item()
    assert found["src_printable"].mean() == pytest.approx(98 / 256, abs=0.01)


def test_a_service_guessed_from_its_port_was_not_seen():
    to_port = connection(b"mystery", server=(SERVER[0], 445))
    assert flows(in_turn(*to_port), "service", "service_seen") == [("smb", False)]
    for packets in (connection(), [packet[:40] for packet in to_port]):
        assert flows(in_turn(*packets), "service_seen", "src_entropy") == [(None, None)]


def test_first_payloads_leave_out_retransmissions_and_take_the_servers_sign():
    packets = connection(
        b"", *(bytes(size) for size in (10, 20, 30, 40, 50, 40000, 70)), size=60000
    )
    packets.insert(5, packets[3])
    assert flows(in_turn(*packets[1:]), *SIZES) == [(-10, 20, -30, 40, -50, 32767)]


def test_entropy_spans_a_sides_first_segments():
    packets = connection(b"aabb" * 8 + b"\0\1\2\3" * 8 + b"later", b"x", size=5)
    columns = ("src_entropy", "src_printable", "dst_entropy", "dst_printable")
    assert flows(in_turn(*packets), *columns) == [(pytest.approx(2.5 / 6), 0.5, None, 1)]


def test_bursts_show_a_timer_through_keep_alives():
    starts, packets = [0, 30, 61, 90, 122], []
    for n, start in enumerate(starts):
        packets += [
            (start, tcp(CLIENT, SERVER, "PA", bytes(10), 10 * n)),
            (start + 0.4, tcp(SERVER, CLIENT, "PA", bytes(10), 10 * n)),
            (start + 15, tcp(CLIENT, SERVER, "A", b"\0", 10 * n + 9)),
        ]
    gaps = [30, 31, 29, 32]
    assert flows(packets, "bursts", "burst_period", "burst_jitter") == [
        pytest.approx((5, mean(gaps), pstdev(gaps) / mean(gaps)))
    ]
