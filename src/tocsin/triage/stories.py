"""One incident for each story: side alerts are absorbed, and a host's stories add up."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, timedelta

from tocsin.kinds import kind_of
from tocsin.records.finding import Evidence, Finding, Hosts, Severity
from tocsin.records.incident import Incident
from tocsin.records.selector import Selector
from tocsin.records.wording import listed

_MOST_REPLIES = 3  # Packets, for each that was sent.
_REFLECTION = "T1498.002"
_MOST_TOLD_APART, _MOST_FAINT_APART = 5, 3
_SAME_TIME, _SAME_ATTACK = timedelta(minutes=2), timedelta(days=1)


def as_incident(finding: Finding, names: Mapping[str, str]) -> Incident:
    identity = f"{finding.kind}|{finding.subject}|{finding.start.date()}"
    hosts = finding.sources.addresses + finding.targets.addresses
    return Incident(
        id=hashlib.sha256(identity.encode()).hexdigest()[:12],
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
        score=round(finding.severity + min(max(finding.strength, 0.0), 0.999), 3),
        selector=finding.selector,
        chart=finding.chart,
        packets=finding.packets,
        probe_flags=finding.probe_flags,
        log_odds=finding.log_odds,
        signals=dict(finding.signals),
        names={host: names[host] for host in hosts if host in names},
    )


def without_side_alerts(findings: Iterable[Finding]) -> list[Finding]:
    """Drop what another finding explains: its echoes in other detectors, and its victims."""
    findings = _worst_of_each_story(findings)
    of_kind = {
        kind: _by_source(finding for finding in findings if finding.kind == kind)
        for kind in {finding.kind for finding in findings}
    }

    def accusing(side: Hosts, kinds: Iterable[str]) -> list[Finding]:
        hosts = side.addresses[:1]
        return [it for kind in kinds for host in hosts for it in of_kind[kind].get(host, ())]

    def is_explained(side: Finding) -> bool:
        on_source = accusing(side.sources, of_kind.keys() - {side.kind})
        on_target = accusing(side.targets, (it for it in of_kind if kind_of(it).provokes_replies))
        return any(_is_echo(side, main) for main in on_source) or any(
            _is_reply(side, main) for main in on_target
        )

    return [finding for finding in findings if not is_explained(finding)]


def with_repeats_folded(findings: Iterable[Finding]) -> list[Finding]:
    """Where one attacker does the same to many targets, tell the worst apart, the rest as one."""
    alike: dict[tuple[str, str, date], list[Finding]] = defaultdict(list)
    for finding in _worst_first(findings):
        alike[finding.kind, _attacker(finding), finding.start.date()].append(finding)
    folded = []
    for group in alike.values():
        apart = _MOST_FAINT_APART if _is_faint(group[0]) else _MOST_TOLD_APART
        folded += [*group[:apart], _as_one(group[apart:])] if len(group) > apart + 1 else group
    return folded


def corroborated(findings: Iterable[Finding]) -> list[Finding]:
    """Raise the findings on a host that other kinds of finding also accuse."""
    findings = list(findings)
    by_source = _by_source(finding for finding in findings if finding.sources.count == 1)
    return [
        _raised(finding, by_source[finding.sources.addresses[0]])
        if finding.sources.count == 1
        else finding
        for finding in findings
    ]


def _worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda it: (-it.severity, -it.strength, it.subject, it.summary))


def _worst_of_each_story(findings: Iterable[Finding]) -> list[Finding]:
    """Findings on one subject are one story if they overlap, or would share an id."""
    kept: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in _worst_first(findings):
        told = kept[finding.kind, finding.subject]
        if not any(
            _near(finding, it, _SAME_TIME) or finding.start.date() == it.start.date() for it in told
        ):
            told.append(finding)
    return [finding for told in kept.values() for finding in told]


def _attacker(finding: Finding) -> str:
    """Whose list a finding joins. A botnet's floods and look-ups share one, as do faint ones."""
    is_lone = finding.sources.count == 1
    kind = kind_of(finding.kind)
    if _is_faint(finding) or kind.folds_across_hosts or (kind.is_volumetric and not is_lone):
        return "many hosts"
    return str(finding.sources) if is_lone else finding.subject


def _is_faint(finding: Finding) -> bool:
    return kind_of(finding.kind).folds_when_low and finding.severity == Severity.LOW


def _as_one(findings: list[Finding]) -> Finding:
    worst = findings[0]
    sources = _joined([finding.sources for finding in findings])
    targets = _joined([it.targets for it in sorted(findings, key=lambda it: -it.flows)])
    return replace(
        worst,
        subject=f"{_attacker(worst)} others",
        start=min(finding.start for finding in findings),
        end=max(finding.end for finding in findings),
        sources=sources,
        targets=targets,
        flows=sum(finding.flows for finding in findings),
        summary=f"In the worst of {len(findings):,} more cases of this kind, {worst.summary}",
        selector=Selector(sources.complete, targets.complete),
    )


def _joined(sides: list[Hosts]) -> Hosts:
    """Where lists were cut, the count is the least that it can be."""
    joined = Hosts.of(*dict.fromkeys(host for side in sides for host in side.addresses))
    return replace(joined, count=max(joined.count, *(side.count for side in sides)))


def _by_source(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    by_source = defaultdict(list)
    for finding in findings:
        for host in finding.sources.addresses:
            by_source[host].append(finding)
    return by_source


def _near(one: Finding, other: Finding, slack: timedelta) -> bool:
    return one.start - other.end <= slack and other.start - one.end <= slack


def _is_echo(side: Finding, main: Finding) -> bool:
    """Whether `side` is how another detector sees the same deed of the same host."""
    if not _near(main, side, _SAME_TIME):
        return False
    hit = set(main.targets.addresses)
    if kind_of(side.kind).is_learned:
        same_targets = not main.targets.complete or bool(hit & set(side.targets.addresses))
        is_specific = not kind_of(main.kind).is_unspecific
        return is_specific and main.severity >= side.severity and same_targets
    ports = set(main.selector.ports)
    are_same_requests = kind_of(side.kind).absorbed_when_low and side.severity == Severity.LOW
    return (
        side.kind in kind_of(main.kind).absorbs
        and (main.severity >= Severity.MEDIUM or are_same_requests)
        and (not ports or ports.issuperset(side.selector.ports or [None]))
        and hit.issuperset(side.targets.addresses[:1])
        and side.flows <= 2 * main.flows
    )


def _is_reply(side: Finding, main: Finding) -> bool:
    """Whether `side`, which is aimed at the source of a scan or flood, is what that stirred up."""
    if not _near(main, side, _SAME_TIME):
        return False
    from_victim = not set(main.targets.addresses).isdisjoint(side.sources.addresses)
    if kind_of(side.kind).is_learned:
        return from_victim and main.severity >= side.severity
    if side.kind in kind_of(main.kind).mirrors:
        return from_victim and 2 * side.flows < main.flows
    could_answer = _is_icmp(side) or set(side.selector.protocols) <= set(main.selector.protocols)
    is_in_proportion = (side.packets or 0) <= _MOST_REPLIES * (main.packets or main.flows)
    return _is_backscatter(side) and not _is_backscatter(main) and could_answer and is_in_proportion


def _is_icmp(finding: Finding) -> bool:
    return finding.selector.protocols in (("icmp",), ("icmp6",))


def _is_backscatter(finding: Finding) -> bool:
    """A flood of what hosts send when provoked: unasked replies, or ICMP."""
    is_provoked = _is_icmp(finding) or _REFLECTION in finding.techniques
    return kind_of(finding.kind).is_volumetric and is_provoked


def _raised(finding: Finding, on_host: list[Finding]) -> Finding:
    near = [other for other in on_host if _near(finding, other, _SAME_ATTACK)]
    firm = [other for other in near if other.severity >= Severity.MEDIUM]
    kinds = sorted({other.kind for other in near} - {finding.kind})
    if not kinds:
        return finding
    stages = {kind_of(other.kind).tactic for other in firm} - {None}
    severity = finding.severity
    if severity >= Severity.MEDIUM and len(stages) >= 2:
        severity = Severity.CRITICAL if len(stages) >= 3 else max(severity, Severity.HIGH)
    elif kind_of(finding.kind).is_learned and any(other.kind != finding.kind for other in firm):
        severity = max(severity, Severity.MEDIUM)
    return replace(
        finding,
        severity=severity,
        strength=1 - (1 - finding.strength) / (1 + len(kinds)),
        evidence=(
            *finding.evidence,
            Evidence("also accused of", listed(kinds, most=9).replace("_", " ")),
        ),
    )
