from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest

from tests.state.samples import NOON, incident
from tocsin import TocsinError
from tocsin.records.selector import Selector
from tocsin.records.story import Story
from tocsin.runtime.stories import merge_stories
from tocsin.state.incidents import EVERYTHING, Filter
from tocsin.triage.allow_list import Allowance

SOME = [
    incident(0),
    incident(1, source="10.0.0.2", port=80, score=3.1, severity="high"),
    incident(2, source="2001:db8::5", target="2001:db8:1::1", kind="flood", summary="100% o'clock"),
    incident(3, source="10.0.0.3", kind="beacon", selector=Selector(domains=("a.bücher.example",))),
]


def numbers(entries):
    return [int(entry.id, 16) for entry in entries]


@pytest.fixture
def incidents(state):
    state.incidents.put(SOME)
    return state.incidents


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (Filter(), [1, 0, 2, 3]),
        (Filter(kinds=("flood", "beacon")), [2, 3]),
        (Filter(severities=("high",)), [1]),
        (Filter(host="10.0.1.1"), [1, 0, 3]),
        (Filter(host="10.0.0.2/31"), [1, 3]),
        (Filter(host="2001:db8::/48"), [2]),
        (Filter(since=NOON + timedelta(seconds=90), until=NOON + timedelta(minutes=2)), [1, 2]),
        (Filter(text="% O'C"), [2]),
        (Filter(statuses=("open",)), []),
    ],
)
def test_filters(incidents, wanted, expected):
    assert numbers(incidents.page(wanted)) == expected
    assert (
        incidents.count(wanted) == sum(incidents.counts("kind", wanted).values()) == len(expected)
    )


def test_incidents_come_back_whole_and_in_pages(incidents):
    assert [it.incident for it in incidents.page(order="newest", offset=1, limit=2)] == SOME[2:0:-1]


def test_a_view_of_part_of_a_story_never_shrinks_it():
    whole, part = Story(incident(0, summary="whole")), Story(incident(0, flows=40))
    assert merge_stories(whole, part) == merge_stories(part, whole) == whole


def test_two_views_of_a_story_keep_the_hosts_of_both():
    later = incident(60, target="10.0.1.2", port=23, id=SOME[0].id)
    both = merge_stories(Story(incident(0)), Story(later)).incident
    assert (sorted(both.targets), both.target_count) == (["10.0.1.1", "10.0.1.2"], 2)
    assert (both.flows, both.selector.ports) == (200, (22, 23))


def test_only_a_real_change_counts(incidents):
    before = incidents.changes
    incidents.put(SOME)
    assert incidents.changes == before
    incidents.put([incident(0, target="10.0.9.9")])
    incidents.put(SOME[2:3], "withdrawn")
    assert numbers(incidents.changed_since(before)) == [0]
    assert numbers(incidents.page(Filter(host="10.0.1.1"))) == [1, 3]
    assert (incidents.count(), incidents.count(EVERYTHING)) == (3, 4)


def test_verdicts_are_undone_one_by_one_and_outlast_growth(state, incidents):
    id = SOME[0].id
    state.verdicts.record(id, True, label="recon")
    state.verdicts.record(id, False)
    incidents.put([incident(0, flows=999)])
    assert numbers(incidents.page(Filter(verdict="false"))) == [0]
    state.verdicts.undo(id)
    assert incidents[id].verdict is True
    assert [verdict.label for verdict in state.verdicts.standing()] == ["recon"]
    state.verdicts.undo(id)
    assert incidents[id].verdict is None
    assert len(state.verdicts.history(id)) == 2
    with pytest.raises(TocsinError, match="no verdict"):
        state.verdicts.undo(id)
    with pytest.raises(TocsinError, match="No incident"):
        state.verdicts.record("nothing", True)


@pytest.mark.parametrize(
    "rule",
    [
        {"source": "10.0.0.2"},
        {"target": "10.0.1.0/24"},
        {"address": "2001:db8::/32"},
        {"domain": "*.Bücher.example"},
        {"port": 22},
        {"kind": "scan", "port": 80},
    ],
)
def test_an_exception_applies_at_once_to_stored_incidents(state, incidents, rule):
    allowance = Allowance(**rule)
    covered = [it for it in SOME if allowance.covers(it)]
    worst = [it for it in incidents.page() if allowance.covers(it)][:1]
    assert state.exceptions.would_hide(allowance, limit=1) == worst
    granted = state.exceptions.add(allowance)
    assert granted.hides == len(covered) > 0
    assert sorted(numbers(incidents.page(Filter(allowed=True)))) == numbers(covered)
    state.exceptions.undo(granted.number)
    assert (incidents.count(), state.exceptions.standing()) == (4, ())


def test_sql_and_python_agree_on_what_an_exception_covers(state, incidents):
    two = {"targets": ["10.0.1.1", "10.0.2.1"], "target_count": 2}
    incidents.put(
        [
            incident(4, **two, names={"10.0.1.1": "a.example.com", "10.0.2.1": "ba.example.com"}),
            incident(5, **two, names={"10.0.1.1": "example.com"}),
            incident(6, source_count=500, selector=Selector(("10.0.0.0/23",))),
            incident(7, source_count=500, selector=Selector()),
            incident(8, sources=["10.0.0.1", "2001:db8::5"], source_count=2),
        ]
    )
    networks = ["10.0.0.1", "10.0.0.0/24", "10.0.1.9/24", "10.0.0.0/16", "0.0.0.0/0", "::/0"]
    rules = [
        *product(["source", "target", "address"], networks),
        *product(["domain"], ["example.com", "a.example.com", "ample.com", "example"]),
    ]
    for allowance in (Allowance(**{condition: value}) for condition, value in rules):
        expected = list(filter(allowance.covers, incidents.page()))
        assert state.exceptions.would_hide(allowance) == expected, allowance


def test_what_came_while_it_was_hidden_is_delivered_when_it_comes_back(state, incidents):
    state.outbox.subscribe("pager")
    granted = state.exceptions.add(Allowance(kind="scan"))
    incidents.put([incident(5), incident(6), incident(7, "10.0.0.7", kind="flood")])
    state.outbox.delivered("pager", state.outbox.waiting("pager", 10)[-1].revision)
    state.exceptions.undo(granted.number)
    assert sorted(numbers(state.outbox.waiting("pager", 10))) == [5, 6]


def test_a_false_alarm_returns_once_it_is_worse_than_when_it_was_judged(state, incidents):
    state.verdicts.record(SOME[0].id, False)
    state.verdicts.record(SOME[2].id, True)
    for severity, verdict in [("low", False), ("medium", False), ("high", None)]:
        incidents.put([replace(it, severity=severity) for it in (SOME[0], SOME[2])])
        assert incidents[SOME[0].id].verdict is verdict
    assert [verdict.incident for verdict in state.verdicts.standing()] == [SOME[2].id]


def test_the_start_of_an_id_will_do(state, incidents):
    incidents.put([incident(id="abcdef012345")])
    assert state.verdicts.record("ABCD", True).incident == "abcdef012345"
    with pytest.raises(TocsinError, match="Several"):
        incidents["0000"]


def test_an_incident_stays_hidden_while_any_exception_covers_it(state, incidents):
    first = state.exceptions.add(Allowance(source="10.0.0.1"))
    second = state.exceptions.add(Allowance(kind="scan"))
    state.exceptions.undo(first.number)
    incidents.put([incident(9)])
    assert {incidents[incident(n).id].allowed_by for n in (0, 9)} == {second.number}


def test_the_outbox_holds_the_latest_state_of_each_incident_once(state, incidents):
    outbox = state.outbox
    outbox.subscribe("pager")
    state.exceptions.add(Allowance(kind="flood"))
    incidents.put([incident(5), incident(6), incident(7, "10.0.0.7", kind="flood")])
    incidents.put([incident(5, flows=7)])
    state.verdicts.record(SOME[0].id, True)
    waiting = outbox.waiting("pager", 10)
    assert [(int(it.id, 16), it.flows) for it in waiting] == [(6, 100), (5, 7)]
    outbox.delivered("pager", waiting[0].revision)
    outbox.subscribe("pager")
    assert outbox.backlog("pager") == 1
