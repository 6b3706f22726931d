"""Reads all the streams of one layout into batches."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW
from tocsin.records.messages import HOST_NAME, QUERY
from tocsin.records.schema import Record
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading, Stream
from tocsin.sources.opening.frames import slices
from tocsin.sources.repeats.rows import SAME_TOOL_SLACK, Repeats
from tocsin.sources.stitching.stitcher import Stitcher
from tocsin.sources.tabular.blocks import Block, Place, gathered, stream_blocks
from tocsin.sources.tabular.dns_exchanges import DnsExchanges
from tocsin.sources.tabular.header import Header, Start, possible_starts
from tocsin.sources.tabular.layout import Layout, Records
from tocsin.sources.tabular.parser import Parser
from tocsin.sources.tabular.server_names import ServerNames
from tocsin.sources.temporary.files import reopenable


@dataclass(frozen=True)
class Table:
    """A stream whose layout is known."""

    stream: Stream
    layout: Layout
    start: Start

    @property
    def fields(self) -> Collection[str]:
        """Those that its header names."""
        return self.layout.present(self.start.header)

    @property
    def has_flows(self) -> bool:
        return "state" in self.fields or "src_packets" in self.fields

    def reopenable(self) -> Self:
        return replace(self, stream=reopenable(self.stream))


class NoRows(TocsinError):
    """Every row of a format was damaged."""


def possible_headers(stream: Stream) -> list[Header]:
    if stream.table is not None:
        return [Header("frame", tuple(stream.table.collect_schema()))]
    return [start.header for start in possible_starts(stream.head)]


def find_table(stream: Stream, layouts: Sequence[Layout]) -> Table | None:
    if stream.table is not None:
        (header,) = possible_headers(stream)
        fitting = (
            Table(stream, layout, Start(header)) for layout in layouts if layout.fits(header)
        )
        return next(fitting, None)
    for layout in layouts:
        if start := layout.start(stream.head):
            return Table(stream, layout, start)
    for layout in layouts:
        if layout.headerless and (start := layout.headerless.start(stream.head)):
            return Table(stream, layout, start)
    return None


class Assembler:
    """Makes batches of parsed records: it names flows, and keeps one-way records to stitch."""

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
            flows = self._repeats.new_flows(FLOW.conform(flows).with_columns(flows["origin"]))
        if self._repeats and queries is not None:
            queries = self._repeats.new_queries(queries)
        return Batch(
            flows=_conformed(flows, FLOW),
            queries=_conformed(queries, QUERY),
            host_names=_conformed(host_names, HOST_NAME),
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


def read_tables(tables: Sequence[Table], reading: Reading) -> Iterator[Batch]:
    """Read tables that share a layout. Flows keep their order, but for those that are stitched."""
    layout = tables[0].layout
    parser = Parser(layout, reading)
    assembler = Assembler(reading, may_repeat=len(tables) > 1 or layout.repeats_itself)
    tables, joined = with_joined_logs(sorted(tables, key=turn))
    for records in Parser(layout, replace(reading, tally=Tally())).parse_all(_blocks(joined)):
        assembler.batch(Records(server_names=records.server_names))
    batches = chain(map(assembler.batch, parser.parse_all(_blocks(tables))), assembler.finish())
    yield from layout.afterwards(batches) if layout.afterwards else batches
    if parser.first_fault and not parser.rows:
        raise NoRows(f"{parser.first_fault} No row could be read. {layout.advice}".strip())


def turn(table: Table) -> tuple[bool, bool, str]:
    """Names must be known before their flows. Of two copies, the labelled one should be kept."""
    return table.has_flows, "label" not in table.fields, table.stream.name


def with_joined_logs(tables: list[Table]) -> tuple[list[Table], list[Table]]:
    """The tables, and those of them in which a name may come after its flow.

    Looking costs a pass over the bytes, which is spared where flows and names are seen to be apart.
    """
    is_joined = tables[0].layout.is_joined
    are_apart = len({table.has_flows for table in tables}) > 1
    if is_joined is None or are_apart:
        return tables, []
    tables = [table.reopenable() for table in tables]
    return tables, [it for it in tables if it.stream.table is None and is_joined(it.stream)]


def _blocks(tables: Sequence[Table]) -> Iterator[Block]:
    return gathered(
        block for origin, table in enumerate(tables) for block in table_blocks(table, origin)
    )


def table_blocks(table: Table, origin: int, rows: range | None = None) -> Iterator[Block]:
    """`rows` picks some of a table that has columns. Text is always read whole."""
    if table.stream.table is None:
        start = replace(table.start, header=table.layout.narrowed(table.start.header))
        yield from stream_blocks(table.stream, start, origin)
        return
    name, header = table.stream.name, table.start.header
    used = table.stream.table.select(
        pl.selectors.by_name(set(table.layout.columns(header).values()))
    )
    for first, frame in slices(used, name, rows):
        yield Block(header, b"", frame.height, (Place(name, first + 1, origin),), frame)


def _conformed(frame: pl.DataFrame | None, record: Record) -> pl.DataFrame:
    return record.empty() if frame is None else record.conform(frame)
