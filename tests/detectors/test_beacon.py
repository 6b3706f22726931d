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
FAINT = [("beacon", "low", CLIENT)]
VENDOR = "settings.data.microsoft.com"
LOOKUP = [query(0, "example.org")]


def accused(detection):
    return [it for it in told(detection) if it[1] != "low"]


def reasons(incident):
    return {it.name: it.value for it in incident.evidence if it.weight}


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
    assert not accused(detect(at_gaps(lambda random: random.expovariate(1 / 60))))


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
    assert f"through the proxy {SERVER}" in incident.summary
    assert incident.flows == 400


def test_polling_all_day_convicts_whatever_other_hosts_poll():
    pollers = [calls(f"10.0.3.{n}", f"203.0.113.{n}", 443, count=300) for n in range(1, 6)]
    assert told(detect(pollers[0])) == [("beacon", "medium", "10.0.3.1")]
    assert len(accused(detect([row for host in pollers for row in host]))) == 5


def test_a_web_server_is_suspect_if_no_name_led_to_it():
    flows = calls(port=443, count=40)
    assert told(detect(flows, LOOKUP)) == BEACON
    assert not accused(detect(flows, LOOKUP, names=[named(OUTSIDE, "status.example.org")]))
    assert not detect(flows, LOOKUP, names=[named(OUTSIDE, f"{n}.example.org") for n in "abcd"])


@pytest.mark.parametrize(
    "flows",
    [
        calls(port=123, make=datagrams, received=1, count=900),
        calls(port=80, count=280, period=300),
        calls(count=900, state="OTH", src_flags=24, dst_flags=24),
        calls(dst="224.0.0.251"),
    ],
    ids=["time", "health check", "keep-alive", "multicast"],
)
def test_being_periodic_is_not_enough(flows):
    assert not detect(flows)


def test_checks_of_a_mailbox():
    flows = calls(port=993, count=900, server_name="imap.example.org")
    assert not accused(detect(flows))
    assert not detect(flows, LOOKUP, names=[named(OUTSIDE, "imap.example.org")])


@pytest.mark.parametrize("period", [5, 60, 300])
@pytest.mark.parametrize("port", [53, 123, 443, 445, 853, 5222, 9100])
def test_no_port_is_blind(port, period):
    flows = calls(port=port, count=600, period=period)
    assert told(detect(flows)) == told(detect(flows, LOOKUP)) == BEACON


@pytest.mark.parametrize("period", [5, 60])
def test_a_vendors_name_in_the_hello_excuses_only_if_dns_gave_the_address(period):
    flows = calls(port=443, count=600, period=period, server_name=VENDOR)
    assert told(detect(flows)) == told(detect(flows, LOOKUP)) == BEACON
    assert not detect(flows, LOOKUP, names=[named(OUTSIDE, VENDOR)])


def test_hundreds_of_calls_in_minutes_to_a_server_inside():
    assert accused(detect(calls(dst=SERVER, port=8443, count=500, period=1))) == BEACON


def test_beacons_200_days_apart_are_two_incidents():
    again = [row | {"start": row["start"] + timedelta(days=200)} for row in calls()]
    detection = detect(calls() + again)
    assert told(detection) == 2 * BEACON
    assert all(it.end - it.start < timedelta(hours=1) for it in detection)


def test_the_windows_of_a_cloud_log_are_no_timer():
    assert not accused(detect(calls(count=300, time_resolution=60.0)))
    assert told(detect(calls(count=100, period=600, time_resolution=60.0))) == BEACON


def test_retries_whose_resent_syns_are_logged_apart():
    times = [130 * n + wait for n in range(60) for wait in (0, 7, 15, 31, 63)]
    assert told(detect([probe(time, CLIENT, OUTSIDE, 50) for time in times])) == BEACON


def test_retries_of_a_dead_web_server_convict_only_after_hours():
    assert not accused(detect(calls(port=443, make=probe, count=100)))
    assert told(detect(calls(port=443, make=probe, count=400))) == BEACON


def test_a_slow_exact_timer_is_no_health_check_if_no_name_led_to_it():
    assert told(detect(calls(port=80, count=280, period=300), LOOKUP)) == BEACON


def test_a_slow_exact_timer_to_a_name_is_taken_for_a_health_check():
    flows = calls(port=443, count=280, period=300, server_name="cdn.bad-example.com")
    assert not accused(detect(flows))


def test_a_relay_within_the_network_is_worth_knowing_unless_its_client_polls_others_too():
    relayed = [calls(CLIENT, f"10.0.4.{n}", 443, 200, 5) for n in range(5)]
    assert told(detect(relayed[0], LOOKUP)) == FAINT
    assert not detect([row for host in relayed for row in host], LOOKUP)


def test_faint_beacons_on_many_hosts_give_a_short_list():
    flows = [row for n in range(20) for row in calls(f"10.0.3.{n}", f"203.0.113.{n}", 443, 130)]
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
    assert not accused(detect(bots(8, port=443, times=300) + others))


def test_a_server_that_dozens_of_hosts_use_is_a_service():
    users = [talk(0, host, OUTSIDE, 4444) for host in hosts(40, "10.4")]
    assert accused(detect(bots(2)))
    assert not accused(detect(bots(2) + users))


def test_a_famous_name_in_the_requests_excuses_only_its_own_servers():
    flows = calls(port=80, server_name="www.amazon.com")
    (incident,) = detect(flows, LOOKUP, names=[named("198.51.100.1", "www.amazon.com")])
    assert incident.severity == "medium"
    assert "www.amazon.com" in reasons(incident)["forged name"]
    assert not detect(flows, LOOKUP, names=[named(OUTSIDE, "www.amazon.com")])


@pytest.mark.parametrize(
    "flows",
    [
        calls(port=443, count=20, period=3_600),
        calls(port=995),
        [talk(60 * n, CLIENT, OUTSIDE, 443, 1_500, 2_000 + n * 3_571 % 9_000) for n in range(60)],
    ],
    ids=["hourly", "on a mail port", "padded"],
)
def test_calls_to_an_address_that_no_name_led_to(flows):
    assert told(detect(flows, LOOKUP)) == BEACON
    assert all(it.severity == "low" for it in detect(flows))


def test_like_calls_all_day_need_no_rhythm():
    flows = at_gaps(lambda random: random.expovariate(1 / 120), count=600, port=443)
    assert told(detect(flows, LOOKUP)) == BEACON


def test_rotation_among_several_bare_addresses():
    flows = [talk(20 * n, CLIENT, f"203.0.113.{n % 5}", 443) for n in range(300)]
    assert told(detect(flows, LOOKUP)) == 5 * BEACON


def test_a_browser_that_resolves_over_https_leaves_every_server_unnamed():
    browsing = [talk(n, CLIENT, host, 443) for n, host in enumerate(hosts(30))]
    assert not accused(detect(calls(port=443, count=40) + browsing, LOOKUP))


def test_a_check_that_a_public_resolver_answers_is_no_beacon():
    assert not detect(calls(dst="1.1.1.1", port=443, count=400), LOOKUP)


def test_a_blurred_timer_counts_however_long_the_input_is():
    blurred = at_gaps(lambda random: random.uniform(24, 36), count=120, port=80)
    flows = [row | {"server_name": "cdn.bad-example.com"} for row in blurred]
    later = [talk(600 * n, SERVER, "198.51.100.1", 443) for n in range(18)]
    alone, in_company = detect(flows)[0], detect(flows + later)[0]
    assert "blurred timer" in reasons(alone)
    assert alone.log_odds == in_company.log_odds


def held(port=4444, received=90_000, src=CLIENT, **columns):
    return talk(0, src, OUTSIDE, port, 40_000, received, duration=7_200.0, **columns)


def test_commands_over_one_long_connection():
    (incident,) = detect([held()], LOOKUP)
    assert told([incident]) == [("beacon", "low", CLIENT)]
    assert f"stayed connected to {OUTSIDE} for 2 h" in incident.summary
    assert "no look-up led to this address" in incident.summary


def test_a_long_connection_whose_look_up_may_have_been_missed_is_not_called_unnamed():
    assert not detect([held(state="OTH", src_flags=24, dst_flags=24)], LOOKUP)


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
    assert not accused(detect(flows, LOOKUP))


def test_a_beacon_and_its_long_connection_are_one_incident():
    after_midnight = [row | {"start": row["start"] + timedelta(hours=17)} for row in calls()]
    assert told(detect([held() | {"duration": 86_400.0}, *after_midnight])) == BEACON
