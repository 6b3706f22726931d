"""Incidents for a person at a terminal."""

import os
import shutil
from collections.abc import Callable, Iterable
from textwrap import TextWrapper
from typing import TextIO

from tocsin.outputs.guidance import noun
from tocsin.outputs.phrases import (
    blind_spots,
    describe_evidence,
    intrusions_of,
    known_hosts,
    period,
    route,
    verdict,
)
from tocsin.outputs.text import printable
from tocsin.records.detection import Detection
from tocsin.records.incident import Incident
from tocsin.records.intrusion import Intrusion
from tocsin.records.wording import counted, duration_text

# Rich lays out text thirty times more slowly, which shows with thousands of incidents.
_BOLD, _DIM = "1", "2"
_COLOURS = {"low": _DIM, "medium": "1;33", "high": "1;31", "critical": "1;37;41"}
_FILE_WIDTH, _INDENT = 100, "    "
_MAX_STEPS = 20

Paint = Callable[[str, str], str]


def write(incidents: Iterable[Incident], file: TextIO) -> None:
    incidents = incidents if isinstance(incidents, Detection) else list(incidents)
    width = shutil.get_terminal_size().columns if file.isatty() else _FILE_WIDTH
    paragraph = TextWrapper(width, _INDENT, _INDENT, break_on_hyphens=False).fill
    listing = TextWrapper(width, _INDENT + "  ", _INDENT + " " * 7, break_on_hyphens=False).fill
    paint = _painter(file)
    file.write(paint(verdict(incidents), _BOLD) + "\n")
    ranks = {incident.id: rank for rank, incident in enumerate(incidents, 1)}
    for intrusion in intrusions_of(incidents):
        lines = [_intrusion_heading(intrusion, paint), paragraph(printable(intrusion.summary))]
        lines += [listing(printable(line)) for line in _timeline(intrusion, ranks)]
        file.write("\n" + "\n".join(lines) + "\n")
    for rank, incident in enumerate(incidents, 1):
        lines = [_heading(rank, incident, paint), paragraph(printable(incident.summary))]
        reasons = [describe_evidence(item) for item in incident.evidence if item.weight is not None]
        lines += [listing(printable(reason)) for reason in reasons]
        if details := _details(incident):
            lines.append(paint(paragraph(printable(details)), _DIM))
        file.write("\n" + "\n".join(lines) + "\n")


def remarks(detection: Detection) -> list[str]:
    """Context for the incidents: the period, the home network and the blind spots."""
    lines = [f"Observed {duration_text(detection.observed_seconds)}. Home is {detection.home}."]
    lines += blind_spots(detection)
    if detection.allowed:
        lines.append(f"The allow-list hid {counted(detection.allowed, 'incident')}.")
    return lines


def _painter(file: TextIO) -> Paint:
    if not file.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return lambda text, _: text
    return lambda text, code: f"\x1b[{code}m{text}\x1b[0m"


def _heading(rank: int, incident: Incident, paint: Paint) -> str:
    severity = paint(incident.severity.upper(), _COLOURS[incident.severity])
    kind = paint(incident.kind.replace("_", " "), _BOLD)
    when = paint(f"{period(incident.start, incident.end)}  {incident.id}", _DIM)
    return f"{rank:>2}. {severity} {kind}  {when}"


def _intrusion_heading(intrusion: Intrusion, paint: Paint) -> str:
    severity = paint(intrusion.severity.upper(), _COLOURS[intrusion.severity])
    title = paint(f"intrusion on {counted(intrusion.host_count, 'host')}", _BOLD)
    return f"{severity} {title}  {paint(intrusion.id, _DIM)}"


def _timeline(intrusion: Intrusion, ranks: dict[str, int]) -> list[str]:
    """Each step names its incident by its number in the list, or else by its id."""
    steps = intrusion.timeline[:_MAX_STEPS]
    form = "%H:%M:%S" if steps[0].time.date() == steps[-1].time.date() else "%Y-%m-%d %H:%M:%S"
    lines = [
        f"{it.time:{form}}  {noun(it.kind)}: {route(it)} "
        f"(incident {ranks.get(it.incident, it.incident)})"
        for it in steps
    ]
    later = intrusion.incident_count - len(steps)
    return lines + [f"and {counted(later, 'later incident')}"] * (later > 0)


def _details(incident: Incident) -> str:
    facts = (describe_evidence(item) for item in incident.evidence if item.weight is None)
    details = [*known_hosts(incident), *facts]
    if incident.techniques:
        details.append(f"ATT&CK {', '.join(incident.techniques)}")
    return "; ".join(details)
