import pytest

from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    calls,
    datagrams,
    detect,
    flow,
    guessing,
    hosts,
    talk,
    told,
)
from tocsin.records.events.login import LOGIN

GUESSING = [("brute_force", "medium", CLIENT)]


def test_guessing_on_a_login_port():
    assert told(detect(guessing())) == GUESSING


def test_guessing_on_any_port_where_the_service_is_known():
    assert told(detect(guessing(port=50_022, service="ssh"))) == GUESSING


def test_a_burst_on_an_unknown_port_is_worth_knowing():
    assert ("brute_force", "low", CLIENT) in told(detect(guessing(port=50_022, count=250)))


def test_a_short_burst_across_the_edge_of_a_window():
    assert told(detect(guessing(count=12, at=590))) == [("brute_force", "low", CLIENT)]


def test_spraying():
    (incident,) = detect([talk(9 * n, CLIENT, f"10.0.2.{n}", 3389) for n in range(1, 30)])
    assert (incident.techniques, incident.target_count) == (["T1110.003"], 29)


@pytest.mark.parametrize(("servers", "period"), [(1, 300), (1, 60), (15, 300)])
def test_a_monitors_login_checks_are_no_guessing(servers, period):
    checks = [calls(dst=f"10.0.2.{n}", port=22, period=period, count=100) for n in range(servers)]
    assert not detect([row for server in checks for row in server])


def test_the_long_session_after_a_right_guess_hides_nothing():
    session = talk(61, CLIENT, SERVER, 22, 300_000, 40_000_000)
    assert told(detect([*guessing(count=30), session])) == GUESSING


def test_the_internets_knocking_is_low_however_long_it_goes_on():
    flows = [row for n, src in enumerate(hosts(50)) for row in guessing(src, at=1_500 * n)]
    assert [it.severity for it in detect(flows)] == ["low"]


def test_sessions_of_many_sizes_are_work():
    assert not detect([talk(2 * n, CLIENT, SERVER, 22, 2_000 * 2 ** (n % 8)) for n in range(60)])


def test_ftp_logins_that_lead_to_transfers_succeeded():
    transfers = [talk(2 * n, CLIENT, SERVER, 50_000 + n) for n in range(60)]
    assert told(detect(guessing(port=21))) == GUESSING
    assert not detect(guessing(port=21) + transfers)


def test_in_active_ftp_the_server_opens_the_transfers():
    transfers = [talk(2 * n, SERVER, CLIENT, 50_000 + n, src_port=20) for n in range(60)]
    assert not detect(guessing(port=21) + transfers)


def test_many_guesses_on_one_ftp_connection():
    session = flow(0, CLIENT, SERVER, 21, 120_000, 150_000, (2_000, 2_000), duration=300.0)
    assert told(detect([session])) == GUESSING
    assert not detect([session, talk(9, CLIENT, SERVER, 50_000)])
    assert not detect([session | {"duration": 60_000.0}])


def test_slow_guessing_from_outside_is_worth_knowing():
    flows = calls(OUTSIDE, SERVER, 22, count=50, period=400)
    assert told(detect(flows)) == [("brute_force", "low", OUTSIDE)]


def test_guessing_at_a_web_form_fetches_it_and_posts_it_in_turn():
    flows = [talk(n / 10, CLIENT, SERVER, 80, 700 + n % 2 * 300, 2_500) for n in range(900)]
    assert told(detect(flows)) == [("brute_force", "low", CLIENT)]  # An API's client does the same.


def test_guessing_at_kerberos_over_udp():
    flows = [datagrams(n / 9, CLIENT, SERVER, 88, 1, 1, 200) for n in range(200)]
    assert told(detect(flows)) == GUESSING


def test_guessing_of_which_only_the_clients_side_is_seen():
    seen = {"state": "SH", "src_flags": 27, "dst_flags": 0}
    flows = [flow(2 * n, CLIENT, SERVER, 22, 2_000, 0, (14, 0), **seen) for n in range(60)]
    assert told(detect(flows)) == GUESSING


def test_parallel_logins_on_an_odd_port_of_which_the_server_drops_some():
    def login(sent, received):
        return talk(0.3, CLIENT, SERVER, 50_022, sent, received, service="ssh")

    assert told(detect([login(2_100, 2_600)] * 14 + [login(239, 238)] * 3)) == GUESSING


def test_a_script_whose_sessions_do_work_is_not_medium():
    jobs = [talk(2 * n, CLIENT, SERVER, 22, 7_000 + 90 * n, 5_400) for n in range(30)]
    assert told(detect(jobs)) == [("brute_force", "low", CLIENT)]


def test_a_job_is_judged_by_its_own_hosts_time():
    job = calls(CLIENT, SERVER, 445, count=720, period=5)
    elsewhere = talk(-8 * 3_600, "10.0.0.99", OUTSIDE, 443, duration=30_600.0)
    assert "brute_force" not in {it.kind for it in detect([*job, elsewhere])}


def test_a_few_calls_all_day_do_not_make_a_burst_a_job():
    usual = calls(CLIENT, SERVER, 445, count=90, period=300)
    assert GUESSING[0] in told(detect(usual + guessing(port=445, count=200, at=9_000)))


@pytest.mark.parametrize(
    ("successes", "user", "expected"),
    [(60, "backup", []), (1, "backup", GUESSING), (60, "", GUESSING)],
    ids=["all", "the right guess", "anonymous"],
)
def test_logins_that_succeed_are_no_guesses(successes, user, expected):
    flows = guessing()
    ends = {name: flows[0][name] for name in ("src_ip", "dst_ip", "dst_port")}
    logins = [
        ends | {"time": row["start"], "user": user, "success": n < successes}
        for n, row in enumerate(flows)
    ]
    found = detect(flows, events={LOGIN: logins})
    assert told(it for it in found if "short, similar" in it.summary) == expected
