from itertools import permutations

import pytest

from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    arp,
    detect,
    flow,
    named,
    pings,
    query,
    talk,
    told,
)

GATEWAY = "10.0.0.1"
HONEST = [arp(0, 1, GATEWAY, SERVER), arp(1, 2, CLIENT, SERVER), arp(2, 3, SERVER, GATEWAY)]
LEAK = [("exfiltration", "medium", CLIENT)]


def upload(src=CLIENT, **columns):
    return talk(0, src, OUTSIDE, 443, 900_000_000, 20_000_000, duration=600.0, **columns)


def test_a_large_upload_to_a_rare_place():
    assert told(detect([upload()])) == LEAK


def test_downloads_and_shared_backups_are_no_leaks():
    assert not detect([talk(0, CLIENT, OUTSIDE, 443, 60_000_000, 2_000_000_000)])
    assert not detect([upload(f"10.0.3.{n}") for n in range(6)])


def test_pings_that_carry_data_are_a_leak_and_no_flood():
    flows = [pings(0, CLIENT, OUTSIDE, 9_000, 9_000, duration=3.0, echo_data=9_000 * 56)]
    assert told(detect(flows)) == LEAK


def test_without_content_a_tunnel_shows_in_echoes_of_another_size():
    tunnel = pings(0, CLIENT, OUTSIDE, 300, 300, 900, duration=600.0)
    assert not detect([tunnel])
    assert told(detect([tunnel | {"dst_bytes": 30_000}])) == LEAK


def test_arp_spoofing_accuses_the_cards_own_address():
    forged = [arp(70 + 2 * n, 2, GATEWAY, SERVER, is_reply=True) for n in range(20)]
    defence = [arp(75 + n, 1, GATEWAY, GATEWAY) for n in range(15)]
    (incident,) = detect(arps=HONEST + forged + defence)
    assert (incident.severity, incident.sources) == ("medium", [CLIENT])
    assert incident.targets == [SERVER, GATEWAY]


def test_proxy_arp_and_a_new_lease_are_no_spoofing():
    proxied = [
        message
        for n in range(10)
        for message in (
            arp(n, 2, CLIENT, f"10.0.9.{n}"),
            arp(n, 1, f"10.0.9.{n}", CLIENT, is_reply=True),
        )
    ]
    leased = [arp(0, 5, SERVER, SERVER), arp(3_000, 6, SERVER, SERVER)]
    assert not detect(arps=proxied + leased)


def test_a_spoofer_that_never_shows_its_own_address_is_not_taken_for_a_victim():
    pairs = [(GATEWAY, SERVER), (SERVER, GATEWAY)]
    (incident,) = detect(arps=[arp(n, 2, *pair, is_reply=True) for n in range(9) for pair in pairs])
    assert (incident.severity, incident.sources) == ("medium", [])


def test_made_up_cards_are_one_incident():
    (incident,) = detect(arps=[arp(n / 9, n, GATEWAY, SERVER, is_reply=True) for n in range(3_000)])
    assert incident.summary.startswith(f"3,000 network cards claimed to be {GATEWAY}")


def test_an_upload_spread_over_a_services_addresses_or_sent_through_a_proxy():
    def parts(address, port):
        sizes = {"sent": 30_000_000, "received": 600_000, "server_name": "drop.bad-example.com"}
        return [talk(99 * n**2, CLIENT, address(n), port, **sizes) for n in range(20)]

    assert told(detect(parts(lambda n: f"203.0.113.{n}", 443))) == LEAK
    assert told(detect(parts(lambda n: SERVER, 3128))) == LEAK


def test_a_smaller_upload_counts_if_no_name_led_to_its_receiver():
    flows, lookup = [talk(0, CLIENT, OUTSIDE, 9999, 60_000_000, 999_999)], [query(0, "example.org")]
    assert told(detect(flows, lookup)) == LEAK
    assert detect(flows, lookup, names=[named(OUTSIDE, "example.org")])[0].severity == "low"


def test_the_acknowledgements_of_a_download_are_no_upload():
    seen = {"state": "SH", "src_flags": 27, "duration": 3_000.0}
    assert not detect([flow(0, CLIENT, OUTSIDE, 443, 52 * 10**7, 0, (10**7, 0), **seen)])


def test_a_shell_that_polls_with_empty_pings():
    shell = pings(0, CLIENT, OUTSIDE, 2_000, 2_000, 34, duration=400.0, echo_data=6_000)
    assert told(detect([shell | {"dst_bytes": 28 * 2_000}])) == LEAK


@pytest.mark.parametrize(
    "arps",
    [
        [*HONEST, arp(99, 1, GATEWAY, CLIENT)]
        + [arp(70 + 2 * n, 2, GATEWAY, SERVER) for n in range(20)],
        HONEST[1:2]
        + [arp(n, 2, *pair) for n in range(9) for pair in permutations([GATEWAY, SERVER])],
    ],
    ids=["against the owner", "both ways"],
)
def test_poisoning_by_requests(arps):
    assert told(detect(arps=arps)) == [("arp_spoofing", "medium", CLIENT)]


def test_a_stream_of_unasked_replies_needs_no_rival():
    arps = [arp(2 * n, 2, GATEWAY, SERVER, is_reply=True) for n in range(20)]
    assert told(detect(arps=arps)) == [("arp_spoofing", "medium")]


def test_a_router_with_two_addresses_may_ask_again_and_again():
    asks = [arp(n, 1, own, SERVER) for n in range(50) for own in (GATEWAY, "10.0.9.1")]
    assert not detect(arps=HONEST + asks)


def test_a_standby_that_takes_over_an_address_is_no_spoofer():
    announcements = [arp(30 + 5 * (n // 5), 2, GATEWAY, GATEWAY) for n in range(10)]
    assert not detect(arps=HONEST + announcements)


def test_a_presenters_video_is_no_leak_but_its_port_hides_no_bulk():
    call = flow(0, CLIENT, OUTSIDE, 3478, 700_000_000, 25_000_000, (700_000, 200_000))
    call |= {"protocol": "udp", "state": "SF", "duration": 3_400.0}
    assert not detect([call])
    assert told(detect([call | {"src_bytes": 9_000_000_000, "duration": 900.0}])) == LEAK


@pytest.mark.parametrize(
    "flows",
    [
        [pings(0, CLIENT, OUTSIDE, 3, 3, 760, echo_data=2_100)],
        [pings(0, CLIENT, OUTSIDE, 160, 160, 33, echo_data=750, duration=30.0, dst_bytes=4_480)],
    ],
    ids=["a small file", "a short shell"],
)
def test_short_leaks_in_pings(flows):
    assert told(detect(flows)) == LEAK


def test_a_monitor_with_a_token_in_its_pings_leaks_nothing():
    checks = [
        pings(0, CLIENT, f"10.0.2.{n}", 99, 99, echo_data=5_000, duration=600.0) for n in range(6)
    ]
    assert not detect(checks)
