"""Wording that all the outputs share."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from tocsin.outputs.guidance import noun
from tocsin.records.detection import Detection
from tocsin.records.finding import Evidence, Severity
from tocsin.records.incident import Incident
from tocsin.records.intrusion import Intrusion, IntrusionStep
from tocsin.records.wording import counted, listed


def verdict(incidents: Sequence[Incident]) -> str:
    """The count of incidents by severity, as a sentence."""
    counts = Counter(incident.level for incident in incidents)
    levels = ", ".join(
        f"{counts[level]:,} {level!s}" for level in reversed(Severity) if counts[level]
    )
    found = f"{counted(len(incidents), 'incident')}: {levels}." if incidents else "No incidents."
    if isinstance(incidents, Detection) and (damage := incidents.tally.damage):
        return f"Incomplete: {damage} The rest gave {found.lower()}"
    return found


def headline(counts: Mapping[str, int]) -> str:
    """A report's headline, from the number of incidents of each severity."""
    levels = [level for level in Severity if counts.get(str(level))]
    if not levels:
        return "No incidents found"
    pressing = sum(counts[str(level)] for level in levels if level >= Severity.MEDIUM)
    need = f"{counted(pressing, 'incident')} need{'s' * (pressing == 1)} a look"
    return {
        Severity.CRITICAL: f"Several stages of an attack on one host: {need} now",
        Severity.HIGH: f"A compromise or outage is likely: {need} now",
        Severity.MEDIUM: f"{need} today",
        Severity.LOW: f"Nothing urgent: {counted(counts.get('low', 0), 'incident')} worth knowing",
    }[levels[-1]]


def blind_spots(detection: Detection) -> list[str]:
    """A sentence for each reason why some detectors could not run."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in detection.unjudged.items():
        by_reason.setdefault(reason, []).append(noun(name))
    return [
        f"Could not judge {listed(names, limit=12)}: {why}." for why, names in by_reason.items()
    ]


def describe_evidence(evidence: Evidence) -> str:
    """`ports tried: 1,021 (usual: 1 to 3)`, or for a signal `+2.1 no look-up led to it`."""
    if evidence.weight is not None:
        return f"{evidence.weight:+.1f} {evidence.value}"
    usual = "" if evidence.usual is None else f" (usual: {quantity(evidence.usual, evidence.unit)})"
    return f"{evidence.name}: {quantity(evidence.value, evidence.unit)}{usual}"


def known_hosts(incident: Incident) -> list[str]:
    """The hosts of its summary that have a name or users: `10.0.0.5 is desk-5, used by alice`."""
    mentioned = {word.strip(".,;()") for word in incident.summary.split()}
    known = []
    for host in filter(mentioned.__contains__, dict.fromkeys([*incident.names, *incident.users])):
        users = [f"used by {listed(incident.users[host])}"] if host in incident.users else []
        name = [incident.names[host]] if host in incident.names else []
        known.append(f"{host} is {', '.join(name + users)}")
    return known


def route(step: IntrusionStep) -> str:
    """`10.0.0.5 to 10.0.0.6 as alice`."""
    target = f" to {step.target}" if step.target else ""
    return f"{step.source}{target}" + (f" as {listed(step.accounts)}" if step.accounts else "")


def intrusions_of(incidents: Iterable[Incident]) -> list[Intrusion]:
    """The distinct intrusions among the incidents, in the order of their first incident."""
    return list({it.intrusion.id: it.intrusion for it in incidents if it.intrusion}.values())


def quantity(value: float | str, unit: str = "") -> str:
    if not isinstance(value, str):
        value = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    suffix = unit if unit in ("", "%") else f" {unit}"
    # The unit follows the last figure, as in "160% by chance".
    return re.sub(r"\d(?=\D*$)", lambda figure: figure[0] + suffix, value, count=1)


def period(start: datetime, end: datetime) -> str:
    until = f"{end:%H:%M:%S}" if start.date() == end.date() else f"{end:%Y-%m-%d %H:%M:%S}"
    return f"{start:%Y-%m-%d %H:%M:%S} to {until} UTC"
