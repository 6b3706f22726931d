import pytest

from tests.traffic import (
    ACK,
    CLIENT,
    FIN,
    OUTSIDE,
    RST,
    SERVER,
    SYN,
    arp,
    batch,
    datagrams,
    detect,
    flow,
    hosts,
    pings,
    port_scan,
    probe,
    talk,
    told,
)
from tocsin.detectors.behaviours import behaviours
from tocsin.records.address import parse_networks
from tocsin.runtime.explanation import explain_host
from tocsin.runtime.pipeline import Pipeline

SCAN = [("scan", "medium", CLIENT)]
LAN = [f"10.0.1.{n}" for n in range(1, 101)]


def scattered(at=0):
    return [probe(at, CLIENT, host, port) for host in LAN[:12] for port in (22, 80, 445, 3389)]


def test_a_port_scan_is_one_incident_that_says_what_happened():
    (incident,) = detect(port_scan(ports=1_021, gap=0.004, refused=True))
    assert incident.summary == (
        "10.0.0.23 tried 1,021 ports on 10.0.0.5 in 4 s, and 100% of those tries were refused."
    )
    assert (incident.targets, incident.flows, incident.techniques) == ([SERVER], 1_021, ["T1046"])


@pytest.mark.parametrize(
    ("flags", "style"),
    [(SYN, "SYN"), (ACK, "ACK"), (FIN, "FIN"), (0, "no flags"), (41, "FIN+PSH+URG")],
)
def test_tcp_probes_of_any_style(flags, style):
    (incident,) = detect(port_scan(flags=flags, refused=True))
    assert {item.name: item.value for item in incident.evidence}["TCP probes"] == style


@pytest.mark.parametrize(
    "traffic",
    [
        {"flows": [datagrams(n, CLIENT, SERVER, n) for n in range(1, 60)]},
        {"flows": [probe(n, CLIENT, host, 445) for n, host in enumerate(hosts(40))]},
        {"flows": [pings(n, CLIENT, host) for n, host in enumerate(LAN)]},
        {"arps": [arp(n, 1, CLIENT, host) for n, host in enumerate(LAN)]},
        {"flows": port_scan(ports=30, gap=1_200)},
        {"flows": [probe(n / 99, CLIENT, SERVER, 8_000 + n) for n in range(60)]},
        {"flows": scattered()},
    ],
    ids=["udp", "sweep", "icmp", "arp", "slow", "high ports", "a few ports on a few hosts"],
)
def test_kinds_of_scan(traffic):
    assert told(detect(**traffic)) == SCAN


def test_a_sweep_shows_through_its_hosts_own_browsing():
    browsing = [talk(9 * n, CLIENT, host, 443) for n, host in enumerate(hosts(2_000))]
    (incident,) = detect(browsing + [probe(500, CLIENT, host, 443) for host in LAN])
    assert sorted(incident.targets) == sorted(LAN)


def test_file_sharing_is_no_scan():
    peers = hosts(400)
    alive = [talk(n, CLIENT, peer, 10_000 + n) for n, peer in enumerate(peers[:100])]
    dead = [probe(n, CLIENT, peer, 6881) for n, peer in enumerate(peers[100:])]
    assert told(detect(dead)) == SCAN
    assert not detect(alive + dead)


def test_traceroute_and_multicast_are_no_scans():
    route = [datagrams(n, CLIENT, OUTSIDE, 33_434 + n) for n in range(200)]
    groups = [datagrams(n, CLIENT, f"239.1.1.{n}", 1900) for n in range(100)]
    assert not detect(route + groups)


def test_a_mail_relay_may_meet_dead_servers():
    servers = hosts(80)
    sending = [talk(n, SERVER, host, 25, 9_000 * (n + 1)) for n, host in enumerate(servers[:20])]
    sending += [probe(n, SERVER, host, 25) for n, host in enumerate(servers[20:])]
    clients = [talk(0, client, SERVER, 25) for client in LAN[:5]]
    assert {it.kind for it in detect(sending)} == {"scan", "malware"}  # A spambot.
    assert not detect(sending + clients)


def test_one_direction_of_ordinary_traffic_is_no_scan():
    half = {"state": "SH", "src_flags": 27}
    tcp = [
        flow(n, CLIENT, host, 22, 90_000, 0, (70, 0), **half) for n, host in enumerate(hosts(50))
    ]
    udp = [datagrams(n, CLIENT, host, 53) for n, host in enumerate(hosts(50))]
    assert not detect(tcp + udp)


def test_the_internets_probing_folds_into_one_low_incident_for_each_target():
    flows = [
        row
        for n, outsider in enumerate(hosts(12))
        for row in port_scan(outsider, [SERVER, CLIENT][n % 2], ports=20 + n, at=300 * n)
    ]
    found = {(it.severity, *it.targets, it.source_count) for it in detect(flows)}
    assert found == {("low", SERVER, 6), ("low", CLIENT, 6)}


def test_an_outbreak_is_one_incident():
    (incident,) = detect(
        [probe(1, src, dst, 445) for src in hosts(150, "10.9") for dst in LAN[:25]]
    )
    assert (incident.severity, incident.source_count, len(incident.sources)) == ("medium", 150, 100)


def test_scans_days_apart_are_two_incidents():
    work = [talk(3_600 * hour, CLIENT, SERVER, 8443, 999 * hour) for hour in range(1, 36, 5)]
    first, second = detect(port_scan() + port_scan(at=36 * 3_600) + work)
    assert first.id != second.id


def test_a_scan_of_ip_protocols():
    flows = [datagrams(n, CLIENT, SERVER, None, protocol=f"ip-{n}") for n in range(140, 250)]
    (incident,) = detect(flows)
    assert incident.summary.startswith(f"{CLIENT} tried 110 IP protocols on {SERVER} in ")


def test_a_scan_of_which_only_the_refusals_were_seen_accuses_the_scanner():
    seen = {"state": "RSTRH", "src_flags": 0, "dst_flags": RST | ACK}
    flows = [flow(n / 99, CLIENT, SERVER, n, 0, 40, (0, 1), **seen) for n in range(1, 1_000)]
    assert told(detect(flows)) == SCAN


def test_the_errors_that_a_sweep_draws_are_no_flood():
    sweep = [probe(n / 50, CLIENT, host, 23) for n, host in enumerate(hosts(2_000))]
    errors = [pings(n / 25, src, CLIENT, icmp_type=3) for n, src in enumerate(hosts(900, "192.0"))]
    assert told(detect(errors))[0][0] == "flood"
    assert told(detect(sweep + errors)) == SCAN


@pytest.mark.parametrize(
    "flows",
    [
        [datagrams(200 * n, CLIENT, SERVER, 40_000 + n, src_port=1900) for n in range(400)],
        [probe(n, CLIENT, host, 7680) for n, host in enumerate(LAN)],
        [datagrams(n, CLIENT, host, 137) for n, host in enumerate(hosts(60))],
    ],
    ids=["answers to searches", "update peers", "netbios names"],
)
def test_the_misses_of_ordinary_devices_are_no_scans(flows):
    assert not detect(flows)


def test_a_load_balancers_checks_of_its_servers_are_only_worth_knowing():
    flows = [probe(10 * turn, CLIENT, host, 8080) for turn in range(40) for host in LAN[:25]]
    assert [it.severity for it in detect(flows) if it.kind == "scan"] == ["low"]


def test_a_monitors_checks_of_several_ports_on_each_server_are_only_worth_knowing():
    flows = [row for turn in range(12) for row in scattered(at=300 * turn)]
    assert told(detect(flows)) == [("scan", "low", CLIENT)]


@pytest.mark.parametrize(
    ("port", "flags", "resets"), [(50_859, SYN | ACK, 1), (50_859, SYN | ACK, 0), (80, ACK, 0)]
)
@pytest.mark.parametrize("batch_rows", [1_000, 500, 14])
def test_probes_that_pass_for_a_servers_replies(port, flags, resets, batch_rows):
    seen = {"state": "OTH", "src_flags": RST * resets, "dst_flags": flags}
    flows = [
        flow(n / 999, SERVER, CLIENT, port, 40 * resets, 44, (resets, 1), src_port=7 * n, **seen)
        for n in range(1, 1_001)
    ]
    (incident,) = detect(flows, batch_rows=batch_rows)
    assert incident.summary.startswith(f"{CLIENT} tried 1,000 ports on {SERVER}")


@pytest.mark.parametrize("batch_rows", [2_000, 100])
def test_a_flood_of_syn_acks_from_many_ports_is_no_scan_by_its_victim(batch_rows):
    seen = {"src_port": 8080, "state": "OTH", "src_flags": 0, "dst_flags": SYN | ACK}
    flows = [flow(n / 999, SERVER, CLIENT, 2_000 + n, 0, 44, (0, 1), **seen) for n in range(2_000)]
    (incident,) = detect(flows, batch_rows=batch_rows)
    assert incident.summary.startswith(f"{CLIENT} sent 2,000 SYN-ACK packets to {SERVER} on TCP")


def syn_acks(**more):
    seen = {"state": "OTH", "src_flags": 0, "dst_flags": SYN | ACK, **more}
    return [flow(n / 9, SERVER, CLIENT, 80, 0, 44, (0, 1), src_port=n, **seen) for n in range(99)]


def test_such_probes_are_told_in_sampled_traffic_too():
    assert told(detect(syn_acks(sampling_rate=9))) == SCAN


def test_explaining_their_sender_agrees_with_the_incident():
    found = explain_host(Pipeline(behaviours()), [batch(syn_acks())], CLIENT)
    assert told(found.detection) == SCAN
    assert found.called
    assert not found.served


def test_a_few_acks_among_syns_make_no_syn_ack_scan():
    acks = [row | {"state": "OTH", "src_flags": ACK} for row in port_scan()[:9]]
    probes = [row | {"src_packets": 1} for row in port_scan()[9:] + acks]
    styles = [
        next(it.value for it in incident.evidence if it.name == "TCP probes")
        for (incident,) in (detect(probes), detect(syn_acks()))
    ]
    assert styles == ["SYN", "SYN-ACK"]


def test_replies_from_others_stay_replies_beside_such_probes():
    seen = {"state": "OTH", "src_flags": 0, "dst_flags": SYN | ACK}
    replies = [
        flow(n / 999, SERVER, host, 80, 0, 44, (0, 1), src_port=40_000, **seen)
        for n, host in enumerate(hosts(2_000))
    ]
    found = {it.kind: it for it in detect(syn_acks() + replies)}
    assert found["scan"].summary.startswith(f"{CLIENT} tried 99 ports on {SERVER}")
    assert found["flood"].summary.startswith("2,000 hosts sent 2,000 unasked replies")


@pytest.mark.parametrize("size", [28, 68])
def test_a_udp_scan_of_high_ports_alone(size):
    flows = [datagrams(n / 9, CLIENT, SERVER, 40_000 + n, size=size) for n in range(300)]
    assert told(detect(flows)) == SCAN


def test_a_scan_that_found_open_ports_was_not_all_refused():
    seen = {"state": "RSTO", "src_flags": SYN | RST, "dst_flags": SYN | ACK}
    opened = [flow(1, CLIENT, SERVER, port, 84, 44, (2, 1), **seen) for port in (3306, 5432, 8080)]
    (incident,) = detect(port_scan(ports=1_021, refused=True) + opened)
    assert incident.summary.endswith("and 99% of those tries were refused.")
    assert {it.name: it.value for it in incident.evidence}["tries that got through"] == 3


def test_a_sweep_where_no_address_is_at_home_is_not_the_internets_probing():
    sweep = [probe(n, OUTSIDE, host, 445) for n, host in enumerate(hosts(40))]
    assert told(detect(sweep, home=parse_networks(["10.0.0.0/8"]))) == [("scan", "medium", OUTSIDE)]
    assert told(detect(sweep, home=parse_networks(["198.51.0.0/16"]))) == [("scan", "low", OUTSIDE)]


def test_the_internets_probing_neither_hides_an_aimed_scan_nor_shares_its_verdict():
    noise = [row for outsider in hosts(5) for row in port_scan(outsider, ports=30)]
    aimed, others = detect(noise + port_scan(OUTSIDE, ports=1_000))
    assert (aimed.severity, aimed.sources) == ("medium", [OUTSIDE])
    assert (others.severity, others.source_count) == ("low", 5)


@pytest.mark.parametrize(("make", "port"), [(probe, 7680), (datagrams, 33_500)])
def test_no_port_hides_a_large_sweep(make, port):
    assert (
        told(detect([make(n / 99, CLIENT, it, port) for n, it in enumerate(hosts(4_000))])) == SCAN
    )


@pytest.mark.parametrize(("ports", "severities"), [(10, []), (12, ["low"]), (15, ["medium"])])
def test_a_scan_just_under_the_minimum_is_worth_knowing(ports, severities):
    assert [it.severity for it in detect(port_scan(ports=ports))] == severities


def test_the_hosts_that_answered_a_sweep_are_among_its_targets():
    (incident,) = detect([pings(1, CLIENT, host, 1, int(n < 5)) for n, host in enumerate(LAN)])
    assert sorted(incident.targets) == sorted(LAN)
