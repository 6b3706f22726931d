"""Incidents as Detection Findings of the Open Cybersecurity Schema Framework."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from typing import Any, TextIO

import tocsin
from tocsin.kinds import kind_of
from tocsin.outputs.endpoints import main_endpoints, protocol, sides
from tocsin.outputs.guidance import next_steps, technique_name, title
from tocsin.outputs.json_lines import write_events
from tocsin.records.incident import Incident

VERSION = "1.3.0"
_FINDINGS, _DETECTION_FINDING = 2, 2004
_ACTIVITIES = {"Create": 1, "Update": 2, "Close": 3}
_SUPPRESSED = {"status_id": 3, "status": "Suppressed"}
_BEHAVIOURAL, _LEARNING = 2, 4
_IP_ADDRESS, _UNKNOWN_DIRECTION = 2, 0


def write(incidents: Iterable[Incident], file: TextIO) -> None:
    write_events(map(_finding, incidents), file)


def write_changes(changes: Iterable[tuple[Incident, str, bool]], file: TextIO) -> None:
    """Write (incident, sensor status, whether it was written before) as OCSF activities."""
    for incident, status, is_known in changes:
        if is_known:
            finding = _finding(incident, "Update" if status == "open" else "Close")
            write_events([finding | (_SUPPRESSED if status == "withdrawn" else {})], file)
        elif status != "withdrawn":
            write([incident], file)


def _finding(incident: Incident, activity: str = "Create") -> dict[str, Any]:
    start, end = _milliseconds(incident.start), _milliseconds(incident.end)
    is_learned = kind_of(incident.kind).is_learned
    return {
        "activity_id": _ACTIVITIES[activity],
        "activity_name": activity,
        "category_uid": _FINDINGS,
        "category_name": "Findings",
        "class_uid": _DETECTION_FINDING,
        "class_name": "Detection Finding",
        "type_uid": 100 * _DETECTION_FINDING + _ACTIVITIES[activity],
        "time": start if activity == "Create" else end,
        "start_time": start,
        "end_time": end,
        "severity_id": incident.level + 1,  # Its 1 is "Informational".
        "severity": incident.severity.capitalize(),
        "message": incident.summary,
        "metadata": {
            "version": VERSION,
            "product": {"name": "Tocsin", "vendor_name": "Tocsin", "version": tocsin.__version__},
        },
        "finding_info": {
            "uid": incident.id,
            "title": title(incident.kind),
            "desc": incident.summary,
            "types": [incident.kind],
            "first_seen_time": start,
            "last_seen_time": end,
            "analytic": {
                "name": incident.kind,
                "type_id": _LEARNING if is_learned else _BEHAVIOURAL,
            },
            "attacks": list(map(_attack, incident.techniques)),
        },
        "evidences": [_evidence(incident)],
        "observables": [
            {"name": f"evidences.{side}_endpoint.ip", "type_id": _IP_ADDRESS, "value": address}
            for side, addresses in zip(("src", "dst"), sides(incident), strict=True)
            for address in addresses
        ],
        "remediation": {"desc": " ".join(next_steps(incident))},
        "unmapped": {
            "source_count": incident.source_count,
            "target_count": incident.target_count,
            "flows": incident.flows,
            "filter": incident.filter,
        },
    }


def _evidence(incident: Incident) -> dict[str, Any]:
    endpoints = {
        f"{side}_endpoint": {"ip": end.address, "port": end.port, "name": end.name}
        for side, end in zip(("src", "dst"), main_endpoints(incident), strict=True)
        if end.address
    }
    return endpoints | {
        "connection_info": {
            "direction_id": _UNKNOWN_DIRECTION,
            "protocol_name": protocol(incident),
        },
        "data": {"evidence": list(map(asdict, incident.evidence))},
    }


def _attack(technique: str) -> dict[str, Any]:
    parent = technique.partition(".")[0]
    levels = {"technique": parent} | ({"sub_technique": technique} if parent != technique else {})
    return {key: {"uid": uid, "name": technique_name(uid) or None} for key, uid in levels.items()}


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) // 1000
