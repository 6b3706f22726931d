"""No one message holds up the others, and each destination is told what it needs."""

import json
import time
from email.utils import formatdate
from io import StringIO
from threading import Event

import pytest

from tests.sensor.receivers import answering, delivering
from tests.state.samples import incident
from tocsin import TocsinError
from tocsin.records.finding import Severity
from tocsin.sensor import webhook
from tocsin.sensor.destinations import StreamDestination
from tocsin.sensor.webhook import Webhook

FIRST, *LATER = INCIDENTS = [incident(number) for number in range(3)]


@pytest.fixture
def sending(state, hook):
    with answering(hook), delivering(Webhook(f"http://{hook.address}/"), state) as handles:
        yield handles


def ids(bodies):
    return [body["id"] for body in bodies]


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_message_that_is_refused_for_good_is_counted_and_passed(state, hook, sending, status):
    health, until = sending
    hook.answer = lambda body: status if body["id"] == FIRST.id else 204
    state.incidents.put([FIRST])
    until()
    assert FIRST.id in health.problems()[0]
    state.incidents.put(LATER)
    until()
    until(lambda: not health.problems())
    assert ids(hook.accepted) == [it.id for it in LATER]
    assert health.status()["metrics"]["undelivered_total"] == 1


def test_a_message_that_is_too_large_is_sent_in_brief(state, hook, sending):
    hook.answer = lambda body: 413 if "evidence" in body else 204
    state.incidents.put([FIRST])
    sending[1]()
    assert [body["summary"] for body in hook.accepted] == [FIRST.summary]


@pytest.mark.parametrize("status", [403, 500, None])
def test_a_message_that_fails_lets_the_others_pass_and_is_not_lost(
    state, hook, sending, status, monkeypatch
):
    (health, until), mended = sending, Event()
    monkeypatch.setattr(webhook, "ANSWER_SECONDS", 0.3 if status is None else 60)

    def answer(body):
        if body["id"] != FIRST.id or mended.is_set():
            return 204
        return status or (mended.wait(60) and 500)

    hook.answer = answer
    state.incidents.put(INCIDENTS)
    until(lambda: set(ids(hook.accepted)) == {it.id for it in LATER})
    until(lambda: state.outbox.backlog("webhook") == 1)
    assert health.problems()
    mended.set()
    until()
    until(lambda: not health.problems())
    assert set(ids(hook.accepted)) == {it.id for it in INCIDENTS}


def test_a_receiver_may_take_longer_to_answer_than_to_connect(state, hook, sending, monkeypatch):
    assert webhook.ANSWER_SECONDS >= 60
    monkeypatch.setattr(webhook, "CONNECT_SECONDS", 0.2)
    hook.answer = lambda body: time.sleep(0.5) or 204
    state.incidents.put([FIRST])
    sending[1]()
    assert len(hook.posts) == 1


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(state, hook, sending, as_date):
    times = []

    def answer(body):
        times.append(time.time())
        wait = formatdate(time.time() + 2, usegmt=True) if as_date else "1"
        return (429, {"Retry-After": wait}, "") if len(times) == 1 else 204

    hook.answer = answer
    state.incidents.put(INCIDENTS)
    sending[1]()
    assert times[1] - times[0] >= 1
    assert ids(hook.accepted) == [it.id for it in INCIDENTS]


def test_headers_are_sent_and_cannot_be_split(state, hook):
    state.incidents.put([FIRST])
    with answering(hook):
        Webhook(f"http://{hook.address}/", {"x-api-key": "s3cret"}).send(state.incidents.page())
    assert hook.posts[0][1]["X-Api-Key"] == "s3cret"
    with pytest.raises(TocsinError, match="one line") as refusal:
        Webhook(f"http://{hook.address}/", {"A": "s3cret\r\nB: 2"})
    assert "s3cret" not in str(refusal.value)


def lines(state, form, changes, min_severity=None):
    """Each change is delivered by a new courier, as after a restart."""
    printed = StringIO()
    for changed, status in changes:
        with delivering(StreamDestination(printed, form), state, min_severity) as (_, until):
            state.incidents.put([changed], status)
            until()
    return list(map(json.loads, printed.getvalue().splitlines()))


def test_ocsf_creates_updates_and_closes_a_finding(state):
    grown = incident(0, flows=FIRST.flows + 1)
    changes = [(FIRST, "open"), (grown, "open"), (grown, "closed"), (grown, "withdrawn")]
    found = lines(state, "ocsf", [*changes, (LATER[0], "withdrawn"), (LATER[1], "closed")])
    assert [(it["activity_name"], it["type_uid"], it.get("status")) for it in found] == [
        ("Create", 200401, None),
        ("Update", 200402, None),
        ("Close", 200403, None),
        ("Close", 200403, "Suppressed"),
        ("Create", 200401, None),
    ]


def test_a_program_hears_of_an_incident_from_the_minimum_severity_to_its_end(state):
    changes = [(incident(0, severity=it), "open") for it in ("medium", "high", "low")]
    found = lines(state, "jsonl", changes, Severity.HIGH)
    assert [it["severity"] for it in found] == ["high", "low"]
