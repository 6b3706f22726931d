"""An incident as a short message for a person, in a chat or a mail."""

import re
from typing import NamedTuple

from tocsin.outputs.guidance import next_steps, title
from tocsin.outputs.phrases import describe_evidence, period
from tocsin.outputs.text import printable
from tocsin.records.incident import Incident

MAX_BODY_LENGTH = 900  # Characters. Apprise cuts a message for Teams at 1,000.
_MAX_SUMMARY_LENGTH, _MAX_LINE_LENGTH, _MAX_EVIDENCE = 400, 160, 3
_FULL_WIDTH = 0xFEE0  # From an ASCII character to its wide twin, which no chat obeys.
_ACTIVE = re.compile(
    r"""
    (?P<kept>(?<![\w:])[0-9a-f]{1,4}(?::[0-9a-f]{0,4})+(?![\w:]) | (?<=\d)/\d{1,3}(?![\w/]) | :\ )
    | (?P<dot>\.(?=[^\W\d_]))
    | [^\w\ .,;'"%()?!+=-] | _
    """,
    re.VERBOSE,
)  # Kept are times, IPv6 addresses and the lengths of prefixes.


class Message(NamedTuple):
    title: str
    body: str


def message(incident: Incident, is_worse: bool = False) -> Message:
    """The lines are in order of importance, and those that do not fit are left out."""
    level = f"{'now ' * is_worse}{incident.severity.upper()}"
    lines = [
        _cut(escape_markup(incident.summary), _MAX_SUMMARY_LENGTH),
        f"Incident {incident.id}, {period(incident.start, incident.end)}.",
    ]
    more = [escape_markup(describe_evidence(it)) for it in incident.evidence[:_MAX_EVIDENCE]]
    more = [f"Evidence: {_cut(line, _MAX_LINE_LENGTH)}" for line in more]
    for line in (*more, *(f"Next: {escape_markup(step)}" for step in next_steps(incident)[:1])):
        if len("\n".join([*lines, line])) <= MAX_BODY_LENGTH:
            lines.append(line)
    return Message(
        f"Tocsin: {level} {escape_markup(title(incident.kind).lower())}", "\n".join(lines)
    )


def escape_markup(text: str) -> str:
    """Text that mentions nobody, links nowhere and formats nothing, whatever markup reads it.

    No escape is common to the chats, and all of them link a bare name. So the characters that any
    of them obeys are replaced, and names are defanged.
    """
    return _ACTIVE.sub(_harmless, printable(text))


def _harmless(match: re.Match[str]) -> str:
    found = match[0]
    if match["kept"] or match["dot"]:
        return match["kept"] or "[.]"
    if found == "@":  # Some services take the wide one for a mention too.
        return "(at)"
    return chr(ord(found) + _FULL_WIDTH) if found.isascii() else "?"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
