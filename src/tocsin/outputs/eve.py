"""Incidents as the alerts of Suricata's EVE log."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, TextIO
from zlib import crc32

from tocsin.outputs.endpoints import main_endpoints, protocol
from tocsin.outputs.guidance import title
from tocsin.outputs.json_lines import write_events
from tocsin.outputs.phrases import describe_evidence
from tocsin.records.incident import Incident

PRIORITIES = {"critical": 1, "high": 1, "medium": 2, "low": 3}
_SEVERITIES = {"critical": "Critical", "high": "Major", "medium": "Minor", "low": "Informational"}
_FIRST_SIGNATURE = 900_000_000  # One for each kind, far from those of published rule sets.


def write(incidents: Iterable[Incident], file: TextIO) -> None:
    write_events(map(_event, incidents), file)


def _event(incident: Incident) -> dict[str, Any]:
    (source, target), name = main_endpoints(incident), protocol(incident)
    # The one place where the schema takes keys of our own. Its values are lists of text.
    metadata = {
        "signature_severity": [_SEVERITIES[incident.severity]],
        "mitre_technique_id": incident.techniques,
        "tocsin_id": [incident.id],
        "tocsin_kind": [incident.kind],
        "tocsin_severity": [incident.severity],
        "tocsin_summary": [incident.summary],
        "tocsin_evidence": list(map(describe_evidence, incident.evidence)),
        "tocsin_end": [_time(incident.end)],
        "tocsin_sources": incident.sources,
        "tocsin_targets": incident.targets,
        "tocsin_filter": [incident.filter],
    }
    return {
        "timestamp": _time(incident.start),
        "event_type": "alert",
        "src_ip": source.address,
        "src_port": source.port,
        "dest_ip": target.address,
        "dest_port": target.port,
        "proto": name and ("IPv6-ICMP" if name == "icmp6" else name.removeprefix("ip-").upper()),
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": _FIRST_SIGNATURE + crc32(incident.kind.encode()) % 1_000_000,
            "rev": 1,
            "signature": f"TOCSIN {title(incident.kind)}",
            "category": title(incident.kind),
            "severity": PRIORITIES[incident.severity],
            "metadata": metadata,
        },
    }


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%S.%f%z}"
