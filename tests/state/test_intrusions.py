import time
from dataclasses import replace
from random import Random

import pytest

from tests.state.samples import fanning_out, incident, spreading
from tocsin.state.incidents import EVERYTHING, Filter
from tocsin.triage.allow_list import Allowance
from tocsin.triage.intrusions import intrusions


def assert_equal_to_the_view(state):
    stored = {it.id: it.intrusion for it in state.incidents.page(EVERYTHING) if it.intrusion}
    queue = [it.incident for it in state.incidents.page() if it.verdict is not False]
    assert stored == intrusions(queue)
    ids = {id for (id,) in state.database.rows("SELECT id FROM intrusions")}
    assert ids == {it.id for it in stored.values()}
    return stored


def test_an_earlier_incident_is_sent_again_once_it_is_part_of_an_intrusion(state):
    beacon, hop, _ = spreading()
    state.incidents.put([beacon])
    state.outbox.subscribe("file")
    state.incidents.put([replace(hop, sources=["10.9.9.9"], targets=["10.9.9.8"], id="other")])
    assert [it.id for it in state.outbox.waiting("file", 9)] == ["other"]
    state.incidents.put([hop])
    _, *sent = state.outbox.waiting("file", 9)
    assert {(it.id, it.intrusion.first) for it in sent} == {
        (beacon.id, "10.0.0.4"),
        (hop.id, "10.0.0.4"),
    }


def test_a_further_victim_of_a_worm_is_sent_alone(state):
    hops = [
        incident(n, f"10.1.0.{n}", f"10.1.0.{n + 1}", kind="lateral_movement") for n in range(120)
    ]
    state.incidents.put(hops[:-1])
    state.outbox.subscribe("file")
    state.incidents.put(hops[-1:])
    (sent,) = state.outbox.waiting("file", 999)
    assert (sent.id, sent.intrusion.incident_count) == (hops[-1].id, 120)
    assert len(assert_equal_to_the_view(state)) == 120


def test_folded_hops_are_stored_with_their_own_times_and_accounts(state):
    state.incidents.put(hops := fanning_out())
    assert len(assert_equal_to_the_view(state)) == 6
    (found,) = state.intrusions.waiting(9)
    assert [(it.time, it.accounts) for it in found.hops] == [(it.start, it.accounts) for it in hops]


def test_a_false_hop_or_an_expired_one_takes_its_intrusion_with_it(state):
    state.incidents.put(incidents := spreading())
    (whole,) = state.intrusions.waiting(9)
    assert state.incidents.count(Filter(intrusion=whole.id)) == 3
    state.verdicts.record(incidents[1].id, False)
    assert assert_equal_to_the_view(state) == {}
    state.verdicts.undo(incidents[1].id)
    assert state.intrusions.get(whole.id) == whole
    state.verdicts.record(incidents[0].id, True)
    state.incidents.expire(time.time() + 1)
    assert assert_equal_to_the_view(state) == {}


@pytest.mark.parametrize("seed", range(4))
def test_any_changes_leave_what_the_view_gives(state, seed):
    random, hosts, sizes = Random(seed), [f"10.0.0.{n}" for n in range(7)], set()
    kinds = ("lateral_movement", "brute_force", "beacon", "exfiltration")
    for _ in range(40):
        entry = random.choice(state.incidents.page(EVERYTHING) or [None])
        match random.randrange(6) if entry else 0:
            case 0 | 1 | 2:
                number, ends = 400 * random.randrange(16), random.sample(hosts, 2)
                found = incident(number, *ends, kind=random.choice(kinds))
                found = (
                    replace(found, severity="low", score=1.5) if random.random() < 0.2 else found
                )
                state.incidents.put(
                    [found], random.choice(["open", "closed", "closed", "withdrawn"])
                )
            case 3:
                state.verdicts.record(entry.id, random.random() < 0.5)
            case 4:
                state.exceptions.add(Allowance(entry.kind, entry.sources[0]))
            case 5:
                for number in list(state.exceptions.in_force())[:2]:
                    state.exceptions.undo(number)
        sizes.add(len(assert_equal_to_the_view(state)))
    assert len(sizes) > 1
