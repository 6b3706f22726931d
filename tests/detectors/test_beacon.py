from datetime import timedelta
from itertools import accumulate
from random import Random

import pytest

from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    calls,
    datagrams,
    detect,
    hosts,
    named,
    probe,
    query,
    talk,
    told,
)

BEACON = [("beacon", "medium", CLIENT)]
LOOKUP = [query(0, "example.org")]


def at_gaps(draw, count=200, port=4444):
    random = Random(1)
    times = accumulate(draw(random) for _ in range(count))
    return [talk(time, CLIENT, OUTSIDE, port) for time in times]


@pytest.mark.parametrize("jitter", [0, 0.2, 0.5, 0.9])
def test_a_beacon_with_jitter(jitter):
    assert (
        told(detect(at_gaps(lambda random: 60 * (1 + random.uniform(-jitter, jitter))))) == BEACON
    )


def test_calls_by_chance_are_no_beacon():
    assert not detect(at_gaps(lambda random: random.expovariate(1 / 60)))


def test_calls_in_bursts():
    flows = [talk(300 * n + 2 * k, CLIENT, OUTSIDE, 4444) for n in range(40) for k in range(3)]
    (incident,) = detect(flows)
    assert "about every 5 min" in incident.summary


def test_endless_retries_of_a_dead_server():
    assert told(detect(calls(make=probe, period=10, count=200))) == BEACON


def test_a_beacon_through_a_proxy_names_the_real_server():
    flows = calls(dst=SERVER, port=3128, count=400, server_name="cdn.bad-example.com")
    others = [talk(7 * n, f"10.0.3.{n}", SERVER, 3128, server_name="example.org") for n in range(9)]
    (incident,) = detect(flows + others)
    assert "called cdn.bad-example.com about every 60 s" in incident.summary
    assert incident.summary.endswith(f"through the proxy {SERVER}.")
    assert incident.flows == 400


def test_polling_all_day_convicts_only_where_it_is_rare():
    pollers = [calls(f"10.0.3.{n}", f"203.0.113.{n}", 443, count=300) for n in range(1, 6)]
    assert told(detect(pollers[0])) == [("beacon", "medium", "10.0.3.1")]
    assert {it.severity for it in detect([row for host in pollers for row in host])} == {"low"}


def test_a_web_server_is_suspect_if_no_name_led_to_it():
    flows = calls(port=443, count=40)
    assert told(detect(flows, LOOKUP)) == BEACON
    assert told(detect(flows, LOOKUP, names=[named(OUTSIDE, "status.example.org")])) == [
        ("beacon", "low", CLIENT)
    ]
    assert not detect(flows, LOOKUP, names=[named(OUTSIDE, f"{n}.example.org") for n in "abcd"])


@pytest.mark.parametrize(
    "flows",
    [
        calls(port=123, make=datagrams, received=1, count=900),
        calls(port=443, count=900, server_name="settings.data.microsoft.com"),
        calls(port=80, count=280, period=300),
        calls(count=900, state="OTH", src_flags=24, dst_flags=24),
        calls(port=993, count=900, server_name="imap.small-host.example"),
        calls(dst="224.0.0.251"),
    ],
    ids=["time", "updates", "health check", "keep-alive", "mail", "multicast"],
)
def test_being_periodic_is_not_enough(flows):
    assert not detect(flows)


def test_retries_whose_resent_syns_are_logged_apart():
    times = [130 * n + wait for n in range(60) for wait in (0, 7, 15, 31, 63)]
    assert told(detect([probe(time, CLIENT, OUTSIDE, 50) for time in times])) == BEACON


def test_retries_of_a_dead_web_server_convict_only_after_hours():
    assert not detect(calls(port=443, make=probe, count=100))
    assert told(detect(calls(port=443, make=probe, count=400))) == BEACON


def test_a_slow_exact_timer_is_no_health_check_if_no_name_led_to_it():
    assert told(detect(calls(port=80, count=280, period=300), LOOKUP)) == BEACON


def test_a_slow_exact_timer_to_an_obscure_name_is_worth_knowing():
    flows = calls(port=443, count=280, period=300, server_name="cdn.bad-example.com")
    assert told(detect(flows)) == [("beacon", "low", CLIENT)]


def test_a_relay_within_the_network_is_worth_knowing_unless_many_have_one():
    relayed = [calls(f"10.0.3.{n}", f"10.0.4.{n}", 443, 200, 5) for n in range(5)]
    lookups = [query(0, "example.org", f"10.0.3.{n}") for n in range(5)]
    assert told(detect(relayed[0], lookups)) == [("beacon", "low", "10.0.3.0")]
    assert not detect([row for host in relayed for row in host], lookups)


def test_faint_beacons_on_many_hosts_give_a_short_list():
    flows = [row for n in range(20) for row in calls(f"10.0.3.{n}", f"203.0.113.{n}", 443, 70)]
    detection = detect(flows)
    assert (len(detection), sum(it.source_count for it in detection)) == (4, 20)


def test_a_server_called_with_and_without_its_address_for_a_name_is_one_incident():
    assert told(detect(calls() + calls(port=4445, server_name=OUTSIDE))) == BEACON


def bots(count, times=60, port=4444):
    return [row for n in range(count) for row in calls(f"10.0.3.{n}", port=port, count=times)]


def test_a_command_server_that_a_few_of_the_hosts_share_is_one_incident():
    others = [talk(n, host, "198.51.100.1", 443) for n, host in enumerate(hosts(40, "10.4"))]
    (incident,) = detect(bots(8) + others)
    assert (incident.severity, incident.source_count, incident.targets) == ("medium", 8, [OUTSIDE])
    assert [it.severity for it in detect(bots(8, port=443, times=300) + others)] == ["low"]


def test_what_all_the_hosts_call_on_a_timer_ranks_low():
    assert [it.severity for it in detect(bots(9))] == ["low"]


def test_a_server_that_most_of_its_callers_use_without_a_timer_is_a_service():
    assert not detect(bots(2) + [talk(0, host, OUTSIDE, 4444) for host in hosts(4, "10.4")])


def test_a_famous_name_in_the_requests_excuses_only_its_own_servers():
    flows = calls(port=80, server_name="www.amazon.com")
    (incident,) = detect(flows, LOOKUP, names=[named("198.51.100.1", "www.amazon.com")])
    assert (incident.severity, incident.evidence[-1].value) == ("medium", "www.amazon.com")
    assert not detect(flows, LOOKUP, names=[named(OUTSIDE, "www.amazon.com")])


@pytest.mark.parametrize(
    "flows",
    [
        calls(port=443, count=20, period=3_600),
        calls(port=995),
        [talk(60 * n, CLIENT, OUTSIDE, 443, 1_500, 2_000 + n * 3_571 % 9_000) for n in range(60)],
        at_gaps(lambda random: random.expovariate(1 / 120), count=600, port=443),
    ],
    ids=["hourly", "on a mail port", "padded", "random sleeps all day"],
)
def test_calls_to_an_address_that_no_name_led_to(flows):
    assert told(detect(flows, LOOKUP)) == BEACON
    assert all(it.severity == "low" for it in detect(flows))


def test_rotation_among_several_bare_addresses():
    flows = [talk(20 * n, CLIENT, f"203.0.113.{n % 5}", 443) for n in range(300)]
    assert told(detect(flows, LOOKUP)) == 5 * BEACON


def test_a_browser_that_resolves_over_https_leaves_every_server_unnamed():
    browsing = [talk(n, CLIENT, host, 443) for n, host in enumerate(hosts(30))]
    assert not detect(calls(port=443, count=40) + browsing, LOOKUP)


def test_a_check_that_a_public_resolver_answers_is_no_beacon():
    assert not detect(calls(dst="1.1.1.1", port=443, count=400), LOOKUP)


def test_in_a_short_input_polling_convicts_if_it_never_rests_and_blurs_its_timer():
    blurred = at_gaps(lambda random: random.uniform(24, 36), count=120, port=80)
    flows = [row | {"server_name": "cdn.bad-example.com"} for row in blurred]
    later = [talk(600 * n, SERVER, "198.51.100.1", 443) for n in range(18)]
    assert told(detect(flows)) == BEACON
    assert told(detect(flows + later)) == [("beacon", "low", CLIENT)]


def held(port=4444, received=90_000, src=CLIENT, **columns):
    return talk(0, src, OUTSIDE, port, 40_000, received, duration=7_200.0, **columns)


def test_commands_over_one_long_connection():
    (incident,) = detect([held()], LOOKUP)
    assert told([incident]) == [("beacon", "low", CLIENT)]
    assert f"stayed connected to {OUTSIDE} for 2 h" in incident.summary
    assert "without ever looking up" in incident.summary


def test_a_long_connection_whose_look_up_may_have_been_missed_is_not_called_unnamed():
    (incident,) = detect([held(state="OTH", src_flags=24, dst_flags=24)], LOOKUP)
    assert incident.summary.endswith("a port that ordinary programs seldom use.")


@pytest.mark.parametrize(
    "flows",
    [
        [held(port=443)],
        [held(port=5228)],
        [held(received=400_000_000)],
        [held(src=host) for host in hosts(5, "10.4")],
    ],
    ids=["web", "push", "radio", "shared"],
)
def test_ordinary_long_connections(flows):
    assert not detect(flows, LOOKUP)


def test_a_beacon_and_its_long_connection_are_one_incident():
    after_midnight = [row | {"start": row["start"] + timedelta(hours=17)} for row in calls()]
    assert told(detect([held() | {"duration": 86_400.0}, *after_midnight])) == BEACON
