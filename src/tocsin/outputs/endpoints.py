"""An incident as one client and server, for formats that describe a single connection."""

from typing import NamedTuple

from tocsin.records.incident import Incident

REFLECTION = "T1498.002"  # Its packets come from the well-known port.


class End(NamedTuple):
    address: str | None
    port: int | None
    name: str | None


def sides(incident: Incident) -> tuple[list[str], list[str]]:
    """The clients and the servers. The accused are servers if they received the connections."""
    accused, selector = set(incident.sources), incident.selector
    if accused and accused <= set(selector.targets) and accused.isdisjoint(selector.sources):
        return incident.targets, incident.sources
    return incident.sources, incident.targets


def main_endpoints(incident: Incident) -> tuple[End, End]:
    """The busiest client and server, and the port if there was only one."""
    client, server = (next(iter(side), None) for side in sides(incident))
    is_reflected = REFLECTION in incident.techniques
    return (
        End(client, incident.port if is_reflected else None, incident.names.get(client or "")),
        End(server, None if is_reflected else incident.port, incident.names.get(server or "")),
    )


def protocol(incident: Incident) -> str | None:
    protocols = incident.selector.protocols
    return protocols[0] if len(protocols) == 1 and protocols != ("other",) else None
