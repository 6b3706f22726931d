"""One host's explanation, for a person or as JSON."""

import json
from dataclasses import asdict
from datetime import datetime
from textwrap import fill

from tocsin.outputs.guidance import title
from tocsin.outputs.phrases import describe_evidence, period, quantity
from tocsin.outputs.study_report import ReportTable, as_text
from tocsin.outputs.text import printable
from tocsin.records.explanation import Explanation, Opinion, Service, Subject
from tocsin.records.finding import Evidence
from tocsin.records.wording import counted, volume

_OUTCOMES = {
    "incident": "raised an incident.",
    "allowed": "found this, but the allow-list hid it: {}",
    "absorbed": "found this, but another incident covers it, or the model knows it as routine: {}",
    "could not judge": "could not judge ({}).",
    "no finding": "no finding.",
}
_LEGEND = (
    "A score is a sum of log-odds, and from 0 it is medium. What is under a detector's first cut "
    "is too small for detect to score."
)


def as_json(found: Explanation) -> str:
    plain = asdict(found) | {"incidents": [incident.to_dict() for incident in found.detection]}
    del plain["detection"]
    return json.dumps(plain, default=datetime.isoformat, allow_nan=False) + "\n"


def as_words(found: Explanation) -> str:
    who = _named(found.host, found.name)
    parts = [
        _paragraph(
            f"{who} is {'at home' if found.is_home else 'outside'}. "
            f"From {period(found.start, found.end)} it opened "
            f"{counted(found.flows_opened, 'flow')} and was called in {found.flows_received:,}."
            + _upload(found.largest_upload)
        ),
        "\n".join(_incidents(found)),
        as_text(
            _table(heading, services)
            for heading, services in (("It called", found.called), ("It served", found.served))
            if services
        ),
        "\n".join(["How each detector scored it", *map(_opinion, found.opinions)]),
        _paragraph(_LEGEND),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _upload(upload: Service | None) -> str:
    if upload is None:
        return ""
    peer = _named(upload.busiest_peer, upload.busiest_peer_name)
    return f" It sent most to {peer}: {volume(upload.sent)} on {upload.name}."


def _incidents(found: Explanation) -> list[str]:
    count = len(found.detection)
    lines = [f"It is part of {counted(count, 'incident')}" if count else "It is in no incident."]
    for it in found.detection:
        role = "accused" if found.host in it.sources else "on the other side"
        lines.append(_paragraph(f"{it.id}, {it.severity}, {role}: {it.summary}", 2))
    return lines


def _table(heading: str, services: list[Service]) -> ReportTable:
    rows = [
        [
            it.name,
            _named(it.busiest_peer, it.busiest_peer_name),
            *(f"{count:,}" for count in (it.peers, it.flows, it.failed)),
            *map(volume, (it.sent, it.received)),
        ]
        for it in services
    ]
    header = ("service", "busiest peer", "peers", "flows", "failed", "sent", "received")
    return ReportTable(heading, header, rows, words=2)


def _opinion(opinion: Opinion) -> str:
    outcome = _OUTCOMES[opinion.outcome].format(opinion.reason)
    lines = [_paragraph(f"{title(opinion.detector)}: {outcome}", 2)]
    lines += [_paragraph(_measure(item), 6) for item in opinion.evidence]
    return "\n".join([*lines, *map(_subject, opinion.subjects)])


def _subject(it: Subject) -> str:
    heading = f"{it.about}: {it.log_odds:+.1f}, {it.verdict}"
    terms = [f"{it.bias:+.1f} before any signal", *map(describe_evidence, it.evidence)]
    return "\n".join([_paragraph(heading, 6), *(_paragraph(term, 10) for term in terms)])


def _measure(item: Evidence) -> str:
    measured = f"{item.name}: {quantity(item.value, item.unit)}"
    if item.usual is None:
        return measured
    return f"{measured} (threshold: {quantity(item.usual, item.unit).removeprefix('under ')})"


def _named(address: str, name: str | None) -> str:
    return f"{address} ({name})" if name else address


def _paragraph(text: str, indent: int = 0) -> str:
    first, rest = " " * indent, " " * (indent + 4) * bool(indent)
    return fill(printable(text), 100, initial_indent=first, subsequent_indent=rest)
