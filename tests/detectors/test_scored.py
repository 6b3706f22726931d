"""What holds for every detector with a scorecard."""

import csv
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    batch,
    calls,
    datagrams,
    guessing,
    hosts,
    pings,
    port_scan,
    probe,
    talk,
)
from tocsin.detectors.behaviours import behaviours
from tocsin.detectors.catalogue import scorecards
from tocsin.detectors.scored import ScoredDetector
from tocsin.features.site import survey
from tocsin.features.summary_store import summarise_batches
from tocsin.runtime.explanation import explain_host
from tocsin.runtime.pipeline import Pipeline
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

SCORED = Pipeline([it for it in behaviours() if isinstance(it, ScoredDetector)])
SITES = "10.7.0.1", "10.7.0.2"


def test_the_catalogue_has_every_detectors_scorecard():
    assert all(scorecards()[it.scorecard.name] is it.scorecard for it in SCORED.detectors)


def test_the_table_keeps_subjects_that_are_trusted():
    (scan,) = (it for it in SCORED.detectors if it.name == "scan")
    flows = port_scan() + [probe(n, SERVER, f"10.0.1.{n}", 7680) for n in range(50)]
    with summarise_batches(SCORED.summaries, [batch(flows)], 1) as store:
        table = scan.table(survey(store), store).sort("log_odds")
    assert table["missed", "scan.expected_misses"].rows() == [(50, 1), (200, 0)]


def test_explain_shows_what_is_under_the_first_cut():
    told = explain_host(SCORED, [batch(port_scan(ports=6))], CLIENT)
    ((closest,),) = (it.subjects for it in told.opinions if it.detector == "scan")
    assert (closest.about, closest.verdict) == (f"ports of {SERVER}", "under the first cut")
    assert closest.log_odds == pytest.approx(closest.bias + closest.evidence[0].weight, abs=0.01)
    assert closest.evidence[0].value == "missed 6 of the 6 ports that it tried on one host"


@cache
def near_the_line():
    """Attacks, and steady work that would be an attack if it were brief."""
    return [
        *port_scan(ports=14),
        *guessing("10.0.0.31", count=20),
        *calls("10.0.0.32", "10.0.0.6", 445, count=720, period=5),
        *calls("10.0.0.33", "10.0.0.6", 22, count=100, period=55),
        *[talk(60 * m + n / 99, "10.0.0.34", "10.0.0.7", 80) for m in range(32) for n in range(99)],
        *[datagrams(60 * n, OUTSIDE, "10.0.0.8", 9, 70_000, duration=59.0) for n in range(70)],
        pings(0, OUTSIDE, "10.0.0.9", 3_600, duration=60.0),
        talk(0, "10.0.0.35", "203.0.113.77", 443, 600_000_000, 9_000_000),
    ]


def verdicts(flows):
    found = SCORED.run([batch(flows)])
    return {(it.id, it.severity, it.log_odds) for it in found if "10.7." not in it.sources[0]}


@cache
def verdicts_alone():
    return verdicts(near_the_line())


@settings(max_examples=6)
@given(
    start=st.integers(-86_400, 86_400),
    duration=st.sampled_from([1.0, 3_000.0, 80_000.0]),
    clients=st.sampled_from([1, 30, 400]),
    period=st.sampled_from([1, 300]),
)
def test_unrelated_hosts_change_no_verdict(start, duration, clients, period):
    others = [
        talk(start + period * n, host, SITES[n % 2], 443, duration=duration)
        for n, host in enumerate(hosts(clients, "10.7"))
    ]
    assert len(verdicts_alone()) >= 4
    assert verdicts(near_the_line() + others) == verdicts_alone()


def test_explain_agrees_with_detect_on_every_real_case(real_data):
    with (real_data / "cases" / "cases.tsv").open(encoding="utf-8") as table:
        inputs = dict.fromkeys(case["input"] for case in csv.DictReader(table, delimiter="\t"))
    compared = 0
    for name in inputs:
        batches = list(read_batches(real_data / "cases" / name, Reading()))
        detection = SCORED.run(batches)
        for incident in [it for it in detection if it.source_count == 1][:1]:
            able = [it for it in SCORED.detectors if incident.kind in it.kinds]
            told = explain_host(replace(SCORED, detectors=able), batches, incident.sources[0])
            assert incident.id in {it.id for it in told.detection}, name
            shown = {(it.log_odds, it.evidence) for op in told.opinions for it in op.subjects}
            reasons = tuple(it for it in incident.evidence if it.weight is not None)
            assert (incident.log_odds, reasons) in shown, name
            for opinion in told.opinions:
                is_scored = any(it.verdict in ("low", "medium") for it in opinion.subjects)
                assert is_scored or opinion.outcome in ("no finding", "could not judge"), name
            compared += 1
    assert compared >= 25
