"""The health of the sensor, the models and the storage."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from tocsin.records.wording import duration_text
from tocsin.state.directory import Retention, State
from tocsin.state.models import Promotion, StoredModel
from tocsin.state.notes import Run

SILENT_SECONDS = 120  # A running sensor reports every few seconds.

Status = Literal["empty", "files", "watching", "failing", "silent", "stopped"]


@dataclass(frozen=True)
class Pulse:
    """The status that pages poll for live updates. It is cheap to compute."""

    changes: int  # Rises with every change to an incident, a verdict or an exception.
    status: Status
    warnings: list[str]
    updated: float | None  # When the sensor last reported, in seconds since 1970.


@dataclass(frozen=True)
class Storage:
    flows: int
    bytes: int
    first: float | None
    last: float | None
    retention: Retention


@dataclass(frozen=True)
class Health:
    pulse: Pulse
    sensor: dict[str, Any] | None
    drift: dict[str, Any] | None
    active_model: str | None
    models: list[StoredModel]
    promotions: list[Promotion]
    runs: list[Run]
    storage: Storage


def pulse(state: State) -> Pulse:
    sensor, changes = state.notes.get("health"), state.incidents.changes
    status: Status = "files" if changes or state.runs.recent(1) else "empty"
    warnings: list[str] = []
    if sensor:
        status, warnings = _condition(sensor)
    if (drift := state.notes.get("drift")) and drift["drifting"]:
        warnings.append("The traffic has drifted from what the model learned.")
    return Pulse(changes, status, warnings, sensor and sensor["updated"])


def health(state: State) -> Health:
    segments = state.flows.segments()
    storage = Storage(
        flows=sum(segment.flows for segment in segments),
        bytes=sum(segment.bytes for segment in segments),
        first=min((segment.first for segment in segments), default=None),
        last=max((segment.last for segment in segments), default=None),
        retention=state.retention,
    )
    return Health(
        pulse=pulse(state),
        sensor=state.notes.get("health"),
        drift=state.notes.get("drift"),
        active_model=state.models.active,
        models=state.models.pool()[::-1],
        promotions=state.models.history()[::-1],
        runs=state.runs.recent(5),
        storage=storage,
    )


def _condition(sensor: dict[str, Any]) -> tuple[Status, list[str]]:
    """A killed sensor's last report still says "running", so the report's age is checked too."""
    quiet = time.time() - sensor["updated"]
    if not sensor["running"]:
        return "stopped", ["The sensor has stopped, so no new traffic is judged."]
    if quiet > SILENT_SECONDS:
        return "silent", [
            f"The sensor has not reported for {duration_text(quiet)}. It may have died."
        ]
    return "failing" if sensor["problems"] else "watching", list(sensor["problems"])
