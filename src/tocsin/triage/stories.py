"""Deduplicate findings: one for each story, without the side effects that other detectors saw."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from tocsin.kinds import kind_of
from tocsin.records.finding import Finding, Hosts, Severity
from tocsin.records.incident import Incident
from tocsin.records.story import Story

_MAX_REPLIES = 3  # Packets, for each that was sent.
_REFLECTION = "T1498.002"
_SAME_TIME = timedelta(minutes=2)


def story_id(kind: str, subject: str, start: datetime) -> str:
    return hashlib.sha256(f"{kind}|{subject}|{start.date()}".encode()).hexdigest()[:12]


def score_of(severity: Severity, strength: float) -> float:
    return round(severity + min(max(strength, 0.0), 0.999), 3)


def as_story(
    finding: Finding, names: Mapping[str, str], users: Mapping[str, list[str]] | None = None
) -> Story:
    incident = as_incident(finding, names)
    if users:
        hosts = incident.sources + incident.targets
        incident = replace(incident, users={it: users[it] for it in hosts if it in users})
    return Story(incident, finding.sources.whole, finding.targets.whole, finding.contacts)


def as_incident(finding: Finding, names: Mapping[str, str]) -> Incident:
    hosts = finding.sources.addresses + finding.targets.addresses
    return Incident(
        id=story_id(finding.kind, finding.subject, finding.start),
        kind=finding.kind,
        severity=str(finding.severity),
        start=finding.start,
        end=finding.end,
        sources=list(finding.sources.addresses),
        source_count=finding.sources.count,
        targets=list(finding.targets.addresses),
        target_count=finding.targets.count,
        flows=finding.flows,
        summary=finding.summary,
        evidence=list(finding.evidence),
        techniques=list(finding.techniques),
        subject=finding.subject,
        score=score_of(finding.severity, finding.strength),
        selector=finding.selector,
        chart=finding.chart,
        packets=finding.packets,
        probe_flags=finding.probe_flags,
        log_odds=finding.log_odds,
        signals=dict(finding.signals),
        names={host: names[host] for host in hosts if host in names},
    )


def without_side_alerts(findings: Iterable[Finding]) -> list[Finding]:
    """Drop findings that another explains: the same activity again, or its victims' replies."""
    findings = _worst_of_each_story(findings)
    of_kind = {
        kind: _by_source(finding for finding in findings if finding.kind == kind)
        for kind in {finding.kind for finding in findings}
    }

    def with_source(side: Hosts, kinds: Iterable[str]) -> list[Finding]:
        hosts = side.addresses[:1]
        return [it for kind in kinds for host in hosts for it in of_kind[kind].get(host, ())]

    def is_explained(side: Finding) -> bool:
        on_source = with_source(side.sources, of_kind.keys() - {side.kind})
        on_target = with_source(
            side.targets, (it for it in of_kind if kind_of(it).provokes_replies)
        )
        return any(_is_same_activity(side, main) for main in on_source) or any(
            _is_reply(side, main) for main in on_target
        )

    return [finding for finding in findings if not is_explained(finding)]


def _worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda it: (-it.severity, -it.strength, it.subject, it.summary))


def _worst_of_each_story(findings: Iterable[Finding]) -> list[Finding]:
    """Findings on one subject are one story if they overlap, or would share an id."""
    kept: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in _worst_first(findings):
        earlier = kept[finding.kind, finding.subject]
        if not any(
            _near(finding, it, _SAME_TIME) or finding.start.date() == it.start.date()
            for it in earlier
        ):
            earlier.append(finding)
    return [finding for earlier in kept.values() for finding in earlier]


def _by_source(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    by_source = defaultdict(list)
    for finding in findings:
        for host in finding.sources.addresses:
            by_source[host].append(finding)
    return by_source


def _near(one: Finding, other: Finding, slack: timedelta) -> bool:
    return one.start - other.end <= slack and other.start - one.end <= slack


def _is_same_activity(side: Finding, main: Finding) -> bool:
    """Whether `side` is another detector's view of the activity that `main` reports."""
    if not _near(main, side, _SAME_TIME):
        return False
    hit = set(main.targets.addresses)
    if kind_of(side.kind).is_learned:
        same_targets = not main.targets.complete or bool(hit & set(side.targets.addresses))
        is_specific = not kind_of(main.kind).is_unspecific
        return is_specific and main.severity >= side.severity and same_targets
    if kind_of(main.kind).is_volumetric and _share_no_protocol(side, main):
        return False  # A flood of pings must not hide a shell on the same target.
    ports = set(main.selector.ports)
    targets = side.targets.addresses[: None if kind_of(side.kind).has_unrelated_targets else 1]
    are_same_requests = kind_of(side.kind).absorbed_when_low and side.severity == Severity.LOW
    return (
        side.kind in kind_of(main.kind).absorbs
        and (main.severity >= Severity.MEDIUM or are_same_requests)
        and (not ports or ports.issuperset(side.selector.ports or [None]))
        and hit.issuperset(targets)
        and side.flows <= 2 * main.flows
    )


def _share_no_protocol(one: Finding, other: Finding) -> bool:
    ours, theirs = set(one.selector.protocols), set(other.selector.protocols)
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def _is_reply(side: Finding, main: Finding) -> bool:
    """Whether `side` is the replies that the scan or flood in `main` provoked."""
    if not _near(main, side, _SAME_TIME):
        return False
    from_victim = not set(main.targets.addresses).isdisjoint(side.sources.addresses)
    if kind_of(side.kind).is_learned:
        return from_victim and main.severity >= side.severity
    if side.kind in kind_of(main.kind).mirrors:
        return from_victim and 2 * side.flows < main.flows
    could_answer = _is_icmp(side) or set(side.selector.protocols) <= set(main.selector.protocols)
    is_in_proportion = (side.packets or 0) <= _MAX_REPLIES * (main.packets or main.flows)
    return _is_backscatter(side) and not _is_backscatter(main) and could_answer and is_in_proportion


def _is_icmp(finding: Finding) -> bool:
    return finding.selector.protocols in (("icmp",), ("icmp6",))


def _is_backscatter(finding: Finding) -> bool:
    """A flood of what hosts send when provoked: unsolicited replies, or ICMP."""
    is_provoked = _is_icmp(finding) or _REFLECTION in finding.techniques
    return kind_of(finding.kind).is_volumetric and is_provoked
