import pytest

from tests.traffic import CLIENT, OUTSIDE, SERVER, detect, flow, hosts, probe, talk, told

FLOOD = [("flood", "medium", OUTSIDE)]


def requests(src=OUTSIDE, count=1_500, rate=100, at=0, **columns):
    return [talk(at + n / rate, src, SERVER, 80, 600, 3_000, **columns) for n in range(count)]


def test_a_flood_of_complete_requests_is_not_password_guessing_too():
    assert told(detect(requests())) == FLOOD


def test_many_clients_that_each_ask_once_a_second():
    (incident,) = detect([row for src in hosts(40) for row in requests(src, 50, rate=1)])
    assert (incident.kind, incident.source_count, incident.targets) == ("flood", 40, [SERVER])


def test_requests_on_connections_that_are_kept():
    kept = flow(0, OUTSIDE, SERVER, 80, 600_000, 3_000_000, (3_000, 3_000), duration=30.0)
    assert told(detect([kept] * 50)) == FLOOD
    assert not detect([kept | {"src_bytes": 52 * 3_000, "src_flags": 27}] * 50)  # Downloads.


def test_a_flood_that_the_server_stops_answering_is_one_incident():
    unanswered = [probe(15 + n / 100, OUTSIDE, SERVER, 80) for n in range(1_500)]
    assert told(detect(requests() + unanswered)) == FLOOD


@pytest.mark.parametrize(
    "flows",
    [
        [talk(n / 100, CLIENT, SERVER, 80, 600, 999 * 2 ** (n % 8)) for n in range(1_500)],
        [talk(n / 100, CLIENT, OUTSIDE, 8080, server_name=f"{n % 9}.org") for n in range(1_500)],
        [row for minute in range(32) for row in requests(CLIENT, 100, at=60 * minute)],
    ],
    ids=["a reverse proxy", "through a proxy", "a steady load"],
)
def test_busy_clients_that_are_no_flood(flows):
    assert not detect(flows)


def test_a_host_at_home_must_be_much_faster_than_an_outsider():
    assert told(detect(requests(CLIENT, 3_000, rate=50))) == [("flood", "low", CLIENT)]
    assert told(detect(requests(CLIENT, 3_000, rate=200))) == [("flood", "medium", CLIENT)]
