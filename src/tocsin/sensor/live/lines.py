"""Splits a log that arrives in chunks into whole lines."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tocsin.records.tally import Tally
from tocsin.sources.format import Reading, Stream
from tocsin.sources.readers.flow_tables import with_mapping
from tocsin.sources.readers.known import LAYOUTS, plugged_in
from tocsin.sources.tabular.blocks import (
    MAX_LINE_BYTES,
    BlockSplitter,
    Place,
    TextBlock,
    occurrences,
)
from tocsin.sources.tabular.header import LABEL_GAP, Header, cells
from tocsin.sources.tabular.layout import Layout
from tocsin.sources.tabular.table import LogTable, find_table


@dataclass
class Position:
    """How far a log has been read."""

    offset: int  # In its text, not in a compressed file. Negative if it is not to be read.
    line: int
    day_seen: int = 0
    packed_bytes: int = 0  # The size of a compressed file that was read to its end.
    first_flow: int = 0  # A hash, which a copy in another form shares.


def log_layouts(reading: Reading) -> tuple[Layout, ...]:
    _, of_other_packages = plugged_in()
    return with_mapping((*LAYOUTS, *of_other_packages), reading.columns)


def log_table(stream: Stream, layouts: Sequence[Layout]) -> LogTable | None:
    """The stream as a log with a record on each line, if its whole lines so far show one."""
    head = stream.head[: stream.head.rfind(b"\n") + 1]
    if not head or stream.table is not None:
        return None
    table = find_table(replace(stream, head=head), layouts)
    return table if table and table.start.header.one_per_line else None


def is_whole_record(line: bytes, header: Header) -> bool:
    """For a line with no line feed. Unless it is JSON, its last value may still be cut short."""
    if not line or line.startswith(b"#"):
        return False
    if header.syntax != "json":
        line = line.replace(LABEL_GAP, b"\t") if header.has_label_gap else line
        return len(cells(line, header.separator)) >= len(header.names)
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


class Lines:
    def __init__(self, table: LogTable, position: Position, origin: int = 1) -> None:
        """`origin` positions its records, and tells them from those of other logs."""
        self.table, self.position, self.origin = table, position, origin
        self._cutter = BlockSplitter(
            table.start.header, Place(table.stream.name, position.line, origin)
        )
        self.rest = b""  # What has come since the last line feed.

    @property
    def where(self) -> str:
        return f"{self.table.stream.name}, line {self.position.line:,}"

    def blocks(self, chunk: bytes, tally: Tally) -> list[TextBlock]:
        """The lines that these next bytes complete."""
        text = self.rest + chunk
        end = text.rfind(b"\n") + 1
        if not end and len(text) > MAX_LINE_BYTES:
            tally.skip("overlong_line", where=self.where)
            self.position.offset, text = self.position.offset + len(text), b""
        lines, self.rest = text[:end], text[end:]
        self.position.offset += end
        self.position.line += occurrences(lines, "\n")
        return list(self._cutter.blocks(lines))

    @property
    def rest_looks_whole(self) -> bool:
        return is_whole_record(self.rest, self.table.start.header)

    def preview(self) -> TextBlock:
        """The rest as a line, though more of it may come."""
        place = Place(self.table.stream.name, self.position.line, self.origin)
        return TextBlock(self.table.start.header, self.rest + b"\n", 1, (place,))

    def last_block(self) -> list[TextBlock]:
        """Take the rest as a line."""
        rest, self.rest = self.rest, b""
        self.position.offset += len(rest)
        return list(self._cutter.blocks(rest + b"\n")) if rest else []
