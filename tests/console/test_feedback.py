import json

import pytest
from typer.testing import CliRunner

from tests.command_line import app
from tests.console.samples import BEACON, FLOOD, HOSTILE, REPEAT, SCAN
from tests.state.samples import incident
from tocsin.api import feedback, queue
from tocsin.errors import TocsinError
from tocsin.records.finding import ACCOUNT, Evidence
from tocsin.records.selector import Selector
from tocsin.triage.allow_list import Allowance


@pytest.fixture
def run(state):
    def run(*arguments):
        command = ["feedback", *arguments, "--state", str(state.path)]
        return CliRunner().invoke(app, command, catch_exceptions=False)

    return run


def ids(result):
    return [line.split()[0] for line in result.stdout.splitlines()]


def test_listing_marking_and_undoing(run):
    assert ids(run("list")) == [FLOOD, SCAN, REPEAT, BEACON]
    run("false", SCAN, REPEAT, "--note", "Our monitor")
    run("true", FLOOD, "--label", "syn")
    assert ids(run("list")) == [BEACON]
    assert json.loads(run("list", "--show", "true", "--format", "jsonl").stdout)["verdict"] is True
    run("undo", SCAN)
    assert ids(run("list", "--kind", "scan", "--host", "10.0.0.1")) == [SCAN]


def test_a_verdict_given_twice_is_undone_once(run):
    for action in ("true", "true", "undo"):
        run(action, SCAN)
    assert SCAN in ids(run("list"))


def test_allowing_lists_what_it_hides(run):
    assert ids(run("allow", "--source", "10.0.0.0/24", "--dry-run")) == [SCAN, REPEAT, BEACON]
    assert ids(run("exceptions")) == []
    assert ids(run("allow", SCAN)) == [SCAN, REPEAT]
    assert (
        "from 10.0.0.1 to 10.0.0.2 on port 22 that repeat 000000000001  (hides 2)"
        in run("exceptions").stdout
    )
    run("undo", "--exception", "1")
    assert len(ids(run("list"))) == 4


def test_an_account_can_be_allowed(run, state):
    by_ops = incident(7, "10.0.0.50", evidence=[Evidence(ACCOUNT, "ops")])
    state.incidents.put([by_ops, incident(8, "10.0.0.50", evidence=[Evidence(ACCOUNT, "eve")])])
    assert ids(run("allow", "--source", "10.0.0.50", "--account", "Ops")) == [by_ops.id]
    assert "from 10.0.0.50 as Ops" in run("exceptions").stdout


def test_names_cannot_drive_the_terminal(run):
    allowed = run("allow", "--domain", HOSTILE, "--note", HOSTILE)
    for result in (allowed, run("exceptions"), run("list", "--show", "allowed")):
        assert len(result.stdout.splitlines()) == 1 and "\\x1b" in result.stdout
        assert result.output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["true", SCAN, "mistyped"], 'an id that starts with "mistyped"'),
        (["undo", SCAN], "no verdict to undo"),
        (["undo", "--exception", "7"], "No exception with the number 7"),
        (["undo"], "Name either"),
        (["allow"], "Name either"),
        (["allow", SCAN, "--port", "22"], "Name either"),
        (["allow", "--kind", ""], "no kind"),
        (["allow", "--source", ""], "not an address"),
        (["list", "--show", "open"], "Choose from unreviewed"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(run, state, arguments, words):
    before = state.incidents.changes
    with pytest.raises(TocsinError, match=words):
        run(*arguments)
    assert state.incidents.changes == before


def test_undo_takes_back_whatever_came_last(state):
    steps = [feedback.feedback(state.path, SCAN, it) for it in ("false", "allow", "undo", "undo")]
    assert [it.standing for it in steps] == [["false"], ["false", "allowed"], ["false"], []]
    assert [it.id for it in queue.incidents(state.path, "newest", 1, kind="scan")] == [REPEAT]


def test_the_next_to_review_walks_the_whole_queue(state):
    state.verdicts.record(SCAN, True)
    stored, waiting = state.incidents, queue.VIEWS["unreviewed"]
    walk = (stored.following(stored[id], waiting) for id in (FLOOD, REPEAT, BEACON))
    assert [it.id for it in walk] == [REPEAT, BEACON, FLOOD]


def named(domain):
    return {"selector": Selector(domains=(domain,))}


@pytest.mark.parametrize(
    ("changes", "conditions"),
    [
        ({}, {"target": "10.0.1.1", "port": 22}),
        (
            {"targets": ["10.0.1.1", "10.0.1.200"], "target_count": 2},
            {"target": "10.0.1.0/24", "port": 22},
        ),
        ({"targets": ["10.0.1.1", "192.0.2.1"], "target_count": 2}, {"port": 22}),
        (
            {"target_count": 200, "selector": Selector(targets=("10.0.1.0/24",))},
            {"target": "10.0.1.0/24"},
        ),
        ({"targets": ["2001:db8::1"], "selector": Selector()}, {"target": "2001:db8::1"}),
        (named("example.co.uk"), {"domain": "example.co.uk"}),
        *((named(it), {"target": "10.0.1.1"}) for it in ("co.uk", "com", "*.a.com", "10.0.1.1")),
    ],
)
def test_the_narrowest_exception(changes, conditions):
    found = incident(**changes)
    assert feedback.narrowest_conditions(found) == Allowance("scan", "10.0.0.1", **conditions)
    assert feedback.narrowest_conditions(found).covers(found)
