"""`tocsin.read_flows`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from tocsin.api.traffic import state_among, stored_events, stored_flows
from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.outputs.flows import format_flows
from tocsin.outputs.ordered import in_order
from tocsin.outputs.tables import plain_types
from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.records.events.known import event_types
from tocsin.records.flow import FLOW
from tocsin.records.tally import Tally
from tocsin.sources.attached_events import Carried, attach_events
from tocsin.sources.format import Reading
from tocsin.sources.reading import log_losses, read_batches
from tocsin.sources.recognition import open_inputs
from tocsin.sources.temporary.frames import FrameQueue


def read_flows(
    *inputs: Any,
    state: File | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    host: str | Sequence[str] = (),
    timezone: str = "UTC",
    exports: bool = False,
    sampling_rate: int | None = None,
    columns: Mapping[str, str] | None = None,
    threads: int | None = None,
    batch_rows: int = Reading.batch_rows,
) -> pl.DataFrame:
    """Read traffic as a Polars frame with one row for each connection, in time order.

    The frame also carries the input's events, so `detect` finds in it all that it finds in the
    input. Whatever had to be skipped is logged as a warning.

    Args:
        *inputs: Files, folders, globs or tables, in any mix of formats.
        state: A state directory to read stored flows from, in place of inputs.
        since: Keep the traffic from this time on.
        until: Keep the traffic up to this time.
        host: Keep the flows of these addresses or networks.
        timezone: The zone of timestamps that name none.
        exports: Read captures as the NetFlow, IPFIX or sFlow that they carry.
        sampling_rate: N, if one packet in N was sampled. It overrides what the input says.
        columns: Maps Tocsin's column names to a table's own, as in `{"src_ip": "client"}`.
        threads: The number of threads. By default, one for each core.
        batch_rows: The rows to process at once.
    """
    reading = Reading(
        timezone=timezone,
        exports=exports,
        sampling_rate=sampling_rate,
        columns=columns or {},
        threads=threads or Reading.threads,
        batch_rows=batch_rows,
        since=since,
        until=until,
        host=host,
    )
    frames, events = _flows_and_events(inputs, reading, state)
    flows = plain_types(format_flows(in_order(frames, FLOW)))
    attach_events(flows, events)
    log_losses(reading.tally)
    return flows


def _flows_and_events(
    inputs: Any, reading: Reading, state: File | None
) -> tuple[list[pl.DataFrame], Carried]:
    if folder := state_among(inputs, state):
        types = event_types().values()
        frames = list(flow_frames((), reading, folder))
        return frames, lambda: stored_events(folder, types, replace(reading, tally=Tally()))
    opened, frames = open_inputs(inputs, reading), []
    queue: FrameQueue[EventType] = FrameQueue("the events that go with the flows")
    for batch in read_batches(opened, reading):
        frames.append(batch.flows)
        for type, rows in batch.events.items():
            queue.put(type, rows)
    if not reading.tally.read["flows"]:
        raise TocsinError(f"{opened.name}: found no flows.")
    return frames, lambda: (Batch(events={type: rows}) for type, rows in queue)


def flow_frames(inputs: Any, reading: Reading, state: File | None = None) -> Iterator[pl.DataFrame]:
    reading, folder = replace(reading, flows_only=True), state_among(inputs, state)
    for batch in stored_flows(folder, reading) if folder else read_batches(inputs, reading):
        if len(batch.flows):
            yield batch.flows
