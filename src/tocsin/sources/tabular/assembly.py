"""Makes batches of the records that were parsed from logs."""

from collections.abc import Iterator

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW
from tocsin.records.messages import HOST_NAME, QUERY
from tocsin.records.schema import Record
from tocsin.sources.format import Reading
from tocsin.sources.repeats.rows import SAME_TOOL_SLACK, Repeats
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
        flows, queries, host_names = records.flows, records.queries, records.host_names
        if self._reading.flows_only:
            queries = host_names = None
        elif records.dns_messages is not None:
            queries = self._exchanges.add(records.dns_messages)
        if records.server_names is not None:
            self._names.add(records.server_names)
        if records.one_way is not None:
            self.stitcher.add(records.one_way)
        self._has_whole_flows |= flows is not None and flows.height > 0
        if flows is not None and "link" in flows.columns:
            flows = self._names.attach(flows)
        if self._repeats and flows is not None:
            flows = self._repeats.new_flows(conformed_with_origin(flows, FLOW))
        if self._repeats and queries is not None:
            queries = self._repeats.new_queries(conformed_with_origin(queries, QUERY))
        return Batch(
            flows=conformed(flows, FLOW),
            queries=conformed(queries, QUERY),
            host_names=conformed(host_names, HOST_NAME),
        )

    def finish(self) -> Iterator[Batch]:
        """Give all that was held back."""
        yield self.batch(Records(queries=self._exchanges.unanswered()))
        after_all_streams = pl.lit(0xFFFFFFFF, pl.UInt32)
        for flows in self.stitcher.drain(self._reading.threads):
            if self._has_whole_flows:
                yield self.batch(Records(flows.with_columns(origin=after_all_streams)))
            else:
                yield Batch(flows)


def conformed_with_origin(frame: pl.DataFrame | None, record: Record) -> pl.DataFrame:
    return record.empty() if frame is None else record.conform(frame).with_columns(frame["origin"])


def conformed(frame: pl.DataFrame | None, record: Record) -> pl.DataFrame:
    return record.empty() if frame is None else record.conform(frame)
