import struct
from itertools import permutations

import pytest

from tests.capture.frames import (
    CLIENT,
    SERVER,
    blocks,
    dialogue,
    ethernet,
    in_turn,
    joined,
    pcap,
    pcapng,
    pcapng_block,
    read,
    same,
    udp,
)
from tests.capture.samples import traffic
from tocsin.capture.container import is_capture
from tocsin.records.events.host_name import HOST_NAME

PACKETS = traffic(1, 60)


@pytest.mark.parametrize(
    "content",
    [
        pcap(PACKETS, order=">"),
        pcap(PACKETS, nanoseconds=True),
        pcap(PACKETS[:50]) + pcap(PACKETS[50:], order=">", nanoseconds=True),
        pcapng(PACKETS),
        pcapng(PACKETS[:50], order=">", digits=9)
        + pcapng_block(5, bytes(12), ">")
        + pcapng(PACKETS[50:]),
        pcapng([(t, ethernet(p) if n % 2 else p) for n, (t, p) in enumerate(PACKETS)], (101, 1)),
    ],
    ids=["big-endian", "nanoseconds", "joined", "pcapng", "sections", "interfaces"],
)
def test_every_container_gives_the_same_records(content):
    records, tally = read(content)
    assert is_capture(content)
    assert same(records, read(pcap(PACKETS))[0])
    assert not tally.skipped


def test_simple_and_obsolete_packet_blocks():
    packet = udp(CLIENT, SERVER)
    old = pcapng_block(2, struct.pack("<HH4I", 0, 9, 0, 5, len(packet), len(packet)) + packet)
    simple = pcapng_block(3, struct.pack("<I", len(packet)) + packet)
    (block,) = blocks(pcapng([]) + old + simple)
    assert block.packets[["time", "length"]].tolist() == [(5, len(packet))] * 2


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_a_capture_cut_short_gives_what_came_before_and_says_where(write):
    content = write(PACKETS[:100])[:-7]
    records, tally = read(content)
    assert same(records, read(write(PACKETS[:99]))[0])
    assert tally.first_skipped_at == {
        "truncated_record": f"capture-0, byte {len(write(PACKETS[:99])):,}"
    }
    assert f"byte {len(content):,}, after 99 whole packets" in tally.warnings[0]


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_damaged_record_is_skipped_and_the_rest_kept(write, filler):
    content, at = write(PACKETS), len(write(PACKETS[:40]))
    records, tally = read(content[:at] + filler * 16 + content[at + 16 :])
    assert same(records, read(write(PACKETS[:40] + PACKETS[41:]))[0])
    assert tally.skipped == {"damaged_record": 1}
    assert tally.first_skipped_at["damaged_record"] == f"capture-0, byte {at:,}"


def ring(packets, files):
    size = -(-len(packets) // files)
    return [pcap(packets[at : at + size]) for at in range(0, len(packets), size)]


def test_a_ring_reads_as_one_capture_in_any_order():
    whole = read(pcap(PACKETS))[0]
    for files in permutations(ring(PACKETS, 3)):
        assert same(read(*files, pcap([]))[0], whole)
    assert same(read(*reversed(ring(PACKETS, len(PACKETS))))[0], whole)


def test_an_outlier_at_the_edge_of_a_file_does_not_break_a_ring():
    packets = dialogue(">S <SA" + " >AD <A" * 5)
    for position in (5, 6):
        odd = [(-1.7e9 if n == position else t, p) for n, (t, p) in enumerate(packets)]
        assert read(*ring(odd, 2))[0].flows["packets"].to_list() == [12]


def shifted(seconds):
    return pcap([(time + seconds, packet) for time, packet in PACKETS])


@pytest.mark.parametrize("threads", [1, 2])
def test_the_same_packets_in_another_container_count_once(threads):
    alone = read(pcap(PACKETS))[0]
    for copies in (
        [pcapng(PACKETS)],
        ring(PACKETS, 3),
        [pcapng(PACKETS), pcap(PACKETS, order=">")],
    ):
        together, tally = read(pcap(PACKETS), *copies, threads=threads, batch_rows=64)
        assert same(together.with_events({HOST_NAME: alone.host_names}), alone)
        assert tally.skipped["repeated_flow"] or tally.skipped["repeated_packet"] >= len(PACKETS)


def test_a_second_sensor_s_clock_may_differ_a_little():
    script = ">S <SA" + " >AD <A" * 5
    assert len(read(pcap(dialogue(script)), pcap(dialogue(script, start=0.05)))[0].flows) == 1


def test_an_excerpt_or_one_direction_does_not_stand_for_the_whole():
    packets = dialogue(">S <SA" + " >AD <A" * 20)
    assert read(pcap(packets[:4]), pcapng(packets[1:]))[0].flows["packets"].to_list() == [42]
    assert read(pcap(packets[::2]), pcap(packets[1::2]))[0].flows["packets"].sum() == 42


@pytest.mark.parametrize(
    "other",
    [
        shifted(3e7),
        shifted(-1.6e9),
        pcap(dialogue(">S <SA" + " >AD <A" * 9, ("10.9.0.1", 1234), start=0.5, step=20)),
    ],
    ids=["later", "earlier", "overlapping"],
)
def test_overlapping_and_unrelated_captures_each_come_out_as_they_do_alone(other):
    one = pcap(PACKETS)
    together, *alone = (read(*files)[0] for files in ((one, other), (one,), (other,)))
    assert same(together, joined(alone))


@pytest.mark.parametrize("lag", [-0.3, 0.3])
def test_two_rings_from_the_same_hours_are_kept_apart(lag):
    script = ">S <SA" + " >AD <A" * 14
    one = dialogue(script, step=1)
    other = dialogue(script, ("10.9.0.1", 1234), ("10.9.0.2", 80), start=lag, step=1)
    assert read(*ring(one, 3), *ring(other, 3))[0].flows["packets"].to_list() == [30, 30]


def test_a_packet_larger_than_the_buffer_is_read():
    (block,) = blocks(pcap(in_turn(bytes(200_000))), block_bytes=64)
    assert block.packets["length"].tolist() == [200_000]
