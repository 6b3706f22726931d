"""Traffic from inputs or from a state directory."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tocsin.errors import TocsinError
from tocsin.files import File, holds_only_state
from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.inputs import each_input
from tocsin.sources.traffic_filter import TrafficFilter


def state_among(inputs: Any, state: File | None) -> File | None:
    """The state directory to read, whether it was given as an option or as the input."""
    items = each_input(inputs)
    named = (it for it in items if isinstance(it, str | os.PathLike))
    found = [*([state] if state else []), *(it for it in named if holds_only_state(Path(it)))]
    if found and len(items) + bool(state) > 1:
        raise TocsinError(f"{found[0]} is a state directory, which is read without other inputs.")
    return found[0] if found else None


def stored_flows(folder: File, reading: Reading) -> Iterator[Batch]:
    from tocsin.state.directory import State

    asked = TrafficFilter.of(reading)
    with State(folder) as state:
        for batch in asked.narrowed(
            map(Batch, state.flows.frames(asked.since, asked.hosts)), Tally()
        ):
            reading.tally.read.update(batch.counts)
            yield batch


def stored_events(folder: File, types: Iterable[EventType], reading: Reading) -> Iterator[Batch]:
    from tocsin.state.directory import State

    asked = TrafficFilter.of(reading)
    with State(folder) as state:
        for type in types:
            part = asked if type.is_traffic else TrafficFilter()
            frames = state.events.frames(type, part.hosts, part.since, part.until)
            batches = (Batch(events={type: rows}) for rows in frames)
            for batch in replace(part, hosts=()).narrowed(batches, Tally()):
                reading.tally.read.update(batch.counts)
                yield batch
