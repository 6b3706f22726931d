"""An incident's hosts, port and domain as columns, so that SQL can apply an exception."""

import json
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_network
from itertools import takewhile
from typing import Any

from tocsin.records import address_sets
from tocsin.records.finding import MAX_HOSTS_LISTED
from tocsin.records.incident import Incident
from tocsin.state.database import LISTED
from tocsin.triage.allow_list import Allowance, plain_domain
from tocsin.triage.extent import Extent

_SOURCES_INSIDE = "least_source >= ? AND most_source <= ?"
_TARGETS_INSIDE = "least_target >= ? AND most_target <= ?"


def reach(incident: Incident) -> dict[str, Any]:
    columns: dict[str, Any] = {"port": incident.port, "name_ending": _ending(incident.domains)}
    columns["least_source"], columns["most_source"] = _bounds(*incident.all_sources)
    columns["least_target"], columns["most_target"] = _bounds(*incident.all_targets)
    return columns


def covered_by(allowance: Allowance) -> tuple[str, list[Any]]:
    """`allowance.covers`, as a condition on those columns."""
    terms: dict[str, list[Any]] = {}
    if allowance.kind is not None:
        terms["+kind = ?"] = [allowance.kind]
    if allowance.source is not None:
        terms[_SOURCES_INSIDE] = _bounds(allowance.source)
    if allowance.target is not None:
        terms[_TARGETS_INSIDE] = _bounds(allowance.target)
    if allowance.address is not None:
        terms[f"({_SOURCES_INSIDE} OR {_TARGETS_INSIDE})"] = 2 * _bounds(allowance.address)
    if allowance.port is not None:
        terms["port = ?"] = [allowance.port]
    if allowance.domain is not None:
        ending = f".{plain_domain(allowance.domain)}"
        terms["substr(name_ending, ?) = ?"] = [-len(ending), ending]
    return " AND ".join(terms), [value for values in terms.values() for value in values]


def may_repeat(extents: Sequence[Extent]) -> tuple[str, list[str]]:
    """A condition that every repeat of these meets: its lowest addresses are among theirs."""
    sides = {"least_source": [it.sources for it in extents]}
    if not any(it.domains for it in extents):  # Or a repeat may have any targets.
        sides["least_target"] = [it.targets for it in extents]
    terms, values = ["1"], []
    for column, own in sides.items():
        if own and all(
            0 < it.count == address_sets.size(it.known) <= MAX_HOSTS_LISTED for it in own
        ):
            known = address_sets.union(it.known for it in own)
            steps = range(0, len(known), address_sets.ADDRESS_BYTES)
            addresses = (IPv6Address(known[n : n + address_sets.ADDRESS_BYTES]) for n in steps)
            terms.append(f"({column} IS NULL OR hex({column}) IN {LISTED})")
            values.append(
                json.dumps([_key(it.ipv4_mapped or it).hex().upper() for it in addresses])
            )
    return " AND ".join(terms), values


def _ending(names: Iterable[str]) -> str:
    """The names' common suffix, with a dot before each label."""
    from_the_right = zip(*(reversed(name.split(".")) for name in names), strict=False)
    shared = takewhile(lambda labels: len(set(labels)) == 1, from_the_right)
    return "".join(reversed([f".{labels[0]}" for labels in shared]))


def _bounds(*networks: str) -> list[bytes | None]:
    """The least and the greatest address in them."""
    prefixes = [ip_network(network, strict=False) for network in networks]
    edges = [_key(prefix[edge]) for prefix in prefixes for edge in (0, -1)]
    return [min(edges, default=None), max(edges, default=None)]


def _key(address: IPv4Address | IPv6Address) -> bytes:
    """The version comes first, so that no IPv6 network holds an IPv4 address."""
    return bytes([address.version]) + address.packed
