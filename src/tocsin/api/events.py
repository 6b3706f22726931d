"""`tocsin.read_events`."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tocsin.api.traffic import state_among, stored_events
from tocsin.files import File
from tocsin.outputs.events import format_events
from tocsin.outputs.ordered import in_order
from tocsin.outputs.tables import plain_types
from tocsin.records.events.event_type import EventType
from tocsin.records.events.known import event_type
from tocsin.sources.format import Reading
from tocsin.sources.reading import log_losses, read_batches


def read_events(
    *inputs: Any, type: str | EventType, state: File | None = None, **options: Any
) -> pl.DataFrame:
    """Read the events of one `type`, such as "http" or "login", in order of time.

    The inputs and the other options are those of `read_flows`. `detect` accepts the result.
    """
    wanted, reading = event_type(type), Reading.of(options)
    events = in_order(event_frames(inputs, wanted, reading, state), wanted)
    log_losses(reading.tally)
    return plain_types(format_events(wanted, events))


def event_frames(
    inputs: Any, type: EventType, reading: Reading, state: File | None = None
) -> Iterator[pl.DataFrame]:
    folder = state_among(inputs, state)
    for batch in (
        stored_events(folder, [type], reading) if folder else read_batches(inputs, reading)
    ):
        if batch[type].height:
            yield batch[type]
