import pickle

import numpy as np
import pytest

from tests.offices import DESKS, HOUR, in_pieces, judge, learn, logins, ordinary
from tests.traffic import SERVER, arp, batch, datagrams, hosts, talk, told
from tocsin.detectors.anomaly import Anomaly
from tocsin.features.site import survey
from tocsin.features.summary_store import LocalStore
from tocsin.learning.budget import CLEANED, RAW, TailCalibrator
from tocsin.outputs.endpoints import main_endpoints
from tocsin.records.address import to_number
from tocsin.runtime.pipeline import Pipeline


def anomalies(flows, budget=5, usual=None, **more):
    return Pipeline([Anomaly(budget, usual)]).run([batch(flows, **more)])


def clients(hour, server):
    return [talk(HOUR * hour + 60 * n, host, server, 8080) for n, host in enumerate(hosts(9))]


@pytest.mark.parametrize("hours", [1, 2, 8])
def test_an_ordinary_office_and_its_server_raise_nothing(hours):
    detection = anomalies(ordinary(hours))
    assert not detection.unjudged
    assert not detection


@pytest.mark.parametrize("hours", [1, 8])
def test_logins_to_neighbours_are_told_beside_what_is_usual(hours):
    (incident,) = anomalies(ordinary(hours) + logins(hours - 1))
    assert told([incident]) == [("anomaly", "low", DESKS[0])]
    assert set(incident.targets) == {SERVER, *DESKS[1:6]}
    assert "with 6 hosts here in one hour, where the usual is up to 1 host" in incident.summary
    assert "fitted tail" in incident.evidence[-1].value
    assert (len(incident.chart.points), incident.chart.usual) == (hours, 1)


def test_without_a_model_hosts_are_not_compared():
    assert not judge(ordinary(8) + logins(7))


def test_a_desk_that_starts_to_serve_is_accused_and_its_clients_are_not():
    (incident,) = anomalies(ordinary(6) + clients(4, DESKS[3]))
    assert (incident.sources, incident.target_count) == ([DESKS[3]], 9)
    assert "served 9 clients" in incident.summary
    assert main_endpoints(incident)[1].address == DESKS[3]


def test_a_host_that_always_does_it_is_excused_by_its_past():
    every_hour = [flow for hour in range(12) for flow in logins(hour)]
    assert not anomalies(ordinary(12) + every_hour)


def test_odd_hours_of_one_host_are_one_story():
    (incident,) = anomalies(ordinary(24) + logins(3) + logins(20))
    assert (incident.end - incident.start).total_seconds() > 17 * HOUR


def test_the_budget_is_a_threshold_and_no_cap():
    desks = [f"10.0.1.{number}" for number in range(1, 61)]
    flows = ordinary(6, desks=desks)
    flows += [flow for desk in desks[:3] for flow in logins(4, desk, count=11)]
    flows += [flow for desk in desks[3:6] for flow in clients(2, desk)]
    assert {it.sources[0] for it in anomalies(flows, budget=2)} == set(desks[:6])
    assert not anomalies(flows, budget=1e-12)


def test_arp_and_replies_to_unseen_requests_are_no_calls():
    replies = [datagrams(n, DESKS[0], host, 53, 0, 1) for n, host in enumerate(hosts(2_000))]
    requests = [arp(n, 1, DESKS[1], f"10.0.0.{n}") for n in range(1, 250)]
    assert not anomalies(ordinary(2) + replies, arps=requests)


@pytest.mark.parametrize(
    "flows", [ordinary(9, desks=DESKS[:1]) + logins(8, count=3), logins(0)[:2]]
)
def test_too_little_traffic_is_said_so(flows):
    assert "too little traffic" in anomalies(flows).unjudged["anomaly"]


def test_a_baseline_judges_a_lone_host_and_strangers_by_their_peers():
    usual = learn(ordinary(6)).baseline.usual
    assert told(anomalies(logins(30), usual=usual)) == [("anomaly", "low", DESKS[0])]
    assert not anomalies(ordinary(2, 30, desks=["10.0.9.9"]), usual=usual)
    assert anomalies(logins(30, "10.0.9.9"), usual=usual)


def test_a_baseline_of_one_host_judges_a_newcomer_beside_it():
    usual = learn(ordinary(6, desks=["10.0.9.9"])).baseline.usual
    flows = ordinary(2, 30, desks=["10.0.9.9", DESKS[0]]) + logins(31)
    assert told(anomalies(flows, usual=usual)) == [("anomaly", "low", DESKS[0])]


def test_a_baseline_of_one_other_host_gives_way_to_the_input():
    usual = learn(ordinary(6, desks=["10.0.9.9"])).baseline.usual
    elsewhere = [flow | {"dst_ip": flow["dst_ip"] + 256} for flow in ordinary(2) + logins(1)]
    assert anomalies(elsewhere, usual=usual).incidents == anomalies(elsewhere).incidents != []


def test_order_batches_shards_and_pickling_change_nothing():
    flows = ordinary(6) + logins(2) + clients(4, DESKS[7])
    pipeline = pickle.loads(pickle.dumps(Pipeline([Anomaly(5)])))
    assert in_pieces(pipeline, flows, 5) == anomalies(flows).incidents != []


def test_it_explains_a_host_that_it_did_not_accuse():
    detector = Anomaly(5, learn(ordinary(3)).baseline.usual)
    with LocalStore(Pipeline([detector]).summaries) as store:
        store.add(batch(logins(9, count=2)))
        site, (shard,) = survey(store), store.map(lambda shard: shard)
        first, *_ = detector.explain(shard, site, to_number(DESKS[0]))
        assert (first.value, first.usual) == (
            "2 hosts",
            "up to 1 host for this host and most others",
        )
        assert detector.explain(shard, site, to_number("10.9.9.9")) == ()


@pytest.mark.parametrize("share", [0.05, 0.002, 0.0002])
def test_p_values_hold_within_and_beyond_the_calibration_for_a_heavy_tail(share):
    random = np.random.default_rng(0)
    later = 5 * random.pareto(5, 200_000)
    fits = (TailCalibrator.fit(5 * random.pareto(5, 1_000), CLEANED) for _ in range(20))
    assert 0.3 < np.mean([(it.p_values(later) <= share).mean() for it in fits]) / share < 2


def test_attacks_among_the_calibration_scores_do_not_raise_the_threshold():
    benign = np.random.default_rng(0).exponential(1, 300)
    scores = np.append(benign, np.linspace(25, 60, 60))
    assert np.array_equal(TailCalibrator.fit(scores, RAW).calibration.scores, np.sort(benign))
    assert len(TailCalibrator.fit(scores, RAW, is_benign=True).calibration.scores) == len(scores)
