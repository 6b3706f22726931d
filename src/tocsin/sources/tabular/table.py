"""Finds the layout of a stream of rows, and cuts it into blocks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from tocsin.sources.format import Stream
from tocsin.sources.opening.frames import slices
from tocsin.sources.tabular.blocks import Place, TextBlock, stream_blocks
from tocsin.sources.tabular.envelopes import is_stamped, possible_envelopes
from tocsin.sources.tabular.header import Header, Start, possible_starts
from tocsin.sources.tabular.layout import Layout
from tocsin.sources.temporary.files import reopenable


@dataclass(frozen=True)
class LogTable:
    """A stream whose layout is known."""

    stream: Stream
    layout: Layout
    start: Start

    @property
    def fields(self) -> Collection[str]:
        """The layout's fields that the header names."""
        return self.layout.present(self.start.header)

    @property
    def has_flows(self) -> bool:
        return "state" in self.fields or "src_packets" in self.fields

    def reopenable(self) -> Self:
        return replace(self, stream=reopenable(self.stream))


def possible_headers(stream: Stream) -> list[Header]:
    if stream.table is not None:
        return [Header("frame", tuple(stream.table.collect_schema()))]
    return [start.header for start in possible_starts(stream.head)]


def find_table(stream: Stream, layouts: Sequence[Layout]) -> LogTable | None:
    if stream.table is not None:
        (header,) = possible_headers(stream)
        fitting = (
            LogTable(stream, layout, Start(header)) for layout in layouts if layout.fits(header)
        )
        return next(fitting, None)
    bare = _bare_table(stream, layouts)
    # A header may pass for one even behind a prefix, which then shifts its columns.
    if bare and not any(map(is_stamped, bare.start.header.names[:1])):
        return bare
    return _wrapped_table(stream, layouts) or bare


def _wrapped_table(stream: Stream, layouts: Sequence[Layout]) -> LogTable | None:
    lines = stream.head.split(b"\n")
    for envelope in possible_envelopes(stream.head):
        table = _bare_table(replace(stream, head=envelope.unwrap(stream.head)), layouts)
        if table and table.start.header.one_per_line:
            header, line = replace(table.start.header, envelope=envelope), table.start.line
            offset = sum(len(above) + 1 for above in lines[: line - 1])
            return LogTable(stream, table.layout, Start(header, offset, line))
    return None


def _bare_table(stream: Stream, layouts: Sequence[Layout]) -> LogTable | None:
    for layout in layouts:
        if start := layout.start(stream.head):
            return LogTable(stream, layout, start)
    for layout in layouts:
        if layout.headerless and (start := layout.headerless.start(stream.head)):
            return LogTable(stream, layout, start)
    return None


def table_blocks(table: LogTable, origin: int, rows: range | None = None) -> Iterator[TextBlock]:
    """Cut a table into blocks. `rows` selects from a Parquet file or frame, never from text."""
    if table.stream.table is None:
        start = replace(table.start, header=table.layout.narrowed(table.start.header))
        yield from stream_blocks(table.stream, start, origin)
        return
    name, header = table.stream.name, table.start.header
    used = table.stream.table.select(pl.selectors.by_name(table.layout.all_columns(header)))
    for first, frame in slices(used, name, rows):
        yield TextBlock(header, b"", frame.height, (Place(name, first + 1, origin),), frame)
