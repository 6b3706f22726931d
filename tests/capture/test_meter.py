from time import sleep

import polars as pl
import pytest

from benchmarks.capture_agreement import metered_traffic, tshark_traffic, zeek_differences
from tests.capture.frames import (
    CLIENT,
    SERVER,
    blocks,
    dialogue,
    dns,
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
from tests.capture.samples import hostile_file, hostile_frames, traffic
from tests.capture.web import connection, request, response
from tocsin.capture.meter import Meter
from tocsin.capture.packets import KINDS
from tocsin.capture.pairing import pair
from tocsin.records.tally import Tally


@pytest.fixture
def meter():
    with Meter(Tally(), threads=2) as meter:
        yield meter


def feed(meter, packets):
    return [batch for block in blocks(pcap(packets)) for batch in meter.feed(block)]


def endings(batches):
    return joined(batches).flows.select("protocol", "end_reason").rows()


def test_flows_expire_on_a_silent_link(meter):
    assert not feed(meter, in_turn(udp(CLIENT, SERVER)) + dialogue(">S <SA >A", start=1))
    assert endings(meter.advance(microseconds(59))) == []
    assert endings(meter.advance(microseconds(61))) == [("udp", "idle")]
    assert endings(meter.advance(microseconds(302))) == [("tcp", "idle")]


def test_flows_expire_on_time_beside_one_busy_flow(meter):
    packets = in_turn(udp(CLIENT, SERVER)) + dialogue(">AD <A " * 35, step=1)
    assert endings(feed(meter, packets) + meter.advance(microseconds(69))) == [("udp", "idle")]


def test_a_live_query_waits_for_its_response_but_not_for_ever(meter):
    resolver = (SERVER[0], 53)

    def codes(time):
        return joined(meter.advance(microseconds(time))).queries["response_code"].to_list()

    feed(meter, in_turn(udp(CLIENT, resolver, dns(b"a", 1)), udp(CLIENT, resolver, dns(b"b", 2))))
    assert codes(1) == []
    feed(meter, in_turn(udp(resolver, CLIENT, dns(b"a", 1, answers=[], code=3)), start=2))
    assert codes(3) == [3]
    assert codes(31) == [None]


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("ended_at_once", [1, 100])
def test_a_table_ended_in_turns_gives_the_same_records(monkeypatch, threads, ended_at_once):
    content = pcap(in_turn(*(udp((CLIENT[0], 40_000 + n), SERVER) for n in range(300))))
    expected, _ = metered(content)
    monkeypatch.setattr("tocsin.capture.meter._ENDED_AT_ONCE", ended_at_once)
    monkeypatch.setattr("tocsin.capture.meter._WORTH_A_THREAD", 1)
    assert endings([expected]) == [("udp", "end_of_input")] * 300
    assert same(metered(content, threads=threads, batch_rows=160)[0], expected)


def test_snapshots_and_advances_change_no_record(meter):
    packets, batches = traffic(2, 300), []
    for at in range(0, len(packets), 50):
        part = packets[at : at + 50]
        batches += feed(meter, part)
        assert set(joined(meter.snapshot()).flows["end_reason"]) == {"open"}
        batches += meter.advance(microseconds(part[-1][0]))
    assert same(joined([*batches, *meter.finish()]), metered(pcap(packets))[0])


def test_a_snapshot_shows_a_flow_as_it_stands(meter):
    feed(meter, dialogue(">S"))
    assert joined(meter.snapshot()).flows.select("state", "packets").rows() == [("S0", 1)]
    feed(meter, dialogue("<SA >A", start=1))
    assert joined(meter.snapshot()).flows.select("state", "packets").rows() == [("S1", 3)]


def test_a_buffer_may_be_reused_after_feed(meter):
    (block,) = blocks(pcap([*in_turn(udp(CLIENT, SERVER)), (100, tcp(CLIENT, SERVER, "S"))]))
    batches = meter.feed(block) + meter.wait()
    block.data[:] = 0
    assert endings([*batches, *meter.finish()]) == [("udp", "idle"), ("tcp", "end_of_input")]


def spoofed(count, answered=False):
    packets = []
    for number in range(count):
        source = (f"172.16.{number >> 8}.{number & 255}", 1024 + number)
        packets += dialogue(">S <SA" if answered else ">S", source, SERVER, 1 + number / 1000, 0)
    return packets


def test_at_the_cap_the_oldest_flows_end_early_and_are_counted():
    records, meter = metered(pcap(spoofed(3000)), max_flows=1024)
    evicted = records.flows["end_reason"] == "evicted"
    assert records.flows.height == 3000
    assert meter.evicted == evicted.sum() >= 3000 - 1024
    assert evicted[:1000].all()
    assert not evicted[-300:].any()


@pytest.mark.parametrize("answered", [False, True])
def test_a_spoofed_flood_cannot_push_out_an_established_connection(answered):
    packets = dialogue(">S <SA >A") + spoofed(3000, answered) + dialogue(">FA <FA", start=5)
    records, meter = metered(pcap(packets), max_flows=256)
    assert meter.evicted > 2000
    ours = records.flows.filter(pl.col("src_ip") == CLIENT[0])
    assert ours.select("state", "packets").rows() == [("SF", 5)]


@pytest.mark.parametrize("max_flows", [256, 1 << 20])
def test_records_depend_on_neither_threads_nor_buffers_nor_batches(monkeypatch, max_flows):
    monkeypatch.setattr("tocsin.capture.meter._WORTH_A_THREAD", 1)
    packets = traffic(3, 2500)
    packets[::97] = [(time + 1e8, packet) for time, packet in packets[::97]]
    content = pcap(packets)
    expected, _ = metered(content, max_flows=max_flows)
    assert expected.flows["packets"].sum() == len(packets)
    for threads, block_bytes, batch_rows in [
        (2, 1 << 22, 2000),
        (5, 30_000, 1 << 18),
        (16, 3000, 500),
        (1, 100, 1 << 18),
    ]:
        settings = {"threads": threads, "batch_rows": batch_rows, "max_flows": max_flows}
        assert same(metered(content, block_bytes, **settings)[0], expected)


@pytest.mark.parametrize("seed", range(40))
def test_every_hostile_frame_is_metered_or_counted(seed):
    link_type, packets = hostile_frames(seed, 60)
    records, tally = read(pcap(packets, link_type))
    skipped = sum(tally.skipped[kind] for kind in KINDS)  # A damaged message costs no packet.
    accounted = records.flows["packets"].sum() + records.arp.height + skipped
    # The later fragments of a tunnel's datagram are part of a packet that was counted.
    assert len(packets) - 10 <= accounted <= len(packets)


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_reads_alike_through_any_buffer(seed):
    def packets(block_bytes):
        found = blocks(hostile_file(seed), block_bytes)
        return [
            (p["time"], bytes(b.data[p["offset"] :][: p["length"]]))
            for b in found
            for p in b.packets
        ]

    assert packets(1 << 22) == packets(50)


def test_real_connections_match_zeeks(real_data):
    results = [zeek_differences(pair) for pair in (real_data / "formats/zeek-oracle").iterdir()]
    assert sum(len(missed) for _, missed in results) <= 0.05 * sum(total for total, _ in results)


@pytest.mark.parametrize("name", ["apps/teams.pcap", "formats/fragments/ip4_fragments.pcap"])
def test_real_conversations_match_tsharks(real_data, tool, name):
    assert metered_traffic(real_data / name) == tshark_traffic(real_data / name, tool("tshark"))


def test_an_error_in_reading_reaches_the_caller_of_the_workers(monkeypatch):
    def failing():
        yield from blocks(pcap(traffic(2, 300)), 2000)
        raise OSError("the disk is gone")

    monkeypatch.setattr("tocsin.capture.meter._WORTH_A_THREAD", 1)
    with Meter(Tally(), threads=4) as meter, pytest.raises(OSError, match="disk is gone"):
        list(meter.run(failing()))


def test_a_lookup_ends_soon_only_once_it_is_answered(meter):
    resolver, other = (SERVER[0], 53), (CLIENT[0], 5555)
    asked = udp(CLIENT, resolver, dns(b"a", 1)), udp(other, resolver, dns(b"b", 2))
    feed(meter, in_turn(*asked, udp(resolver, CLIENT, dns(b"a", 1, answers=[]))))
    assert joined(meter.advance(microseconds(11))).flows["src_port"].to_list() == [CLIENT[1]]
    assert joined(meter.advance(microseconds(61))).flows["src_port"].to_list() == [other[1]]


def test_reading_waits_until_slow_parsers_have_caught_up(monkeypatch):
    started, finished = [], []

    def slow_parser(pairs, tally):
        sleep(0.02)
        finished.append(pairs)
        return {}

    def counted(messages):
        pairs, waiting = pair(messages)
        started.append(pairs)
        return pairs, waiting

    monkeypatch.setattr("tocsin.capture.protocols.http.parse", slow_parser)
    monkeypatch.setattr("tocsin.capture.parsing.pair", counted)
    for limit in ("MAX_ROWS", "_FIRST_ROWS"):
        monkeypatch.setattr(f"tocsin.capture.inbox.{limit}", 100)
    content = pcap([(0, it) for it in connection(*[request(), response()] * 1100)])
    with Meter(Tally(), threads=2) as meter:
        for block in blocks(content):
            meter.feed(block)
        assert len(started) >= 20
        assert len(started) - len(finished) <= 6
