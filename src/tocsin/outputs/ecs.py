"""Incidents as alerts in the Elastic Common Schema."""

from collections.abc import Iterable
from typing import Any, TextIO

import tocsin
from tocsin.outputs.endpoints import main_endpoints, protocol
from tocsin.outputs.guidance import title
from tocsin.outputs.json_lines import write_events
from tocsin.outputs.phrases import describe_evidence
from tocsin.records.flow import PROTOCOLS
from tocsin.records.incident import Incident

VERSION = "8.11.0"
_SEVERITIES = {"low": 21, "medium": 47, "high": 73, "critical": 99}  # Elastic Security's scale.


def write(incidents: Iterable[Incident], file: TextIO) -> None:
    write_events(map(_event, incidents), file)


def _event(incident: Incident) -> dict[str, Any]:
    plain = incident.to_dict()
    source, target = (
        {"ip": e.address, "port": e.port, "domain": e.name} for e in main_endpoints(incident)
    )
    own = ("severity", "source_count", "target_count", "flows", "filter")
    return {
        "@timestamp": plain["start"],
        "ecs": {"version": VERSION},
        "message": incident.summary,
        "event": {
            "kind": "alert",
            "category": ["intrusion_detection", "network"],
            "type": ["info"],
            "module": "tocsin",
            "dataset": "tocsin.incident",
            "id": incident.id,
            "start": plain["start"],
            "end": plain["end"],
            "severity": _SEVERITIES[incident.severity],
        },
        "observer": {"product": "Tocsin", "type": "ids", "version": tocsin.__version__},
        "rule": {"id": incident.kind, "name": title(incident.kind)},
        "source": source,
        "destination": target,
        "network": _network(protocol(incident)),
        "related": {
            "ip": list(dict.fromkeys(incident.sources + incident.targets)),
            "hosts": list(dict.fromkeys(incident.names.values())),
        },
        "threat": _threat(incident.techniques),
        # Evidence goes as text: an index refuses a field that holds both numbers and words.
        "tocsin": {key: plain[key] for key in own}
        | {"evidence": list(map(describe_evidence, incident.evidence))},
    }


def _network(name: str | None) -> dict[str, Any]:
    if name is None or name == "arp":  # ARP is no transport.
        return {}
    keyword = None if name.startswith("ip-") else name.replace("icmp6", "ipv6-icmp")
    return {"iana_number": str(PROTOCOLS.index(name)), "transport": keyword}


def _threat(techniques: list[str]) -> dict[str, Any]:
    parents = dict.fromkeys(technique.partition(".")[0] for technique in techniques)
    below = [technique for technique in techniques if technique not in parents]
    return {
        "framework": "MITRE ATT&CK" if techniques else None,
        "technique": {"id": list(parents), "subtechnique": {"id": below}},
    }
