"""Guessing and spraying, judged by outcomes."""

import pytest

from tests.detectors.intrusion.events import as_batch, found, kerberos, login, told
from tests.traffic import CLIENT, OUTSIDE, SERVER, guessing, hosts
from tocsin.detectors.behaviours import behaviours
from tocsin.runtime.pipeline import Pipeline

MEDIUM, LOW = [("brute_force", "medium", CLIENT)], [("brute_force", "low", CLIENT)]


def refused(count, user="ana", gap=1, **columns):
    return [login(user, False, at=gap * n, **columns) for n in range(count)]


def wrong(user, error="KDC_ERR_PREAUTH_FAILED", **columns):
    return kerberos(user, False, error=error, **columns)


def test_guessing_says_which_account_fell():
    (incident,) = found([*refused(20), login("Ana", at=21)])
    assert (incident.severity, incident.accounts, incident.targets) == ("high", ["ana"], [SERVER])
    assert incident.summary == (
        f"{CLIENT} failed 20 logins as ana on {SERVER}, port 445 (SMB), in 21 s, as in password "
        f"guessing. {CLIENT} got in as ana."
    )


def test_a_spray_finds_an_account_at_its_first_try_but_not_the_hosts_own_user():
    own = [kerberos("eli", at=-3_000), kerberos("eli", at=3)]
    (incident,) = found([*own, *(wrong(f"u{n}", at=n) for n in range(6)), kerberos("svc", at=4)])
    assert (incident.accounts, incident.techniques) == (["svc"], ["T1110.003", "T1078"])


CASES = {
    "many refusals": (refused(15), MEDIUM),
    "one password on many servers": (
        [login("ops", False, dst=it) for it in hosts(8, "10.1")],
        MEDIUM,
    ),
    "names that exist": ([wrong(f"u{n}", "KDC_ERR_PREAUTH_REQUIRED") for n in range(5)], MEDIUM),
    "a few mistakes": ([*refused(5), *refused(2, "anna"), login("ana", at=9)], []),
    "a stale password": (refused(300, gap=60), LOW),
    "a computer out of step": (refused(50, "DESK7$"), []),
    "a wrong clock": ([wrong("ana", "KRB_AP_ERR_SKEW", at=n) for n in range(50)], []),
    "offered keys": (refused(50, None, protocol="ssh", port=22, method="publickey"), []),
    "keys before the right one, in a log that does not say so": (
        [login(None, n % 5 == 4, "ssh", 22, at=n) for n in range(150)],
        [],
    ),
    "a server that checks everyone's passwords": (
        [login(f"u{n}", n >= 6, "ldap", 389, at=n % 7) for n in range(40)],
        [],
    ),
    "HTTP, which has its own detector": (refused(50, protocol="http", port=80), []),
}


@pytest.mark.parametrize("case", CASES)
def test_verdicts(case):
    things, expected = CASES[case]
    assert told(things) == expected


def test_more_refusals_score_higher():
    assert found(refused(900, gap=0.1))[0].signals["failed_logins.very_many"] > 0.5


def test_the_internets_knocking_is_low_until_one_gets_in():
    ssh = {"protocol": "ssh", "port": 22}
    knocks = [it for src in (*hosts(3), OUTSIDE) for it in refused(30, None, src=src, **ssh)]
    (noise,) = found(knocks)
    assert (noise.severity, noise.source_count) == ("low", 4)
    worst, rest = found([*knocks, login(None, at=31, src=OUTSIDE, **ssh)])
    assert (worst.severity, worst.sources, rest.source_count) == ("high", [OUTSIDE], 3)


@pytest.mark.parametrize(("success", "count"), [(False, 1), (True, 0)])
def test_outcomes_overrule_what_the_flows_suggest(success, count):
    logins = [login(None, success, "ssh", 22, at=2 * n) for n in range(60)]
    things = [*logins, *((None, it) for it in guessing())]
    incidents = Pipeline(behaviours()).run([as_batch(things)])
    assert [it.summary[:26] for it in incidents] == [f"{CLIENT} failed 60 logins"] * count


def test_a_job_that_tries_another_method_first_is_not_guessing():
    logins = [login(None, bool(n % 2), "ssh", 22, at=n) for n in range(120)]
    things = [*logins, *((None, it) for it in guessing())]
    assert len(Pipeline(behaviours()).run([as_batch(things)])) == 0
