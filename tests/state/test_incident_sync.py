from random import Random

import pytest

from tests.state.samples import incident
from tocsin.state.incidents import Filter
from tocsin.state.stories import StoryTable
from tocsin.triage.allow_list import Allowance
from tocsin.triage.ranking import rank_incidents

KINDS = ("scan", "beacon", "dga", "anomaly", "flood")


@pytest.mark.parametrize("seed", range(3))
def test_retelling_a_part_gives_what_telling_everything_does(state, seed):
    random, hosts = Random(seed), [f"10.0.0.{n}" for n in range(4)]

    def drawn():
        severity, level = random.choice([("low", 1), ("low", 1), ("medium", 2)])
        changes = {"kind": random.choice(KINDS), "severity": severity, "score": level + 0.5}
        number = 20 * random.randrange(150)
        return incident(number, random.choice(hosts), subject=str(number), **changes)

    state.incidents.put(drawn() for _ in range(120))
    folds = 0
    for _ in range(12):
        state.incidents.put([drawn()], random.choice(["closed", "withdrawn"]))
        state.exceptions.add(Allowance(random.choice(KINDS), random.choice(hosts)))
        if len(standing := state.exceptions.in_force()) > 3:
            state.exceptions.undo(random.choice(list(standing)))
        stories = [it.story for it in state.incidents.stories.where("status != 'withdrawn'")]
        whole = rank_incidents(stories, state.exceptions.in_force())
        stored = state.incidents.page(Filter(allowed=None))
        assert [(it.id, it.score, it.flows, it.evidence, it.allowed_by) for it in stored] == [
            (
                *(getattr(it.incident, name) for name in ("id", "score", "flows", "evidence")),
                it.allowed_by,
            )
            for it in whole
        ]
        folds += sum(len(it.stories) > 1 for it in whole)
    assert folds


def test_an_exception_for_one_host_reads_only_the_stories_of_that_host(state, monkeypatch):
    state.incidents.put(incident(n, f"10.0.0.{n // 2}", kind=KINDS[n % 2]) for n in range(200))
    read, where = [], StoryTable.where

    def noting(*arguments, **options):
        read.extend(found := where(*arguments, **options))
        return found

    monkeypatch.setattr(StoryTable, "where", noting)
    state.exceptions.undo(state.exceptions.add(Allowance("scan", "10.0.0.7")).number)
    assert {it.incident.sources[0] for it in read} == {"10.0.0.7"}
