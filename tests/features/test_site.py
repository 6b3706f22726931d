from ipaddress import ip_network

import pytest

from tests.traffic import CLIENT, OUTSIDE, arp, calls, detect, hosts, probe, talk, told

CAMPUS = [f"192.0.2.{n}" for n in range(1, 100)]


def test_private_clients_do_not_make_their_server_home():
    assert detect([talk(n, CLIENT, OUTSIDE, 443) for n in range(9)]).home == "the private ranges"


def test_a_public_home_is_the_prefix_that_most_flows_touch():
    flows = [talk(0, src, dst, 443) for src in CAMPUS for dst in (OUTSIDE, OUTSIDE, *hosts(1))]
    assert "ranges and 192.0.2.0/25, which most" in detect(flows).home


def test_the_sensors_marks_come_before_a_guess():
    flows = [talk(0, src, OUTSIDE, 443, src_local=False, dst_local=True) for src in CAMPUS]
    assert f"ranges and {OUTSIDE}/32, which the sensor marks" in detect(flows).home


def test_a_stray_marked_flow_does_not_displace_the_real_home():
    flows = [talk(0, src, dst, 443) for src, dst in zip(CAMPUS, far_apart(99), strict=True)]
    stray = probe(9, CAMPUS[0], "198.18.0.1", 80, dst_local=True)
    assert "192.0.2.0/25, which most" in detect([*flows, stray]).home


def test_a_stray_public_flow_does_not_bring_its_host_home():
    assert detect([*calls(), talk(9, OUTSIDE, "198.51.100.1", 443)]).home == "the private ranges"


def test_a_little_ipv6_beside_private_addresses_is_no_stray():
    flows = [*calls(), talk(9, "2001:db8::7", "3fff::1", 443)]
    assert "2001:db8::7/128, which most" in detect(flows).home


def far_apart(count, first=11):
    return [f"{first + n % 80}.{n // 80}.0.1" for n in range(count)]


@pytest.mark.parametrize(
    "others",
    [
        [],
        [talk(n, CAMPUS[n], dst, 443) for n, dst in enumerate(far_apart(5))],
        [talk(0, *ends, 443) for ends in zip(far_apart(900), far_apart(900, 130), strict=True)],
    ],
    ids=["alone", "beside a few flows of its targets", "among much transit"],
)
def test_a_sweep_is_found_where_no_address_is_private(others):
    sweep = [probe(n / 10, OUTSIDE, dst, 445) for n, dst in enumerate(CAMPUS)]
    assert ("scan", "medium", OUTSIDE) in told(detect(sweep + others))


def test_a_host_that_asks_by_arp_is_at_home():
    asked = [arp(n / 10, 1, "192.0.2.200", dst) for n, dst in enumerate(CAMPUS)]
    assert told(detect(arps=asked)) == [("scan", "medium", "192.0.2.200")]


def test_a_given_home_comes_before_all():
    flows = [talk(0, CLIENT, OUTSIDE, 443, dst_local=True)]
    assert detect(flows, home=(ip_network("10.0.0.0/24"),)).home == "10.0.0.0/24, as given"


def test_years_between_two_captures_were_not_observed():
    times = [*range(0, 601, 60), *range(10**8, 10**8 + 301, 60)]
    assert round(detect([talk(t, CLIENT, OUTSIDE, 443) for t in times]).observed_seconds) == 900
