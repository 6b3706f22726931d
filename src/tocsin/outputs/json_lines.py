"""Incidents as JSON, one on each line."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

from tocsin.records.incident import Incident


def write(incidents: Iterable[Incident], file: TextIO) -> None:
    write_events((incident.to_dict() for incident in incidents), file, keep_empty=True)


def write_events(events: Iterable[dict[str, Any]], file: TextIO, keep_empty: bool = False) -> None:
    """Write JSON lines. Unknown values are omitted, since other tools' schemas have no null."""
    for event in events:
        file.write(
            json.dumps(event if keep_empty else _without_empty(event), allow_nan=False) + "\n"
        )


def _without_empty(value: Any) -> Any:
    if isinstance(value, dict):
        items = ((key, _without_empty(item)) for key, item in value.items())
        return {key: item for key, item in items if item not in (None, [], {})}
    return list(map(_without_empty, value)) if isinstance(value, list) else value
