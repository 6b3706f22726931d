"""`tocsin.read_flows`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from tocsin.outputs.flows import in_order, presented
from tocsin.outputs.tables import plain_types
from tocsin.sources.format import Reading
from tocsin.sources.reading import log_losses, read_batches


def read_flows(
    *inputs: Any,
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
    """Read files, folders, globs or tables as one row for each connection, in order of time.

    `since`, `until` and `host` keep a period, and the flows of some addresses or networks.
    `timezone` is that of times that name none. `exports` reads captures as the NetFlow, IPFIX or
    sFlow that they carry. `columns` reads any table by naming its own column for each of ours, as
    in `{"src_ip": "client"}`. `sampling_rate` is N where one packet in N was seen, whatever the
    input says. Whatever had to be skipped is logged as a warning.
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
    flows = in_order(flow_frames(inputs, reading))
    log_losses(reading.tally)
    return plain_types(presented(flows))


def flow_frames(inputs: Any, reading: Reading) -> Iterator[pl.DataFrame]:
    for batch in read_batches(inputs, replace(reading, flows_only=True)):
        if len(batch.flows):
            yield batch.flows
