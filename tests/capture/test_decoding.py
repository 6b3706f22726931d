import struct

import pytest

from tests.capture.encapsulations import ENCAPSULATIONS, HERE, THERE
from tests.capture.frames import (
    CLIENT,
    MACS,
    SERVER,
    arp,
    blocks,
    datagram,
    ethernet,
    flows,
    icmp,
    in_turn,
    ip,
    pcap,
    pieces,
    read,
    tcp,
    udp,
)
from tocsin.capture.decoding.decode import decode
from tocsin.capture.packets import TRUNCATED_LINK

ENDS = ("src_ip", "src_port", "dst_ip", "dst_port")
CLIENT6, SERVER6 = ("2001:db8::1", 40000), ("2001:db8::2", 50000)


@pytest.mark.parametrize("name", ENCAPSULATIONS)
def test_traffic_is_booked_to_the_innermost_packet(name):
    link_type, wrap = ENCAPSULATIONS[name]
    packets = in_turn(wrap(udp(CLIENT, SERVER)))
    found = flows(packets, *ENDS, "src_bytes", "src_payload", link_type=link_type)
    assert found == [(*CLIENT, *SERVER, 32, 4)]


def test_a_header_says_where_its_payload_lies():
    (block,) = blocks(pcap(in_turn(ethernet(udp(CLIENT, SERVER, b"hello")) + bytes(9)), 1))
    (header,) = decode(block)
    assert bytes(block.data[header["payload_offset"] :][: header["payload_length"]]) == b"hello"


@pytest.mark.parametrize("offset", [-5, 10_000])
def test_a_frame_outside_the_buffer_is_not_read(offset):
    (block,) = blocks(pcap(in_turn(udp(CLIENT, SERVER))))
    block.packets["offset"] = offset
    assert decode(block)["kind"] == TRUNCATED_LINK


def test_what_only_looks_like_a_tunnel_keeps_its_own_addresses():
    packets = in_turn(udp(CLIENT, (SERVER[0], 4789), b"\x08 is not vxlan at all, but long"))
    assert flows(packets, "dst_ip", "dst_port") == [(SERVER[0], 4789)]


def test_tunnels_too_deep_are_booked_to_a_tunnel():
    packet = udp(CLIENT, SERVER)
    for _ in range(200):
        packet = ip(HERE, THERE, 4, packet)
    assert flows(in_turn(packet), "src_ip", "protocol") == [(HERE, "ipip")]


def test_a_vlan_tag_on_one_direction_does_not_split_a_flow():
    tagged = ENCAPSULATIONS["vlan"][1](udp(CLIENT, SERVER))
    packets = in_turn(tagged, ethernet(udp(SERVER, CLIENT)))
    assert flows(packets, "src_packets", "dst_packets", link_type=1) == [(1, 1)]


def test_ipv6_extension_headers_are_passed_over():
    headers = b"\x2b\0" + bytes(6) + b"\x33\1" + bytes(14) + b"\x11\2" + bytes(14)
    packet = ip(CLIENT6[0], SERVER6[0], 0, headers + datagram(CLIENT6, SERVER6, b"data"))
    found = flows(in_turn(packet), *ENDS, "protocol", "src_bytes", "src_payload")
    assert found == [(*CLIENT6, *SERVER6, "udp", 92, 4)]


@pytest.mark.parametrize(
    ("ends", "size"), [((CLIENT, SERVER), 70_040), ((CLIENT6, SERVER6), 70_060)]
)
def test_an_ip_length_of_zero_takes_the_size_on_the_wire(ends, size):
    packets = in_turn(ethernet(tcp(*ends, "A", bytes(70_000), size=0)))
    found = flows(packets, "src_bytes", "src_payload", link_type=1, snap_length=96)
    assert found == [(size, 70_000)]


@pytest.mark.parametrize(
    ("snap_length", "port"), [(60, 50000), (34, 50000), (24, 50000), (20, None)]
)
def test_a_short_snap_length_drops_nothing(snap_length, port):
    packets = in_turn(tcp(CLIENT, SERVER, "A", bytes(1000)))
    found = flows(packets, "dst_port", "src_bytes", "src_payload", snap_length=snap_length)
    assert found == [(port, 1040, 1000)]


@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_later_fragments_join_their_flow_in_any_order(ends, order):
    parts = pieces(ends[0][0], ends[1][0], 17, datagram(*ends, bytes(3000)), 1200)
    found = flows(
        in_turn(*(parts[at] for at in order)), *ENDS, "packets", "src_bytes", "src_payload"
    )
    assert found == [(*ends[0], *ends[1], 3, sum(map(len, parts)), 3000)]


def test_fragments_without_a_first_have_no_ports_and_none_is_lost():
    orphans = [ip(HERE, THERE, 17, bytes(8), identifier=n, offset=1480) for n in range(5000)]
    packets = [(number / 10_000, orphan) for number, orphan in enumerate(orphans)]
    assert flows(packets, *ENDS, "protocol", "packets") == [(HERE, None, THERE, None, "udp", 5000)]


def test_a_fragmented_tunnel_counts_its_inner_packet_once():
    inner = udp(CLIENT, SERVER, bytes(2000))
    packets = in_turn(*pieces(HERE, THERE, 4, inner, 1480))
    assert flows(packets, "src_ip", "packets", "src_bytes") == [(CLIENT[0], 1, len(inner))]


def test_a_tcp_header_split_by_a_scanner_keeps_its_flags():
    packets = in_turn(*pieces(CLIENT[0], SERVER[0], 6, tcp(CLIENT, SERVER, "S")[20:], 8))
    assert flows(packets, "dst_port", "state", "src_payload") == [(SERVER[1], "S0", 0)]


def test_icmp_keeps_type_and_code_and_has_no_ports():
    packets = in_turn(icmp(HERE, THERE, 3, 1), icmp(HERE, THERE, 3, 3), icmp(THERE, HERE, 3, 3))
    assert flows(packets, *ENDS, "icmp_type", "icmp_code", "state", "src_flags", "echo_data") == [
        (HERE, None, THERE, None, 3, 1, "OTH", None, None),
        (HERE, None, THERE, None, 3, 3, "OTH", None, None),
        (THERE, None, HERE, None, 3, 3, "OTH", None, None),
    ]


def test_a_protocol_without_ports_is_not_port_zero():
    packets = in_turn(ip(HERE, THERE, 50, bytes(20)), udp((HERE, 0), (THERE, 0)))
    assert flows(packets, "protocol", "dst_port", "icmp_type") == [
        ("esp", None, None),
        ("udp", 0, None),
    ]


def test_sctp_has_ports_and_is_opened_by_init():
    init_ack = ip(SERVER[0], CLIENT[0], 132, struct.pack("!HH8xB3x", SERVER[1], CLIENT[1], 2))
    assert flows(in_turn(init_ack), *ENDS, "protocol") == [(*CLIENT, *SERVER, "sctp")]


def test_arp_messages_are_not_flows():
    records, _ = read(pcap(in_turn(arp(1, HERE, THERE), arp(2, THERE, HERE)), 1))
    assert records.flows.is_empty()
    assert records.arp.drop("time").rows() == [
        (False, HERE, 0x020000000001, THERE),
        (True, THERE, 0x020000000001, HERE),
    ]


def test_skipped_packets_are_counted_by_reason_and_located():
    good = ethernet(udp(CLIENT, SERVER))
    lldp, stub = MACS + b"\x88\xcc" + bytes(20), ethernet(ip(HERE, THERE, 6, b"short"))
    bad_version = ethernet(b"\x55" + good[15:], 0x0800)
    records, tally = read(
        pcap(in_turn(good, lldp, good[:9], good[:25], lldp, stub, bad_version), 1)
    )
    assert records.flows["packets"].to_list() == [1]
    assert tally.read["packets"] == 7
    assert tally.skipped == {
        "not_ip": 2,
        "truncated_link_header": 1,
        "truncated_ip_header": 1,
        "malformed_transport_header": 1,
        "malformed_ip_header": 1,
    }
    assert tally.first_skipped_at["not_ip"] == "capture-0, packet 2"
