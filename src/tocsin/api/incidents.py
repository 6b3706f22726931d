"""Incidents found earlier, in a state directory or a file of JSON lines."""

import json
from os import PathLike
from pathlib import Path

from tocsin.errors import TocsinError
from tocsin.records.incident import Incident


def read_incidents(path: str | PathLike[str]) -> list[Incident]:
    """Read what `detect` or `watch` wrote as JSON lines. The last line for an id stands."""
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
    """Making its filters fails on any address, port or protocol that is none."""
    selector = incident.selector
    selector.flows()
    if not (incident.level and incident.filter and all(0 <= p < 65_536 for p in selector.ports)):
        raise ValueError
    return incident
