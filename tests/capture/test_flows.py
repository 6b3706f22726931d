import io
from statistics import pstdev

import pytest

from tests.capture.frames import (
    CLIENT,
    EPOCH,
    SERVER,
    arp,
    dialogue,
    dns,
    ethernet,
    flows,
    icmp,
    in_turn,
    pcap,
    read,
    tcp,
    udp,
)
from tocsin.records.batch import Batch
from tocsin.sources.format import Reading, Stream
from tocsin.sources.readers import captures

HANDSHAKE = ">S <SA >A"


@pytest.mark.parametrize(
    ("script", "state"),
    [
        (">S >S", "S0"),
        (">S <SA", "S1"),
        (f"{HANDSHAKE} >AD <AD", "S1"),
        (f"{HANDSHAKE} >FA <FA >A", "SF"),
        (f"{HANDSHAKE} >FA <FA >R", "SF"),
        (">S <RA", "REJ"),
        (f"{HANDSHAKE} >FA <A", "S2"),
        (f"{HANDSHAKE} <FA >A", "S3"),
        (">S <SA >R", "RSTO"),
        (f"{HANDSHAKE} >AD <R", "RSTR"),
        (">S >R", "RSTOS0"),
        ("<SA <R", "RSTRH"),
        (">S >FA", "SH"),
        ("<SA <FA", "SHR"),
        ("<SA", "OTH"),
        (">AD <AD", "OTH"),
    ],
)
def test_states_follow_zeek(script, state):
    assert flows(dialogue(script), "src_port", "state") == [(CLIENT[1], state)]


def test_every_column_that_a_capture_can_know():
    times, sizes = (0, 0.5, 2.5, 3), (40, 40, 140, 1040)
    segments = (
        tcp(CLIENT, SERVER, "S"),
        tcp(SERVER, CLIENT, "SA"),
        tcp(CLIENT, SERVER, "PA", bytes(100), 1),
        tcp(SERVER, CLIENT, "A", bytes(1000), 1),
    )
    (flow,) = read(pcap(zip(times, segments, strict=True)))[0].flows.to_dicts()
    assert flow.pop("start").timestamp() == EPOCH
    assert {name: value for name, value in flow.items() if value is not None} == {
        "duration": 3, "src_ip": CLIENT[0], "src_port": CLIENT[1], "dst_ip": SERVER[0],
        "dst_port": SERVER[1], "protocol": "tcp", "state": "S1", "packets": 4, "src_packets": 2,
        "dst_packets": 2, "src_bytes": 180, "dst_bytes": 1080, "src_payload": 100,
        "dst_payload": 1000, "src_flags": 0x1A, "dst_flags": 0x12, "size_min": 40,
        "size_max": 1040, "size_std": pytest.approx(pstdev(sizes)), "gap_max": 2,
        "gap_std": pytest.approx(pstdev([0.5, 2, 0.5])), "direction_known": True,
        "end_reason": "end_of_input", "payload_1": 100, "payload_2": -1000, "src_entropy": 0,
        "dst_entropy": 0, "src_printable": 0, "dst_printable": 0, "service_seen": False,
        "bursts": 2, "burst_period": 0.5,
    }  # fmt: skip


def test_a_long_connection_keeps_its_direction_across_the_active_timeout():
    packets = dialogue(HANDSHAKE) + dialogue("<AD " * 40 + ">FA <FA", start=100, step=100)
    assert flows(packets, "src_port", "direction_known", "state", "end_reason", "packets") == [
        (CLIENT[1], True, "S1", "active", 39),
        (CLIENT[1], True, "SF", "closed", 6),
    ]


def test_a_long_udp_dialogue_keeps_its_direction_too():
    packets = [(0, udp(CLIENT, SERVER))] + [(n * 50, udp(SERVER, CLIENT)) for n in range(1, 100)]
    assert flows(packets, "src_port", "end_reason") == [
        (CLIENT[1], "active"),
        (CLIENT[1], "end_of_input"),
    ]


@pytest.mark.parametrize("script", ["<SA >S >A", "<SA >A >AD", "<SA <AD <FA", "<SA >A >S <AD"])
def test_the_sender_of_a_syn_ack_is_the_server_whatever_the_ports(script):
    packets = dialogue(script, client=(CLIENT[0], 20))
    assert flows(packets, "src_port", "direction_known") == [(20, True)]


@pytest.mark.parametrize("port", [443, 999, 8080, 12345])
@pytest.mark.parametrize("script", ["<AD >A", "<AD <AD", ">AD <A"])
def test_without_a_handshake_ports_decide(port, script):
    packets = dialogue(script, server=(SERVER[0], port))
    assert flows(packets, "dst_port", "direction_known") == [(port, False)]


@pytest.mark.parametrize("script", [">A <R", ">F <RA", "> <RA", ">FPU", ">F", "<RA >F"])
def test_a_prober_is_the_source_whatever_the_ports(script):
    assert flows(dialogue(script, client=(CLIENT[0], 53)), "src_ip") == [(CLIENT[0],)]


def test_a_lone_reset_is_an_answer():
    assert flows(dialogue("<RA"), "src_ip", "state") == [(CLIENT[0], "RSTRH")]


def test_with_equal_ports_the_side_that_many_talk_to_is_the_server():
    server, clients = (SERVER[0], 500), [(f"10.1.0.{n}", 500) for n in range(1, 9)]
    packets = [udp(*ends) for client in clients for ends in ((server, client), (client, server))]
    assert flows(in_turn(*packets), "dst_ip") == [(SERVER[0],)] * 8


def test_an_ntp_client_of_many_servers_stays_the_client():
    client, servers = (CLIENT[0], 123), [(f"10.1.0.{n}", 123) for n in range(1, 9)]
    packets = [udp(server, client, b"\x24" + bytes(47)) for server in servers]
    packets += [udp(client, server, b"\x23" + bytes(47)) for server in servers]
    assert flows(in_turn(*packets), "src_ip", "service") == [(CLIENT[0], "ntp")] * 8


@pytest.mark.parametrize(
    ("packets", "expected"),
    [
        ([udp(CLIENT, SERVER)], (CLIENT[0], "S0")),
        ([udp(CLIENT, SERVER), udp(SERVER, CLIENT)], (CLIENT[0], "SF")),
        ([udp((SERVER[0], 1900), CLIENT)], (CLIENT[0], "SHR")),
        ([udp((SERVER[0], 53), (CLIENT[0], 53), dns(b"a.b", answers=[]))], (CLIENT[0], "SHR")),
        ([udp((SERVER[0], 1900), (CLIENT[0], 0))], (SERVER[0], "S0")),
        ([udp((SERVER[0], 67), ("255.255.255.255", 68))], (SERVER[0], "S0")),
        ([udp((SERVER[0], 67), (CLIENT[0], 68))], (CLIENT[0], "SHR")),
    ],
)
def test_udp_direction_and_state(packets, expected):
    assert flows(in_turn(*packets), "src_ip", "state") == [expected]


def test_packets_that_trail_a_closed_connection_belong_to_it():
    packets = dialogue(f"{HANDSHAKE} >FA <FA >A") + dialogue("<FA >A <R", start=20, step=20)
    assert flows(packets, "state", "packets", "end_reason") == [("SF", 9, "closed")]


@pytest.mark.parametrize("second", [HANDSHAKE, "<SA >S >A"])
def test_a_new_syn_on_the_same_ports_starts_a_new_flow(second):
    again = [(1 + time, packet[:24] + b"\1" + packet[25:]) for time, packet in dialogue(second)]
    packets = dialogue(f"{HANDSHAKE} >FA <FA >A") + again
    assert flows(packets, "state", "packets") == [("SF", 6), ("S1", 3)]


def test_a_repeated_syn_joins_its_attempt_and_another_does_not():
    packets = [(time, tcp(CLIENT, SERVER, "S")) for time in (0, 1, 3, 7, 15, 31, 63)]
    packets.append((64, tcp(CLIENT, SERVER, "S", sequence=9)))
    assert flows(packets, "packets") == [(7,), (1,)]


def test_an_opening_whose_answer_was_not_captured_is_cut_as_zeek_cuts_it():
    packets = dialogue(">S >A >AD >AD >AD >FA", client=(CLIENT[0], 22), step=2)
    assert flows(packets, "src_port", "state", "packets") == [(22, "S0", 3), (22, "SH", 3)]


@pytest.mark.parametrize("opening", [HANDSHAKE, "<SA <AD"])
@pytest.mark.parametrize(("silence", "rows"), [(299, 1), (301, 2)])
def test_silence_ends_a_connection(opening, silence, rows):
    assert len(flows(dialogue(opening) + dialogue("<AD", start=silence), "state")) == rows


@pytest.mark.parametrize(
    ("hosts", "types"), [(("10.0.0.1", "10.0.0.2"), (8, 0)), (("::1", "::2"), (128, 129))]
)
def test_an_echo_exchange_is_one_flow_from_the_requester(hosts, types):
    reply, request = icmp(*hosts[::-1], types[1]), icmp(*hosts, types[0], identifier=2)
    found = flows(
        in_turn(reply, request, reply), "src_ip", "icmp_type", "src_packets", "dst_packets"
    )
    assert found == [(hosts[0], types[0], 1, 2)]


@pytest.mark.parametrize(("changing", "expected"), [(slice(0, 16), 0), (slice(90, 91), 200)])
def test_echo_data_counts_changing_content_but_not_timestamps(changing, expected):
    pings = []
    for number in range(3):
        data = bytearray(100)
        data[changing] = bytes([number]) * len(data[changing])
        pings += [
            icmp(CLIENT[0], SERVER[0], 8, data=data),
            icmp(SERVER[0], CLIENT[0], 0, data=data),
        ]
    assert flows(in_turn(*pings), "echo_data") == [(expected,)]


@pytest.mark.parametrize("wrong", [-EPOCH, 2**32 - 1 - EPOCH])
@pytest.mark.parametrize("position", range(6))
def test_one_packet_from_1970_or_2106_moves_no_clock(wrong, position):
    packets = dialogue(f"{HANDSHAKE} >AD <AD >A")
    packets[position] = (wrong, packets[position][1])
    records, tally = read(pcap(packets))
    ((start, duration, count),) = records.flows.select("start", "duration", "packets").rows()
    assert (round(start.timestamp()), round(duration), count) == (EPOCH, 0, 6)
    assert "1." in tally.warnings[0]


def test_a_real_jump_in_time_is_believed():
    starts = (-EPOCH, 0, -1e8)
    packets = [packet for start in starts for packet in dialogue(HANDSHAKE, start=start)]
    found = flows(packets, "start", "packets")
    assert [(start.timestamp() - EPOCH, n) for start, n in found] == [
        (s, 3) for s in sorted(starts)
    ]


def test_batches_have_exactly_the_schemas_of_their_records():
    query = udp(CLIENT, (SERVER[0], 53), dns(b"a.b"))
    answer = udp((SERVER[0], 53), CLIENT, dns(b"a.b", answers=[(1, bytes(4))]))
    frames = [ethernet(packet) for packet in (query, answer, icmp("::1", "::2", 128))]
    content = pcap(in_turn(*frames, arp(1, CLIENT[0], SERVER[0])), 1)
    (batch,) = captures.read([Stream("x", content, lambda: io.BytesIO(content))], Reading())
    assert batch.flows.schema == Batch().flows.schema
    assert all(rows.schema == type.schema for type, rows in batch.events.items())
    assert all(map(len, (batch.flows, batch.queries, batch.arp, batch.host_names)))
