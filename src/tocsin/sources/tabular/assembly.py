"""Makes batches of the records that were parsed from logs."""

from collections.abc import Iterator, Mapping

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.events.dns import DNS
from tocsin.records.events.event_type import EventType
from tocsin.records.flow import FLOW
from tocsin.records.schema import Record
from tocsin.sources.format import Reading
from tocsin.sources.repeats.rows import SAME_TOOL_SLACK, Repeats, without_origins
from tocsin.sources.stitching.stitcher import Stitcher
from tocsin.sources.tabular.dns_exchanges import DnsExchanges
from tocsin.sources.tabular.layout import Records
from tocsin.sources.tabular.server_names import ServerNames


class Assembler:
    """Names flows, pairs DNS messages, drops repeats and keeps one-way records to stitch."""

    def __init__(self, reading: Reading, may_repeat: bool = False) -> None:
        self.stitcher = Stitcher()
        self._reading = reading
        self._has_whole_flows = False
        self._names = ServerNames()
        self._exchanges = DnsExchanges()
        self._repeats = Repeats(reading.tally, SAME_TOOL_SLACK) if may_repeat else None

    def batch(self, records: Records) -> Batch:
        flows, events = records.flows, dict(records.events)
        if self._reading.flows_only:
            events = {}
        elif records.dns_messages is not None:
            events[DNS] = self._exchanges.add(records.dns_messages)
        if records.server_names is not None:
            self._names.add(records.server_names)
        if records.one_way is not None:
            self.stitcher.add(records.one_way)
        self._has_whole_flows |= flows is not None and flows.height > 0
        if flows is not None and "link" in flows.columns:
            flows = self._names.attach(flows)
        batch = with_origins(flows, events)
        return without_origins(self._repeats.new(batch) if self._repeats else batch)

    def finish(self) -> Iterator[Batch]:
        """Give all that was held back."""
        if (unanswered := self._exchanges.unanswered()) is not None:
            yield self.batch(Records(events={DNS: unanswered}))
        after_all_streams = pl.lit(0xFFFFFFFF, pl.UInt32)
        for flows in self.stitcher.drain(self._reading.threads):
            if self._has_whole_flows:
                yield self.batch(Records(flows.with_columns(origin=after_all_streams)))
            else:
                yield Batch(flows)


def with_origins(flows: pl.DataFrame | None, events: Mapping[EventType, pl.DataFrame]) -> Batch:
    """The records in their schemas. Those that may have duplicates keep their `origin`."""
    return Batch(
        FLOW.empty() if flows is None else _with_origin(flows, FLOW),
        {t: _with_origin(rows, t) if t.identity else t.conform(rows) for t, rows in events.items()},
    )


def _with_origin(frame: pl.DataFrame, record: Record) -> pl.DataFrame:
    origin = frame["origin"] if "origin" in frame else pl.lit(0, pl.UInt32)
    return record.conform(frame).with_columns(origin=origin)
