"""Incidents as Detection Findings of the Open Cybersecurity Schema Framework."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from typing import Any, TextIO

import tocsin
from tocsin.kinds import kind_of
from tocsin.outputs.ends import ends, protocol
from tocsin.outputs.guidance import next_steps, technique_name, title
from tocsin.outputs.json_lines import write_events
from tocsin.records.incident import Incident

VERSION = "1.3.0"
_FINDINGS, _DETECTION_FINDING, _CREATE = 2, 2004, 1
_BEHAVIOURAL, _LEARNING = 2, 4
_IP_ADDRESS, _UNKNOWN_DIRECTION = 2, 0


def write(incidents: Iterable[Incident], file: TextIO) -> None:
    write_events(map(_finding, incidents), file)


def _finding(incident: Incident) -> dict[str, Any]:
    start, end = _milliseconds(incident.start), _milliseconds(incident.end)
    is_learned = kind_of(incident.kind).is_learned
    return {
        "activity_id": _CREATE,
        "activity_name": "Create",
        "category_uid": _FINDINGS,
        "category_name": "Findings",
        "class_uid": _DETECTION_FINDING,
        "class_name": "Detection Finding",
        "type_uid": 100 * _DETECTION_FINDING + _CREATE,
        "time": start,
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
            for side, addresses in (("src", incident.sources), ("dst", incident.targets))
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
        for side, end in zip(("src", "dst"), ends(incident), strict=True)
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
