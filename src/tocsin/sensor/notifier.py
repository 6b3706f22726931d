"""Tells people of incidents, in the chats, mail and other services that Apprise knows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat, NotifyType, OverflowMode
from apprise.plugins.workflows import NotifyWorkflows

from tocsin.errors import TocsinError
from tocsin.outputs.messages import message
from tocsin.records.finding import Severity
from tocsin.sensor.destinations import ANSWER_SECONDS, Refused
from tocsin.state.incidents import Entry

_TYPES = {Severity.LOW: NotifyType.INFO, Severity.MEDIUM: NotifyType.WARNING}
_STATUS = re.compile(r"error=(\d{3})\b")  # As Apprise logs a refusal.
# Apprise does not pass `Retry-After` on, so this outlasts Slack's window of one minute.
_RATE_LIMIT_SECONDS = 60


class Notifier:
    """Its URL holds a secret, so neither that nor Apprise's log appears in an error."""

    at_once, is_for_people = 1, True

    def __init__(self, service: NotifyBase, name: str) -> None:
        self.name, self._apprise = name, Apprise(service)
        self._is_teams = isinstance(service, NotifyWorkflows)

    def send(self, entries: Sequence[Entry], known: Collection[str] = ()) -> None:
        (entry,) = entries
        title, body = message(entry, is_worse=entry.id in known)
        kind = _TYPES.get(entry.level, NotifyType.FAILURE)
        form = NotifyFormat.TEXT
        if self._is_teams:  # Its cards break lines only at blank ones, and document no escapes.
            body, form = body.replace("\n", "\n\n"), NotifyFormat.MARKDOWN
        if result := self._apprise.notify(body, title, kind, body_format=form):
            return
        if status := _STATUS.search(" ".join(it.message for it in result.logs())):
            number = int(status[1])
            raise Refused.with_status(number, _RATE_LIMIT_SECONDS if number == 429 else None)
        raise Refused("it could not be reached, or did not accept the message")


def notifiers(urls: Iterable[str]) -> list[Notifier]:
    """Each is named after its service, so that a new token keeps its place in the outbox."""
    found, counts = [], Counter[str]()
    asset = AppriseAsset(app_id="Tocsin", app_desc="Tocsin", image_url_mask="", async_mode=False)
    for number, url in enumerate(dict.fromkeys(urls), 1):
        if not (service := Apprise.instantiate(url, asset)) or not service.enabled:
            raise TocsinError(
                f"Notification address {number} is not one that Apprise can use, such as "
                "slack://TOKEN_A/TOKEN_B/TOKEN_C or mailtos://USER:PASSWORD@example.com."
            )
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.TRUNCATE
        if service.socket_read_timeout == NotifyBase.socket_read_timeout:
            service.socket_read_timeout = ANSWER_SECONDS
        kind = "Teams" if isinstance(service, NotifyWorkflows) else str(service.service_name)
        counts[kind] += 1
        ordinal = f" {counts[kind]}" * (counts[kind] > 1)
        found.append(Notifier(service, f"{kind} notifier{ordinal}"))
    return found
