"""The queue as a pure function of the stories and the exceptions.

A host's stories raise one another, an attacker's many stories fold into one incident, and
exceptions hide stories. None of that changes a story, so each step can be undone exactly.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from tocsin.kinds import kind_of
from tocsin.records.finding import Evidence, Hosts, Severity
from tocsin.records.incident import Incident
from tocsin.records.selector import Selector
from tocsin.records.story import Story
from tocsin.records.wording import listed
from tocsin.triage.extent import Exemption
from tocsin.triage.hops import hops_to, is_hop_kind
from tocsin.triage.stories import score_of, story_id

SAME_ATTACK = timedelta(days=1)
MAX_UNFOLDED, MAX_UNFOLDED_LOW = 5, 3
_CORROBORATION, _FOLDED = "also accused of", " others"


@dataclass(frozen=True)
class RankedIncident:
    incident: Incident
    stories: list[str]  # The ids of those that it stands for.
    allowed_by: int | None = None  # The key of the exception that hides it.


class Witness(NamedTuple):
    """The fields of a story that can raise the severity of its host's other stories."""

    host: str
    kind: str
    level: int
    start: datetime
    end: datetime
    is_hidden: bool


def rank_incidents(
    stories: Iterable[Story],
    exceptions: Mapping[int, Exemption],
    judged: Collection[str] = (),
    others: Iterable[Witness] = (),
) -> list[RankedIncident]:
    """The incidents, worst first. A story whose id is among the `judged` is never folded.

    To rank only a part of the stories, give whole `fold_pool`s, and the rest as `others`.
    """
    kept: list[Story] = []
    hidden: dict[int, list[Story]] = defaultdict(list)
    witnesses = list(others)
    for story in _without_stale_folds(list(stories)):
        number = next((n for n, exception in exceptions.items() if exception.covers(story)), None)
        (kept if number is None else hidden[number]).append(story)
        if host := lone_source(own := story.incident):
            is_hidden = number is not None
            witnesses.append(Witness(host, own.kind, own.level, own.start, own.end, is_hidden))
    shown = [it for it in witnesses if not it.is_hidden]
    queue = {it.incident.id: it for it in _fold(_corroborate(kept, shown), judged)}
    for number, some in hidden.items():
        for group in _group_alike(_corroborate(some, witnesses)):
            # A folded incident that was allowed stays the one incident that the analyst saw.
            is_whole = len(group) > 1 and _folded_id(group) == exceptions[number].incident
            is_whole = is_whole and exceptions[number].incident not in queue
            for it in [_merge_group(group)] if is_whole else map(_alone, group):
                queue.setdefault(it.incident.id, replace(it, allowed_by=number))
    return sorted(queue.values(), key=lambda it: rank(it.incident))


def rank(incident: Incident) -> tuple[object, ...]:
    return -incident.score, incident.start, incident.id


def lone_source(incident: Incident) -> str | None:
    """The host whose other stories bear on this one."""
    return incident.sources[0] if incident.source_count == 1 else None


def fold_pool(incident: Incident) -> str:
    """A story is folded only with those of its kind, day and pool: its host's, or else ""."""
    kind = kind_of(incident.kind)
    # Corroboration may move a learned story from the faint ones of all hosts to its host's.
    is_shared = kind.folds_across_hosts or (kind.folds_when_low and kind.is_learned)
    return "" if is_shared or _is_faint(incident) else lone_source(incident) or ""


def _corroborate(stories: Iterable[Story], witnesses: Iterable[Witness]) -> Iterator[Story]:
    """Raise the stories of a host that other kinds of story also accuse."""
    # One witness of each kind and severity is enough, however many a host has.
    by_host: dict[str, dict[tuple[str, int], list[Witness]]] = defaultdict(dict)
    for it in sorted(witnesses, key=attrgetter("start")):
        alike = by_host[it.host].setdefault((it.kind, it.level), [])
        if not alike or it.end > alike[-1].end:  # So that the ends are in order too.
            alike.append(it)
    for story in stories:
        groups = by_host.get(lone_source(story.incident) or "", {}).values()
        since, until = story.incident.start - SAME_ATTACK, story.incident.end + SAME_ATTACK
        later = ((some, bisect_left(some, since, key=attrgetter("end"))) for some in groups)
        near = [some[n] for some, n in later if n < len(some) and some[n].start <= until]
        yield replace(story, incident=_raise_severity(story.incident, near))


def _raise_severity(incident: Incident, near: list[Witness]) -> Incident:
    kinds = sorted({other.kind for other in near} - {incident.kind})
    # Version 1 of the state directory stored its incidents with this step already taken.
    if not kinds or any(item.name == _CORROBORATION for item in incident.evidence):
        return incident
    firm = [other for other in near if other.level >= Severity.MEDIUM]
    stages = {kind_of(other.kind).tactic for other in firm} - {None}
    severity = incident.level
    if severity >= Severity.MEDIUM and len(stages) >= 2:
        severity = Severity.CRITICAL if len(stages) >= 3 else max(severity, Severity.HIGH)
    elif kind_of(incident.kind).is_learned and any(other.kind != incident.kind for other in firm):
        severity = max(severity, Severity.MEDIUM)
    strength = 1 - (1 - incident.score % 1) / (1 + len(kinds))
    also = Evidence(_CORROBORATION, listed(kinds, limit=9).replace("_", " "))
    return replace(
        incident,
        severity=str(severity),
        score=score_of(severity, strength),
        evidence=[*incident.evidence, also],
    )


def _fold(stories: Iterable[Story], judged: Collection[str]) -> Iterator[RankedIncident]:
    """Of one attacker's many like stories, keep the worst separate and merge the rest."""
    for group in _group_alike(stories):
        apart = MAX_UNFOLDED_LOW if _is_faint(group[0].incident) else MAX_UNFOLDED
        single = [it for it in group if not _is_folded(it)]
        rest = [it for it in single[apart:] if it.incident.id not in judged]
        rest = [*filter(_is_folded, group), *rest]
        folded = {it.incident.id for it in rest} if len(rest) > 1 else set()
        yield from (_alone(it) for it in group if it.incident.id not in folded)
        if folded:
            yield _merge_group(rest)


def _is_folded(story: Story) -> bool:
    """Version 1 of the state directory stored folded incidents without their parts."""
    return story.incident.subject.endswith(_FOLDED)


def _without_stale_folds(stories: list[Story]) -> list[Story]:
    """Drop a stored folded incident once all of its parts have been found again."""

    def is_stale(fold: Story) -> bool:
        old = fold.incident
        parts = [
            it
            for it in stories
            if it.incident.kind == old.kind and old.start <= it.incident.start <= old.end
            if not _is_folded(it)
        ]
        return (
            sum(it.incident.flows for it in parts) >= old.flows
            and {host for it in parts for host in it.incident.sources} >= set(old.sources)
            and {host for it in parts for host in it.incident.targets} >= set(old.targets)
        )

    return [it for it in stories if not (_is_folded(it) and is_stale(it))]


def _group_alike(stories: Iterable[Story]) -> Iterable[list[Story]]:
    """Group by kind, attacker and day, each group worst first."""
    groups: dict[tuple[str, str, date], list[Story]] = defaultdict(list)
    for story in stories:
        incident = story.incident
        groups[incident.kind, _attacker(incident), incident.start.date()].append(story)
    for group in groups.values():
        group.sort(key=lambda it: (-it.incident.score, it.incident.subject, it.incident.summary))
    return groups.values()


def _attacker(incident: Incident) -> str:
    """Whose list a story joins. A botnet's floods and look-ups share one, as do faint ones."""
    host, kind = lone_source(incident), kind_of(incident.kind)
    if _is_faint(incident) or kind.folds_across_hosts or (kind.is_volumetric and not host):
        return "many hosts"
    return host or incident.subject.removesuffix(_FOLDED)


def _is_faint(incident: Incident) -> bool:
    return kind_of(incident.kind).folds_when_low and incident.level == Severity.LOW


def _alone(story: Story) -> RankedIncident:
    return RankedIncident(story.incident, [story.incident.id])


def _folded_id(stories: Sequence[Story]) -> str:
    worst = stories[0].incident
    return story_id(worst.kind, _attacker(worst) + _FOLDED, worst.start)


def _merge_group(stories: Sequence[Story]) -> RankedIncident:
    parts = [story.incident for story in stories]
    worst, busiest = parts[0], sorted(stories, key=lambda it: -it.incident.flows)
    sources = Hosts.joined([story.sources for story in stories])
    targets = Hosts.joined([story.targets for story in busiest])
    names = {host: name for part in parts for host, name in part.names.items()}
    users = {host: some for part in parts for host, some in part.users.items()}
    has_hops = is_hop_kind(worst.kind) and sources.count == 1
    whole = replace(
        worst,
        id=_folded_id(stories),
        subject=_attacker(worst) + _FOLDED,
        start=min(part.start for part in parts),
        end=max(part.end for part in parts),
        sources=list(sources.addresses),
        source_count=sources.count,
        targets=list(targets.addresses),
        target_count=targets.count,
        flows=sum(part.flows for part in parts),
        summary=f"In the worst of {len(parts):,} more cases of this kind, {worst.summary}",
        selector=Selector(sources.complete, targets.complete),
        names={it: names[it] for it in sources.addresses + targets.addresses if it in names},
        users={it: users[it] for it in sources.addresses + targets.addresses if it in users},
        hops=hops_to(set(targets.addresses), parts) if has_hops else [],
    )
    return RankedIncident(whole, [part.id for part in parts])
