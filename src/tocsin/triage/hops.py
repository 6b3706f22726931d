"""Hops: incidents in which one host gets at another."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from tocsin.kinds import kind_of
from tocsin.records.incident import Incident
from tocsin.records.intrusion import Hop

LATERAL = "lateral movement"
HOP_VERBS = {
    LATERAL: "moved to",
    "credential access": "went after credentials on",
    "initial access": "attacked",
}


def is_hop_kind(kind: str) -> bool:
    return kind_of(kind).tactic in HOP_VERBS


def hops_to(targets: Collection[str], parts: Iterable[Incident]) -> list[Hop]:
    """For each target, the start and accounts of the first part that reached it, in time order."""
    hops: dict[str, Hop] = {}
    for part in sorted(parts, key=lambda it: (it.start, it.id)):
        for target in part.targets:
            if target in targets:
                first = hops.get(target) or Hop(target, part.start, part.end, part.accounts)
                hops[target] = replace(first, end=max(first.end, part.end))
    return list(hops.values())
