import pytest

from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    datagrams,
    detect,
    flow,
    hosts,
    pings,
    port_scan,
    probe,
    query,
    talk,
    told,
)
from tocsin.records.address import to_number


def syn_flood(at=0, **columns):
    return [probe(at + n / 100, OUTSIDE, SERVER, 80, **columns) for n in range(2_000)]


@pytest.mark.parametrize(
    "flows",
    [
        syn_flood(),
        [probe(50 + n / 30, OUTSIDE, SERVER, 80) for n in range(600)],
        [row | {"src_bytes": 160, "src_payload": 120} for row in syn_flood()],
        [row | {"src_bytes": 240, "src_payload": 200} for row in syn_flood(flags=24, refused=True)],
        [datagrams(0, OUTSIDE, SERVER, 9, sent=50_000, duration=20.0)],
        [datagrams(n / 99, OUTSIDE, SERVER, 2_000 + n, size=1_000) for n in range(2_000)],
        [datagrams(0, OUTSIDE, SERVER, 80, sent=4_000, duration=20.0)],
        [pings(0, OUTSIDE, SERVER, 9_000, 9_000, duration=9.0, echo_data=0)],
        [pings(0, OUTSIDE, SERVER, 3_600, duration=60.0)],
        [datagrams(n / 4_000, OUTSIDE, SERVER, 1 + n, size=28) for n in range(6_000)],
        [datagrams(0, OUTSIDE, SERVER, None, 3_000, size=1_400, src_port=None, duration=9.0)],
    ],
    ids=[
        "syn",
        "across two minutes",
        "padded syn",
        "padded ack",
        "one flow",
        "random ports",
        "slow, at a service",
        "answered pings",
        "60 pings a second",
        "empty datagrams",
        "fragments",
    ],
)
def test_kinds_of_flood(flows):
    (incident,) = detect(flows)
    assert (incident.kind, incident.sources, incident.targets) == ("flood", [OUTSIDE], [SERVER])


def test_forged_sources_are_counted_and_cut():
    (incident,) = detect([probe(n / 100, src, SERVER, 80) for n, src in enumerate(hosts(3_000))])
    assert (incident.source_count, len(incident.sources)) == (3_000, 100)
    assert "forged" in incident.evidence[-1].value


def test_a_reflected_flood_accuses_the_reflectors_and_not_the_victim():
    (incident,) = detect([datagrams(1, SERVER, host, 53, 0, 20, 1_400) for host in hosts(60)])
    assert (incident.targets, incident.source_count) == ([SERVER], 60)
    assert incident.techniques == ["T1498.002"]


def test_a_resolvers_answers_are_no_flood_where_the_questions_are_not_seen():
    def answers(rate):
        return [datagrams(n / rate, CLIENT, OUTSIDE, 53, 0, 1, 120) for n in range(900)]

    assert not detect(answers(rate=15))
    assert told(detect(answers(rate=450))) == [("flood", "medium", OUTSIDE)]


def test_packets_are_spread_over_their_flows_duration():
    assert not detect([datagrams(0, CLIENT, SERVER, 5004, sent=180_000, duration=3_600.0)])


def test_a_scan_of_the_same_host_stays_apart_from_the_flood():
    flood, scan = sorted(
        detect(port_scan(ports=1_000) + syn_flood(at=1_500)), key=lambda it: it.kind
    )
    assert (flood.sources, flood.flows, scan.sources) == ([OUTSIDE], 2_000, [CLIENT])


def test_a_busy_server_is_not_flooded():
    clients = hosts(3_000)
    assert not detect([talk(n / 100, src, SERVER, 443) for n, src in enumerate(clients)])


def test_a_busy_servers_failures_and_keep_alives_are_no_flood():
    clients = hosts(6_000)
    busy = [talk(n / 100, src, SERVER, 443) for n, src in enumerate(clients)]
    failures = [probe(n / 20, src, SERVER, 443) for n, src in enumerate(clients[:900])]
    idle = {"state": "OTH", "src_flags": 16, "dst_flags": 16}
    assert detect(failures)
    assert not detect(busy + failures)
    assert not detect([flow(1, src, SERVER, 443, 52, 52, (1, 1), **idle) for src in clients])


def test_a_sample_of_a_download_is_no_flood():
    sampled = {"sampling_rate": 2_000, "state": "OTH", "src_flags": 16}
    assert not detect(
        [flow(n, CLIENT, SERVER, 443, 104_000, 0, (2_000, 0), **sampled) for n in range(200)]
    )


def test_slow_connections_that_fill_a_server():
    held = {"duration": 120.0, "state": "S1", "src_flags": 26, "dst_flags": 18}
    flows = [flow(n / 9, CLIENT, SERVER, 80, 900, 520, (12, 10), **held) for n in range(300)]
    assert told(detect(flows)) == [("flood", "medium", CLIENT)]
    assert not detect([row | {"state": "OTH", "src_flags": 24, "dst_flags": 16} for row in flows])


def test_a_flood_of_random_ip_protocols_is_one_flood():
    flows = [
        datagrams(n / 99, src, SERVER, None, protocol=f"ip-{140 + n % 100}", src_port=None)
        for n, src in enumerate(hosts(3_000))
    ]
    (incident,) = detect(flows)
    assert f"3,000 packets to {SERVER} by 100 IP protocols" in incident.summary


def test_a_botnet_that_floods_a_whole_network_gives_a_short_list():
    targets = [f"10.0.7.{n}" for n in range(1, 16)]
    detection = detect([probe(1, src, dst, 80) for dst in targets for src in hosts(510)])
    assert len(detection) == 6
    assert {target for it in detection for target in it.targets} == set(targets)


def test_the_part_of_a_flood_that_seems_to_run_backwards_does_not_accuse_the_victim():
    seen = {"state": "OTH", "src_flags": 0, "dst_flags": 16}
    backwards = [flow(1, SERVER, OUTSIDE, n, 0, 40, (0, 1), **seen) for n in range(1, 80)]
    assert told(detect(syn_flood(flags=16) + backwards)) == [("flood", "medium", OUTSIDE)]


def test_one_direction_of_a_download_is_no_flood():
    seen = {"state": "SH", "src_flags": 27, "src_payload": 900, "duration": 20.0}
    assert not detect([flow(0, CLIENT, OUTSIDE, 443, 5_200_900, 0, (100_000, 0), **seen)])


def test_a_log_collector_is_not_flooded():
    assert not detect([datagrams(n / 20, CLIENT, SERVER, 514) for n in range(2_000)])


@pytest.mark.parametrize(
    "flood",
    [
        [datagrams(1, CLIENT, host, 53, 0, 9, 1_400) for host in hosts(60)],
        [pings(0, OUTSIDE, CLIENT, 90_000, duration=9.0)],
    ],
    ids=["another protocol", "out of proportion"],
)
def test_a_scan_does_not_explain_a_flood_of_the_scanner(flood):
    assert {it.kind for it in detect(port_scan(ports=400) + flood)} == {"scan", "flood"}


def test_slow_connections_over_tls_get_a_certificate():
    held = {"duration": 120.0, "state": "S1", "src_flags": 26, "dst_flags": 26}
    flows = [flow(n / 9, CLIENT, SERVER, 443, 1_900, 5_000, (16, 14), **held) for n in range(200)]
    assert told(detect(flows)) == [("flood", "medium", CLIENT)]
    assert not detect([row | {"dst_ip": to_number(OUTSIDE)} for row in flows])


def test_a_fast_stream_that_the_receiver_asked_for_ranks_low():
    stream = datagrams(1, SERVER, CLIENT, 50_002, sent=90_000, size=1_400, duration=60.0)
    assert told(detect([stream])) == [("flood", "medium", SERVER)]
    assert told(detect([stream, talk(0, CLIENT, SERVER, 554)])) == [("flood", "low", SERVER)]


def test_a_hosts_look_ups_are_no_flood_where_no_answer_is_seen():
    flows = [datagrams(n / 15, CLIENT, SERVER, 53) for n in range(900)]
    assert not detect(flows, [query(n / 15, "example.org", response_code=None) for n in range(900)])


def test_one_amplifier_is_enough():
    replies = datagrams(0, SERVER, OUTSIDE, 11_211, 0, 900, 1_400, duration=9.0)
    assert told(detect([replies])) == [("flood", "medium", OUTSIDE)]


def test_a_victim_that_resets_reflected_syn_acks_is_no_scanner():
    seen = {"state": "RSTO", "src_flags": 4, "dst_flags": 18}
    (incident,) = detect(
        [flow(1, SERVER, host, 443, 40, 44, (1, 1), **seen) for host in hosts(900)]
    )
    assert (incident.kind, incident.source_count, incident.targets) == ("flood", 900, [SERVER])


def test_a_traceroutes_burst_of_pings_is_no_flood():
    assert not detect([pings(0, CLIENT, OUTSIDE, 120, duration=0.5)])


def test_syn_acks_from_many_ports_of_one_host_do_not_make_their_target_a_scanner():
    seen = {"state": "RSTO", "src_flags": 4, "dst_flags": 18, "src_port": 80}
    flows = [flow(n / 999, SERVER, CLIENT, 2_000 + n, 40, 40, (1, 1), **seen) for n in range(2_000)]
    assert told(detect(flows)) == [("flood", "medium", CLIENT)]


@pytest.mark.parametrize(
    ("src", "dst", "count"),
    [(OUTSIDE, SERVER, 9_000), (CLIENT, SERVER, 9_000), (CLIENT, OUTSIDE, 200_000)],
)
def test_fast_pings_with_random_content_are_a_flood_and_no_leak(src, dst, count):
    flood = pings(0, src, dst, count, count, duration=count / 3_000, echo_data=56 * count)
    assert told(detect([flood])) == [("flood", "medium", src)]


@pytest.mark.parametrize(
    "columns",
    [
        {"state": "OTH", "src_flags": 16},
        {"state": "OTH", "src_flags": 24, "src_bytes": 140_000_000},
        {"state": "OTH", "dst_flags": 16, "src_packets": 0, "src_bytes": 0}
        | {"dst_packets": 100_000, "dst_bytes": 5_200_000},
        {},
        {"protocol": "udp", "state": "S0"},
    ],
    ids=["download", "upload", "the server's side", "without flags", "quic"],
)
def test_one_direction_of_a_transfer_that_was_under_way_is_no_flood(columns):
    seen = flow(0, CLIENT, SERVER, 443, 5_200_000, 0, (100_000, 0), duration=20.0)
    assert not detect([seen | columns])


def test_connections_that_read_their_answers_slowly():
    held = {"duration": 28.0, "state": "RSTO", "src_flags": 30, "dst_flags": 26}
    held |= {"src_payload": 155, "dst_payload": 1_152}
    flows = [flow(n / 99, CLIENT, SERVER, 80, 787, 1_732, (12, 11), **held) for n in range(200)]
    assert told(detect(flows)) == [("flood", "medium", CLIENT)]


def test_one_long_flow_is_drawn_over_all_its_minutes():
    (incident,) = detect([datagrams(30, CLIENT, OUTSIDE, 80, sent=1_200_000, duration=300.0)])
    assert [y for _, y in incident.chart.points] == [120_000, *[240_000] * 4, 120_000]


@pytest.mark.parametrize("resets", [0, 3])
def test_syn_acks_that_reuse_their_ports_are_no_syns(resets):
    seen = {"src_port": 80, "state": "OTH", "src_flags": 4 * bool(resets), "dst_flags": 18}
    flows = [
        flow(n / 999, SERVER, CLIENT, 2_000 + n, 40 * resets, 132, (resets, 3), **seen)
        for n in range(2_000)
    ]
    (incident,) = detect(flows)
    assert incident.summary.startswith(f"{CLIENT} sent 6,000 SYN-ACK packets to {SERVER}")


def test_a_log_collectors_port_does_not_hide_a_torrent():
    torrent = datagrams(0, OUTSIDE, SERVER, 514, sent=3_000_000, duration=30.0)
    assert told(detect([torrent])) == [("flood", "high", OUTSIDE)]


def test_a_rise_over_a_targets_steady_level_is_told_by_itself():
    steady = [
        datagrams(60 * n, OUTSIDE, SERVER, 9_000, sent=70_000, duration=59.0) for n in range(90)
    ]
    assert not detect(steady)
    (incident,) = detect(
        [*steady, datagrams(1_800, OUTSIDE, SERVER, 9_000, 900_000, duration=59.0)]
    )
    assert (incident.kind, incident.flows) == ("flood", 3)
