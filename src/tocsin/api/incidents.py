"""Incidents found earlier, in a state directory or a file of JSON lines."""

import json
from ipaddress import ip_network
from os import PathLike
from pathlib import Path

from tocsin.errors import TocsinError
from tocsin.records.flow import PROTOCOLS
from tocsin.records.incident import Incident


def read_incidents(path: str | PathLike[str]) -> list[Incident]:
    """Read what `detect` or `watch` wrote as JSON lines. The last line for an id stands."""
    if not Path(path).exists():
        raise TocsinError(f"{path}: no such file.")
    by_id: dict[str, Incident] = {}
    with Path(path).open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                stored = json.loads(line)
                by_id[stored["id"]] = _checked(Incident.from_dict(stored))
            except (ValueError, KeyError, TypeError, AttributeError):
                raise TocsinError(
                    f"{path}, line {number:,}: not an incident, as --format jsonl writes them."
                ) from None
            if stored.get("status") == "withdrawn":
                del by_id[stored["id"]]
    return list(by_id.values())


def in_state(folder: Path, id: str) -> Incident:
    from tocsin.state.directory import State

    with State(folder) as state:
        return state.incidents[id]


def _checked(incident: Incident) -> Incident:
    """Validate addresses, ports, protocols and severity, since filters and rules quote them."""
    selector = incident.selector
    for network in (*selector.sources, *selector.targets):
        ip_network(network)
    is_sound = all(0 <= port < 65_536 for port in selector.ports)
    if not (
        is_sound
        and set(selector.protocols) <= set(PROTOCOLS)
        and incident.level
        and incident.filter
    ):
        raise ValueError
    return incident
