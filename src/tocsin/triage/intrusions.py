"""Intrusions, as a pure function of the incidents.

A hop is an incident in which one host gets at another. It joins what its source is accused of
around that time to what its targets are accused of afterwards.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from tocsin.kinds import kind_of
from tocsin.records.finding import Severity
from tocsin.records.incident import Incident
from tocsin.records.intrusion import Hop, Intrusion, IntrusionStep, Party
from tocsin.records.wording import counted, listed
from tocsin.triage.hops import HOP_VERBS, LATERAL, is_hop_kind
from tocsin.triage.ranking import SAME_ATTACK, lone_source
from tocsin.triage.stories import story_id

MAX_LISTED = 100
MAX_AIMED_TARGETS = 5  # An attempt on more is a hop only to those that are accused afterwards.
MAX_HOPS_IN_SUMMARY = 3
_EXFILTRATION = "exfiltration"


def can_take_part(incident: Incident) -> bool:
    """An upload that is `low` by itself still tells what left."""
    is_upload = kind_of(incident.kind).tactic == _EXFILTRATION
    return lone_source(incident) is not None and (_is_firm(incident) or is_upload)


def with_intrusions(incidents: Sequence[Incident]) -> list[Incident]:
    """The incidents in their order, each with the intrusion that it is part of."""
    found = intrusions(incidents)
    return [
        it if it.intrusion is found.get(it.id) else replace(it, intrusion=found.get(it.id))
        for it in incidents
    ]


def intrusions(incidents: Iterable[Incident]) -> dict[str, Intrusion]:
    """By the id of each incident that is part of one."""
    found: dict[str, Intrusion] = {}
    for members in _linked_groups(filter(can_take_part, incidents)):
        hops = _hops(members)
        # One attempt that nothing follows or precedes is told well enough by its incident.
        if hops and (sum(map(_is_firm, members)) > 1 or any(map(_is_lateral, members))):
            found |= dict.fromkeys((it.id for it in members), _intrusion(members, hops))
    return found


class _Part(NamedTuple):
    """An incident or, where it groups several hops, one of them."""

    incident: Incident
    details: Incident | Hop  # Has the part's own times and accounts.
    reached: list[str]


def _parts(incidents: Iterable[Incident]) -> list[_Part]:
    """In time order."""
    parts = []
    for it in incidents:
        source, targets = it.sources[0], it.targets if is_hop_kind(it.kind) else []
        hops = [_Part(it, hop, [hop.target]) for hop in it.hops if hop.target != source]
        parts += hops or [_Part(it, it, [host for host in targets if host != source])]
    return sorted(parts, key=lambda it: (it.details.start, *_order(it.incident)[1:]))


@dataclass(eq=False)
class _Activity:
    """One host's incidents, with no pause longer than SAME_ATTACK."""

    end: datetime
    incidents: dict[str, Incident] = field(default_factory=dict)
    is_linked: bool = False  # It made a hop, or followed one.
    neighbours: list["_Activity"] = field(default_factory=list)


def _linked_groups(incidents: Iterable[Incident]) -> Iterator[list[Incident]]:
    activities: list[_Activity] = []
    current: dict[str, _Activity] = {}
    arrivals: dict[str, list[tuple[datetime, _Activity]]] = defaultdict(list)
    for incident, details, reached in _parts(incidents):
        host, earliest = incident.sources[0], details.start - SAME_ATTACK
        origins = [origin for end, origin in arrivals.pop(host, ()) if end >= earliest]
        own = current.get(host)
        # What a host did before it was reached is none of the intruder's doing.
        if own is None or own.end < earliest or (origins and not own.is_linked):
            activities.append(own := _Activity(details.end))
            current[host] = own
        own.incidents[incident.id] = incident
        own.end = max(own.end, incident.end)
        own.neighbours += origins
        for origin in origins:
            origin.neighbours.append(own)
        for target in reached:
            arrivals[target].append((details.end, own))
        own.is_linked = own.is_linked or bool(origins or reached)
    seen: set[_Activity] = set()
    for activity in activities:
        if activity.is_linked and activity not in seen:
            seen.add(activity)
            component = [activity]
            for member in component:
                new = set(member.neighbours) - seen
                seen |= new
                component += new
            yield sorted(
                (it for member in component for it in member.incidents.values()), key=_order
            )


def _order(incident: Incident) -> tuple[datetime, bool, str]:
    return incident.start, not is_hop_kind(incident.kind), incident.id


def _is_firm(incident: Incident) -> bool:
    return incident.level >= Severity.MEDIUM


def _is_lateral(incident: Incident) -> bool:
    return kind_of(incident.kind).tactic == LATERAL


def _hops(members: Sequence[Incident]) -> list[tuple[_Part, str]]:
    """The first of each kind between two hosts, with its target."""
    accused = {it.sources[0] for it in members}
    hops: dict[tuple[str, str, str], tuple[_Part, str]] = {}
    for part in _parts(members):
        it = part.incident
        is_aimed = it.target_count <= MAX_AIMED_TARGETS or _is_lateral(it)
        for target in part.reached:
            if is_aimed or target in accused:
                hops.setdefault((it.sources[0], target, it.kind), (part, target))
    return list(hops.values())


def _step(incident: Incident, target: str = "", of: Incident | Hop | None = None) -> IntrusionStep:
    domains = incident.selector.domains
    if not target and len(domains) == 1:
        target = domains[0]
    elif not target:
        count = incident.target_count
        target = incident.targets[0] if count == 1 else counted(count, "host") if count else ""
    it = incident
    parts: Sequence[Incident | Hop] = [of] if of else it.hops or [it]
    start = (of or it).start
    accounts = [*dict.fromkeys(name for part in parts for name in part.accounts)]
    return IntrusionStep(start, it.id, it.kind, it.severity, it.sources[0], target, accounts)


def _intrusion(members: Sequence[Incident], all_hops: list[tuple[_Part, str]]) -> Intrusion:
    names = {host: name for it in members for host, name in it.names.items()}
    users = {host: some for it in members for host, some in it.users.items()}
    addresses = [host for it, target in all_hops for host in (it.incident.sources[0], target)]
    addresses += [it.sources[0] for it in members]
    hosts = {it: Party(it, names.get(it), users.get(it, [])) for it in dict.fromkeys(addresses)}
    hops = [_step(it.incident, target, it.details) for it, target in all_hops[:MAX_LISTED]]
    opening = _step(next(it for it in members if it.sources[0] == hops[0].source))
    exfiltration = [_step(it) for it in members if kind_of(it.kind).tactic == _EXFILTRATION]
    return Intrusion(
        id=story_id("intrusion", hops[0].incident, hops[0].time),
        severity=str(max(it.level for it in members)),
        summary=_summary(hosts, opening, hops, len(all_hops), exfiltration),
        first=hops[0].source,
        hosts=list(hosts.values())[:MAX_LISTED],
        host_count=len(hosts),
        hops=hops,
        exfiltration=exfiltration[:MAX_LISTED],
        timeline=list(map(_step, members[:MAX_LISTED])),
        incident_count=len(members),
    )


def _summary(
    hosts: dict[str, Party],
    opening: IntrusionStep,
    hops: Sequence[IntrusionStep],
    hop_count: int,
    exfiltration: list[IntrusionStep],
) -> str:
    first = hops[0].source
    introduced = {first}

    def host(address: str) -> str:
        """With its name and users the first time."""
        is_new = address not in introduced
        introduced.add(address)
        return str(hosts[address]) if is_new else address

    def at(step: IntrusionStep) -> str:
        is_same_day = step.time.date() == opening.time.date()
        return f"at {step.time:%H:%M}" if is_same_day else f"on {step.time:%Y-%m-%d at %H:%M}"

    began = f"on {opening.time:%Y-%m-%d at %H:%M} UTC"
    sentences = [f"{hosts[first]} was first, {began} ({kind_of(opening.kind).noun})."]
    for hop in hops[:MAX_HOPS_IN_SUMMARY]:
        verb = HOP_VERBS[kind_of(hop.kind).tactic or ""]
        account = f" as {listed(hop.accounts)}" if hop.accounts else ""
        sentences.append(f"{host(hop.source)} {verb} {host(hop.target)} {at(hop)}{account}.")
    if hop_count > MAX_HOPS_IN_SUMMARY:
        sentences.append(f"{counted(hop_count - MAX_HOPS_IN_SUMMARY, 'more hop')} followed.")
    if exfiltration:
        ways = dict.fromkeys(f"{step.source} for {step.target}" for step in exfiltration)
        sentences.append(f"Data left {listed(list(ways))}, starting {at(exfiltration[0])}.")
    return " ".join(sentences)
