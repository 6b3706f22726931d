"""`--notify`, against local stand-ins that keep to what each service documents."""

import email
import email.policy
import json
import re
import socketserver
from urllib.parse import urlsplit

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from tests.command_line import app
from tests.sensor.receivers import answering, delivering
from tests.sensor.rig import append, probes
from tests.state.samples import incident
from tocsin import TocsinError, watch
from tocsin.cli.watch import DeliveryOptions
from tocsin.outputs.messages import escape_markup, message
from tocsin.records.finding import Evidence, Severity
from tocsin.sensor import notifier
from tocsin.sensor.background import in_background
from tocsin.sensor.destinations import Refused
from tocsin.sensor.notifier import notifiers

HOSTILE = (
    "@everyone <!channel> <@U1> <at>Ann</at> [pay](http://evil.example) <http://evil.example|x> "
    "www.evil.example evil\u3002example *bold* _it_ ~no~ `code` ||hid|| :fire: #general\n# Title "
)
# As each service hands them out.
SLACK = "https://hooks.slack.com/services/T1/B2/s3cret"
DISCORD = f"https://discord.com/api/webhooks/{'1' * 18}/{'s3cret' * 11}"
TEAMS = (
    "https://default0.ab.environment.api.powerplatform.com:443/powerautomate/automations/direct/"
    "workflows/abc123/triggers/manual/paths/invoke?api-version=1&sv=1.0&sig=s3cret"
)


def texts(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in texts(item)]
    return [value] if isinstance(value, str) else []


def slack(body):
    """Slack's SDK takes 100 attachments. 3,000 characters is the limit of a section's text."""
    is_valid = len(body["attachments"]) <= 100 and max(map(len, texts(body))) <= 3000
    return (200, {}, "ok") if is_valid else 400


def discord(body):
    """Discord's Webhook Resource, "Execute Webhook"."""
    return 204 if 0 < len(body["content"]) <= 2000 else 400


def teams(body):
    """Microsoft's "Create Incoming Webhooks": an Adaptive Card in a message of at most 28 KB."""
    types = [body["type"], *(it["contentType"] for it in body["attachments"])]
    if types != ["message", "application/vnd.microsoft.card.adaptive"]:
        return 400
    return 202 if len(json.dumps(body).encode()) <= 28_000 else 413


@pytest.fixture
def chat(hook, monkeypatch):
    """Whatever service a request is meant for, the stand-in gets it."""
    send = requests.Session.send

    def locally(session, request, **options):
        request.url = f"http://{hook.address}{urlsplit(request.url).path}"
        return send(session, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.Session, "send", locally)
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *given, **named: None)
    with answering(hook):
        yield hook


def hostile(state):
    evidence = [Evidence(HOSTILE, HOSTILE * 100)] * 10
    state.incidents.put([incident(summary=f"10.0.0.1 asked {HOSTILE * 100}", evidence=evidence)])
    return state.incidents.page()


def assert_inert(text):
    assert not re.search(r"[@<>*_~`|#]|://|evil\.|evil\u3002|www\.|:fire:|\]\(", text), text


@pytest.mark.parametrize(("url", "service"), [(SLACK, slack), (DISCORD, discord), (TEAMS, teams)])
def test_a_chat_gets_a_readable_message_that_traffic_cannot_abuse(state, chat, url, service):
    chat.answer, entries = service, hostile(state)
    notifiers([url])[0].send(entries)
    (body,) = chat.accepted
    (text,) = (it for it in texts(body) if "evil" in it)
    assert_inert(text)
    assert "10.0.0.1 asked (at)everyone" in text
    assert entries[0].id in text
    assert "MEDIUM" in json.dumps(body)


def test_teams_gets_the_blank_lines_that_its_cards_need(state, chat):
    """Microsoft's "Format cards in Teams": outside a list, a new line takes two line feeds."""
    chat.answer = teams
    notifiers([TEAMS])[0].send(hostile(state))
    (text,) = (it for it in texts(chat.accepted) if "evil" in it)
    assert text.split("\n\n") == message(state.incidents.page()[0]).body.split("\n")


@pytest.mark.parametrize(("url", "seconds"), [(SLACK, 1), (TEAMS, 1 / 4)])
def test_messages_are_paced_to_the_documented_rate(state, chat, monkeypatch, url, seconds):
    """Slack's "Rate limits" allows a webhook one message a second, and Teams allows four."""
    pauses = []

    def throttle(service, *given, **named):
        pauses.append(service.request_rate_per_sec)  # Despite its name, seconds between requests.

    monkeypatch.setattr("apprise.url.URLBase.throttle", throttle)
    chat.answer = slack if url == SLACK else teams
    notifiers([url])[0].send(hostile(state))
    assert min(pauses) >= seconds


def test_the_pause_after_a_rate_limit_outlasts_what_slack_asks(state, chat):
    chat.answer = lambda body: (429, {"Retry-After": "30"}, "rate_limited")
    with pytest.raises(Refused) as refusal:
        notifiers([SLACK])[0].send(hostile(state))
    assert refusal.value.retry_after >= 30


class Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for command in self.rfile:
            if command.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"221 bye\r\n" if command.upper()[:4] == b"QUIT" else b"250 ok\r\n")


def test_mail(state):
    with socketserver.TCPServer(("127.0.0.1", 0), Mailbox) as server:
        server.mails, port = [], server.server_address[1]
        served = in_background("mail", server.handle_request)
        url = f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&from=ids@a.example&to=soc@a.example"
        notifiers([url])[0].send(hostile(state))
        served.result(60)
    (raw,) = server.mails
    assert max(map(len, raw.splitlines())) <= 998  # RFC 5321.
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    assert mail["Subject"].startswith("Tocsin: MEDIUM")
    assert_inert(re.sub(r"<br\s*/?>", "", mail.get_body().get_content()))


@given(st.lists(st.sampled_from([*"[]().:/!<>@*_`\\&#-1a ", "http", "com", "\n"])).map("".join))
def test_inert_text_is_one_plain_paragraph_in_markdown(text):
    _, inline, _ = MarkdownIt().enable("strikethrough").parse(f"x {escape_markup(text)}")
    assert {token.type for token in inline.children} == {"text"}


def test_addresses_times_and_networks_can_still_be_copied():
    text = "10.0.0.1 and 2001:db8::1 tried 10.1.0.0/16 at 09:30:00, 1,024 ports (99.5%): no"
    assert escape_markup(text) == text


@pytest.mark.parametrize(
    ("least", "expected"), [(None, ["MEDIUM", "now HIGH"]), ("HIGH", ["HIGH"])]
)
def test_people_are_told_only_when_an_incident_is_new_or_worse(state, chat, least, expected):
    chat.answer = slack
    changes = [
        ("low", "open"), ("medium", "open"), ("medium", "closed"), ("medium", "open"),
        ("high", "open"), ("medium", "open"), ("high", "closed"), ("critical", "withdrawn"),
    ]  # fmt: skip
    (destination,) = notifiers([SLACK])
    for flows, (severity, status) in enumerate(changes):
        with delivering(destination, state, least and Severity[least]) as (_, until):
            state.incidents.put([incident(severity=severity, flows=flows)], status)
            until()
    titles = [body["attachments"][0]["title"] for body in chat.accepted]
    assert [re.search(r"(now )?[A-Z]{3,}", title)[0] for title in titles] == expected


def test_a_rate_limit_delays_a_message_and_shows_no_secret(state, chat, caplog, monkeypatch):
    monkeypatch.setattr(notifier, "_RATE_LIMIT_SECONDS", 0.2)
    chat.answer = lambda body: 429 if len(chat.posts) == 1 else slack(body)
    with delivering(*notifiers([SLACK]), state) as (_, until):
        state.incidents.put([incident(0), incident(1)])
        until()
    assert (len(chat.posts), len(chat.accepted)) == (3, 2)
    assert "Slack notifier will be retried: it answered with status 429" in caplog.text
    assert "s3cret" not in caplog.text


def test_secrets_come_from_a_file_or_the_environment(tmp_path, monkeypatch):
    (file := tmp_path / "addresses").write_text(f"\ufeff# Ours\r\n{SLACK}\r\n\r\n{SLACK}2\r\n")
    monkeypatch.setenv("TOCSIN_WEBHOOK_HEADER", "Authorization: Bearer a b\nX-Site: 1\n")
    remotes = DeliveryOptions(webhook="http://127.0.0.1/", notify=[f"@{file}"]).remotes()
    assert remotes.webhook_headers == {"Authorization": "Bearer a b", "X-Site": "1"}
    names = [destination.name for destination in remotes.destinations()]
    assert names == ["webhook", "Slack notifier", "Slack notifier 2"]


@pytest.mark.parametrize(
    ("options", "environment", "cause"),
    [
        ("", "nochat://s3cret", "address 1 is not one"),
        ("--notify @absent", "", "Cannot read absent"),
        ("--webhook-header A:s3cret", "", "only to --webhook"),
        ("--webhook http://127.0.0.1/ --webhook-header s3cret", "", "Name: value"),
    ],
)
def test_bad_addresses_are_refused_but_not_shown(
    tmp_path, monkeypatch, options, environment, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOCSIN_NOTIFY", environment)
    arguments = ["watch", "--follow", ".", "--state", "s", *options.split()]
    with pytest.raises(TocsinError, match=cause) as refusal:
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(("least", "count"), [(None, 1), ("high", 0)])
def test_a_sensor_notifies_and_its_minimum_holds_for_every_destination(
    chat, tmp_path, least, count
):
    chat.answer = slack
    with append(tmp_path / "conn.log", probes()).open("rb") as log:
        changes = list(watch(log, state=tmp_path / "state", notify=SLACK, min_severity=least))
    assert len({it.id for it in changes}) == len(chat.accepted) == count
