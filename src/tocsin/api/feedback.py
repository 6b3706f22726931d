"""`tocsin.feedback`: verdicts and exceptions on stored incidents."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from ipaddress import ip_network
from os import PathLike
from typing import Any, Literal

import polars as pl

from tocsin.api.host_names import resolve_network
from tocsin.api.queue import kinds, one_of
from tocsin.errors import TocsinError
from tocsin.features.domains import with_domains
from tocsin.outputs.guidance import noun
from tocsin.records.address import covering, to_number
from tocsin.records.incident import Incident
from tocsin.records.wording import counted
from tocsin.state.directory import State
from tocsin.state.exceptions import StoredException
from tocsin.state.incidents import Entry
from tocsin.triage.allow_list import Allowance, plain_domain
from tocsin.triage.extent import Exemption, Extent

_ACTIONS = ("true", "false", "allow", "undo")
_CONDITIONS = {
    "source": "from", "target": "to", "address": "from or to", "domain": "under", "port": "on port",
    "account": "as",
}  # fmt: skip


def feedback(
    state: str | PathLike[str],
    incident: str,
    action: Literal["true", "false", "allow", "undo"],
    label: str = "",
    note: str = "",
) -> Entry:
    """Record an analyst's decision on a stored incident, and return the incident.

    Args:
        state: The state directory.
        incident: The incident's id.
        action: "true" or "false" records a verdict, "allow" adds an exception (a suppression rule)
            for the incident and its recurrences, and "undo" reverts the latest of these.
        label: The attack type of a true positive.
        note: Kept with the verdict or the exception.
    """
    with State(state) as opened, opened.database.transaction():
        before = opened.incidents[incident]
        match one_of("action", action, _ACTIONS):
            case "allow":
                allow(opened, exception_for(opened, before, note))
            case "undo":
                undo(opened, incident)
            case verdict:
                opened.verdicts.record(incident, verdict == "true", label, note)
        # Once an exception is undone, what it hid may be folded into another incident.
        return opened.incidents.get(before.id) or replace(
            before, status="withdrawn", allowed_by=None
        )


def exception(
    state: State, kind: str | None = None, domain: str | None = None, **others: Any
) -> Allowance:
    """Validate a hand-written exception, so that a typo cannot widen it or make it useless."""
    if domain is not None and not plain_domain(domain):
        raise TocsinError(f'"{domain}" is not a domain, such as example.com.')
    for side in ("source", "target", "address"):
        if others.get(side):
            others[side] = resolve_network(state, others[side])
    return Allowance(
        None if kind is None else one_of("kind", kind, kinds(state)),
        domain=domain and plain_domain(domain),
        **others,
    )


def exception_for(state: State, incident: Incident, reason: str = "") -> Exemption:
    """An exception for an incident and its recurrences: its hosts, services and severity."""
    if not (stories := state.incidents.stories.told_as(incident.id)):
        raise TocsinError(f"Incident {incident.id} was withdrawn, so there is nothing to allow.")
    extents = [Extent.of(story) for story in stories]
    domain = _own_domain(incident)
    has_names = any(extent.domains for extent in extents)
    allowance = Allowance(
        incident.kind,
        source=incident.sources[0] if incident.source_count == 1 else None,
        target=incident.targets[0] if incident.target_count == 1 and not has_names else None,
        domain=domain,
        port=incident.port,
        reason=reason,
        account=incident.accounts[0] if len(incident.accounts) == 1 else None,
    )
    return Exemption(allowance, incident.id, extents)


def narrowest_conditions(incident: Incident) -> Allowance:
    """The narrowest conditions that cover an incident, for an analyst to start from."""
    source, domain = _network(incident.all_sources), _own_domain(incident)
    # A name outlasts the addresses behind it.
    target = None if domain else _network(incident.all_targets)
    return Allowance(incident.kind, source, target, domain=domain, port=incident.port)


def allow(state: State, exception: Allowance | Exemption) -> StoredException:
    """Add an exception. A duplicate is refused, since undoing one copy would have no effect."""
    with state.database.transaction():
        if isinstance(exception, Allowance):
            copies = [
                number
                for number, it in state.exceptions.in_force().items()
                if not it.extents and scope(it.allowance) == scope(exception)
            ]
        else:
            copies = list(filter(None, [state.incidents[exception.incident or ""].allowed_by]))
        if copies:
            raise TocsinError(f"Exception {copies[0]} allows that already.")
        return state.exceptions.add(exception)


def undo(state: State, incident: str) -> str:
    """Take back an incident's verdict or its exception, whichever came last, and say which."""
    with state.database.transaction():
        entry = state.incidents[incident]
        number = entry.allowed_by
        verdicts = [it.made for it in state.verdicts.history(entry.id) if not it.undone]
        for granted in state.exceptions.history():
            if granted.number == number and granted.made >= max(verdicts, default=0):
                state.exceptions.undo(granted.number)
                return f"Undid exception {number}, which hid {counted(granted.hides, 'incident')}."
        state.verdicts.undo(entry.id)
        return f"Undid the verdict on {entry.id}."


def scope(exception: Allowance | Exemption | StoredException) -> str:
    """An exception in words: `scan incidents from 10.0.0.5 to 10.0.1.0/24 on port 22`."""
    if not isinstance(exception, Allowance):
        limit = f" that repeat {exception.incident}" if exception.incident else ""
        return scope(exception.allowance) + limit
    values = asdict(exception)
    terms = (f"{word} {values[it]}" for it, word in _CONDITIONS.items() if values[it] is not None)
    return " ".join([f"{noun(exception.kind or 'all')} incidents", *terms])


def _network(hosts: Iterable[str]) -> str | None:
    """The host on one side, or the network of them all, unless they lie far apart."""
    bounds = [to_number(ip_network(host)[edge]) for host in hosts for edge in (0, -1)]
    prefix = covering(min(bounds), max(bounds)) if bounds else None
    if prefix is None or prefix.prefixlen < prefix.max_prefixlen // 2:
        return None
    return str(prefix[0] if prefix.num_addresses == 1 else prefix)


def _own_domain(incident: Incident) -> str | None:
    """The incident's only domain, unless it is too wide: an attacker may choose `com`."""
    if len(incident.selector.domains) != 1:
        return None
    (name,) = incident.selector.domains
    split = with_domains(pl.DataFrame({"name": [f"below.{name}"]}))
    is_registered = split["domain"].item() not in ("", f"below.{name}")
    return name if is_registered and name == plain_domain(name) else None
