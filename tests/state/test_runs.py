"""Runs of `detect` that share a state directory, with verdicts and exceptions between them."""

from dataclasses import replace
from ipaddress import ip_network
from itertools import pairwise
from random import Random

import pytest

import tocsin
from tests.traffic import (
    CLIENT,
    OUTSIDE,
    RESOLVER,
    SERVER,
    batch,
    calls,
    datagrams,
    guessing,
    pings,
    port_scan,
    probe,
    query,
    talk,
)
from tocsin.api import feedback
from tocsin.api.detection import plan
from tocsin.detectors.scan import Scan
from tocsin.features.contacts import CONTACTS
from tocsin.features.summary import gather
from tocsin.records.tally import Tally
from tocsin.runtime import history
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.recording import detect_into
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.directory import State
from tocsin.state.incidents import EVERYTHING
from tocsin.triage.allow_list import Allowance

HOUR = 3600
OTHER, BOT = "10.0.0.6", "10.0.0.66"
FLOODS = [
    datagrams(900 * n, BOT, f"203.0.113.{n}", 80, 9_000 + 500 * n, duration=2.0)
    for n in range(20, 30)
]
LOOKUPS = [query(7 * n, f"{Random(n).getrandbits(200):x}.t.example.org") for n in range(300)]
# It crosses midnight, and has stages that add up, a fold, and a beacon that no one hour shows.
TRAFFIC = [
    *port_scan(),
    *port_scan(dst=OTHER, at=17 * HOUR),
    *guessing(at=2 * HOUR),
    *calls(BOT, OUTSIDE, period=1200),
    *FLOODS,
    *LOOKUPS,
]
EXCEPTIONS = [
    Allowance(kind="scan"),
    Allowance(source=BOT),
    Allowance(target="203.0.113.24/30"),
    Allowance(port=22),
]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


def batches(rows):
    return [batch([it for it in rows if "start" in it], [it for it in rows if "time" in it])]


def run(folder, rows, pipeline=None):
    return detect_into(folder, pipeline or plan(), batches(rows), Tally())


def one_run(rows):
    return plan().run(batches(rows)).incidents


def stored(folder):
    return [it.incident for it in State(folder).incidents.page(EVERYTHING)]


def queue(folder):
    return {it.kind: it for it in reversed(tocsin.incidents(folder))}


@pytest.fixture(scope="module")
def expected():
    incidents = one_run(TRAFFIC)
    assert {it.kind for it in incidents} >= {"scan", "brute_force", "flood", "dns_tunnel"}
    assert any("more cases" in it.summary for it in incidents)
    return incidents


@pytest.mark.parametrize("seed", range(6))
def test_any_cutting_with_any_exceptions_ends_as_one_run(folder, expected, seed):
    random = Random(seed)
    rows = sorted(TRAFFIC, key=lambda it: it.get("start") or it["time"])
    cuts = [0, *sorted(random.sample(range(1, len(rows)), 3)), len(rows)]
    for first, last in pairwise(cuts):
        run(folder, rows[random.choice([first, first, first // 2]) : last])  # Files may overlap.
        state = State(folder)
        for _ in range(3):
            waiting, in_force = tocsin.incidents(folder), list(state.exceptions.in_force())
            if in_force and random.random() < 0.3:
                state.exceptions.undo(random.choice(in_force))
            elif waiting and random.random() < 0.6:
                tocsin.feedback(folder, random.choice(waiting).id, "allow")
            else:
                state.exceptions.add(random.choice(EXCEPTIONS))
    for number in random.sample(in_force := list(state.exceptions.in_force()), len(in_force)):
        exceptions = tuple(state.exceptions.in_force().values())
        if seed == 0:  # What is left in force gives the queue of one run under it.
            under = replace(plan(), exceptions=exceptions).run(batches(TRAFFIC))
            assert [it.incident for it in tocsin.incidents(folder)] == under.incidents
        state.exceptions.undo(number)
    assert stored(folder) == expected


@pytest.mark.parametrize("action", [None, "allow", "false", "true"])
def test_a_second_victim_reaches_the_queue(folder, action):
    (first,) = run(folder, port_scan())
    if action:
        tocsin.feedback(folder, first.id, action)
    (printed,) = run(folder, port_scan(dst=OTHER, at=HOUR, ports=100))
    assert [it.incident for it in tocsin.incidents(folder, host=OTHER)] == [printed]
    assert sorted(printed.targets) == [SERVER, OTHER]
    assert State(folder).verdicts.standing() == []


def test_a_false_alarm_may_go_on_for_a_while_and_an_allowed_one_for_good(folder):
    first, second = run(folder, port_scan() + port_scan(OTHER))
    tocsin.feedback(folder, first.id, "false")
    tocsin.feedback(folder, second.id, "allow")
    for at, waiting in [(600, []), (5 * HOUR, [first.id])]:
        run(folder, port_scan(at=at) + port_scan(OTHER, at=at))
        assert [it.id for it in tocsin.incidents(folder)] == waiting


def test_a_run_prints_only_its_own_period(folder):
    run(folder, port_scan())
    later = run(folder, [talk(HOUR, OTHER, SERVER, 445)])
    assert (later.incidents, later.start.hour, len(stored(folder))) == ([], 9, 1)


def test_an_exception_takes_away_what_its_incident_corroborated_and_gives_it_back(folder):
    before = run(folder, rows := port_scan() + guessing(at=600)).incidents
    scan = tocsin.feedback(folder, queue(folder)["scan"].id, "allow")
    assert queue(folder)["brute_force"].severity == "medium"
    assert run(folder, rows).allowed == 1
    tocsin.feedback(folder, scan.id, "undo")
    assert (stored(folder), queue(folder)["brute_force"].severity) == (before, "high")


def test_allowing_a_folded_row_hides_only_that_row(folder):
    *apart, folded = run(folder, FLOODS)
    state = State(folder)
    assert [it.id for it in state.exceptions.would_hide(feedback.exception_for(state, folded))] == [
        folded.id
    ]
    assert tocsin.feedback(folder, folded.id, "allow").standing == ["allowed"]
    assert run(folder, FLOODS).incidents == apart
    assert stored(folder) == [*apart, folded]
    neighbour = datagrams(0, BOT, "203.0.113.31", 80, 9_000, duration=2.0)
    assert any(it.targets == ["203.0.113.31"] for it in run(folder, [neighbour]))


def test_a_judged_incident_is_not_folded_away(folder):
    (first,) = run(folder, FLOODS[:1])
    tocsin.feedback(folder, first.id, "false")
    run(folder, FLOODS[1:])
    assert tocsin.incidents(folder, host=first.targets[0]) == []
    assert State(folder).incidents[first.id].standing == ["false"]


def test_a_run_that_fails_leaves_nothing_and_can_be_run_again(folder):
    def failing():
        yield from batches(port_scan())
        raise OSError

    with pytest.raises(OSError):
        detect_into(folder, replace(plan(), threads=1), failing(), Tally())
    assert (State(folder).checkpoint.pieces(), State(folder).flows.segments()) == ([], [])
    assert run(folder, port_scan()).incidents == one_run(port_scan())


def test_a_flow_that_has_grown_far_since_the_last_run_is_not_lost(folder):
    run(folder, [talk(0, CLIENT, OUTSIDE, 443)])
    run(folder, [talk(0, CLIENT, OUTSIDE, 443, sent=2_000)])
    run(folder, [talk(0, CLIENT, OUTSIDE, 443, sent=10**9)])
    with history.stored_summaries(State(folder), [CONTACTS]) as store:
        contacts = gather(store, lambda shard: shard[CONTACTS])
    assert contacts["src_bytes"].sum() == 10**9 + 1_500


def test_past_the_horizon_a_story_only_grows(folder, monkeypatch):
    monkeypatch.setattr(history, "HORIZON_MINUTES", 1)
    victims = [f"10.0.0.{n}" for n in (5, 6, 7, 8)]
    for hour, victim in enumerate(victims):
        run(folder, port_scan(dst=victim, at=hour * HOUR))
    (scan,) = stored(folder)
    assert sorted(scan.targets) == victims
    assert len(State(folder).checkpoint.pieces()) == 1


def test_a_checkpoint_with_other_summaries_loses_nothing_else(folder):
    run(folder, port_scan())
    checkpoint = State(folder).checkpoint
    (piece,) = checkpoint.pieces()
    tables = checkpoint.tables(piece)
    tables[CONTACTS.name] = tables[CONTACTS.name].drop("echo_data").with_columns(unknown=1)
    tables["queries"] = tables["queries"].drop("name")
    del tables["host_names"]
    checkpoint.add(tables, piece.minutes, [piece])
    run(folder, later := port_scan(dst=OTHER, at=HOUR))
    assert stored(folder) == one_run(port_scan() + later)


def test_hourly_files_end_as_one_run(folder, real_data):
    hours = [
        real_data / "faults/other" / it for it in ("scan-first-hour.log.xz", "scan-second-hour.log")
    ]
    for path in (*hours, hours[0]):
        tocsin.detect(path, state=folder)
    assert stored(folder) == tocsin.detect(*hours).incidents
    assert sorted(stored(folder)[0].targets) == ["192.168.1.5", "192.168.1.8"]


def test_every_host_of_a_wide_incident_can_be_found(folder):
    near, far = [f"10.0.1.{n}" for n in range(1, 250, 2)], "172.16.0.1"
    detection = run(folder, [probe(n / 10, CLIENT, dst, 22) for n, dst in enumerate([*near, far])])
    (sweep,) = detection
    assert far not in sweep.targets
    for host, count in {far: 1, near[-1]: 1, "172.16.0.0/12": 1, "10.0.1.248": 0}.items():
        assert len(tocsin.incidents(folder, host=host)) == count, host
    assert TrafficFilter(hosts=(ip_network(far),)).incidents(detection) == [sweep]
    tocsin.feedback(folder, sweep.id, "allow")
    run(folder, [probe(14, CLIENT, "10.0.1.248", 22)])
    assert [it.target_count for it in tocsin.incidents(folder)] == [127]


def test_an_incident_lists_just_the_flows_that_it_counts(folder):
    refused = [probe(2 * n, CLIENT, SERVER, 22, refused=True, src_port=n + 1) for n in range(9)]
    carrier = datagrams(0, CLIENT, RESOLVER, 53, 300, 300, duration=2100.0)
    between = talk(3000, BOT, "203.0.113.20", 443)
    run(folder, [*guessing(), *refused, *LOOKUPS, carrier, *FLOODS, between])
    state = State(folder)
    assert (queue(folder)["brute_force"].flows, queue(folder)["dns_tunnel"].flows) == (60, 1)
    for entry in state.incidents.page():
        assert state.flows.of_incident(entry).height == entry.flows, entry.summary


@pytest.mark.parametrize("case", ["brute-ssh-hydra", "scan-pcaphunt-nmap", "dga-simda-zeek"])
def test_real_incidents_list_the_flows_that_they_count(folder, real_data, case):
    detection, flows = tocsin.detect(real_data / "cases" / case, state=folder), State(folder).flows
    assert [flows.count(flows.search_for(it)) for it in detection] == [it.flows for it in detection]


def test_input_that_is_given_again_fills_the_summaries_that_the_first_run_lacked(folder):
    rows = port_scan() + LOOKUPS
    run(folder, rows, Pipeline([Scan()]))
    for _ in range(2):
        assert run(folder, rows).incidents == stored(folder) == one_run(rows)


def test_a_capture_of_another_time_is_judged_alone_and_takes_nothing_back(folder):
    first = run(folder, port_scan() + LOOKUPS)
    later = [
        talk(200 * 24 * HOUR + n, OUTSIDE, "198.51.100.7", 443, sampling_rate=9) for n in range(999)
    ]
    second, alone = run(folder, later), plan().run(batches(later))
    assert (second.home, second.unjudged) == (alone.home, alone.unjudged)
    assert stored(folder) == first.incidents


def test_a_run_says_what_its_own_input_lacked(folder):
    run(folder, LOOKUPS)
    assert "dns_tunnel" in run(folder, port_scan()).unjudged


def test_a_host_that_answered_a_sweep_is_among_its_hosts(folder):
    silent = [pings(n / 10, CLIENT, f"10.0.1.{n}") for n in range(1, 250)]
    run(folder, [*silent, pings(9, CLIENT, "10.0.1.250", received=1)])
    assert [it.kind for it in tocsin.incidents(folder, host="10.0.1.250")] == ["scan"]


def test_real_guessing_is_high_again_once_the_scan_is_no_longer_allowed(folder, real_data):
    before = tocsin.detect(case := real_data / "cases/brute-ssh-hydra", state=folder).incidents
    scan = tocsin.feedback(folder, queue(folder)["scan"].id, "allow")
    assert tocsin.detect(case, state=folder).allowed == 1
    tocsin.feedback(folder, scan.id, "undo")
    assert (stored(folder), queue(folder)["brute_force"].severity) == (before, "high")
