"""Where the rows of a followed file begin, and under which header.

`copytruncate` leaves a log without its header, since the writer never notices. If the writer
does not append, as Zeek does not, it also leaves a run of zero bytes where the old rows were.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from tocsin.sensor.live.lines import is_whole_record, log_table
from tocsin.sources.format import HEAD_BYTES, Stream
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Layout
from tocsin.sources.tabular.table import LogTable

FIRST_ROW = re.compile(rb"(?m)^[^#\s].*\n")
_ROTATION = re.compile(r"[._-]\d.*|\..*")
_MAX_HEADERS = 1000
_HEADERS = {"log": pl.String, "header": pl.Binary}


@dataclass(frozen=True)
class LogStart:
    table: LogTable
    opening: bytes  # The text up to the end of its first row, by which the log is known.
    opening_offset: int


class LogStarts:
    def __init__(self, layouts: Sequence[Layout], stored: pl.DataFrame | None) -> None:
        self._layouts = layouts
        # The latest of each log, by the name that it shares with its rotations.
        self._headers: dict[str, bytes] = dict(() if stored is None else stored.rows())

    def headers(self) -> pl.DataFrame:
        return pl.DataFrame(list(self._headers.items())[-_MAX_HEADERS:], _HEADERS, orient="row")

    def find(self, path: Path, stream: Stream, has_ended: bool) -> LogStart | bool:
        """Without a start, whether the file may yet turn out to be a log."""
        zeros, head = _after_zeros(stream)
        log = _ROTATION.sub("", path.name)
        for header in dict.fromkeys([b"", self._headers.get(log, b"")]):
            text = self._with_last_line(replace(stream, head=header + head), has_ended)
            if not (table := log_table(text, self._layouts)):
                continue
            start, first_row = table.start, FIRST_ROW.search(text.head, table.start.offset)
            if not header and start.header.syntax != "json":
                self._headers[log] = head[: start.offset]
            if not first_row:
                return True
            if header and not _has_row_of(start.header, text.head[len(header) :]):
                break
            offset, line = (0, 1) if header else (start.offset, start.line)
            table = replace(table, start=replace(start, offset=zeros + offset, line=line))
            return LogStart(table, text.head[len(header) : first_row.end()], zeros)
        return not FIRST_ROW.search(head) and b"\0" not in head

    def _with_last_line(self, stream: Stream, has_ended: bool) -> Stream:
        """A log is known by its first row, which may also be its last and lack a line feed."""
        last_line = stream.head.rpartition(b"\n")[2]
        if last_line and len(stream.head) < HEAD_BYTES:
            ended = replace(stream, head=stream.head + b"\n")
            table = log_table(ended, self._layouts)
            if table and is_whole_record(last_line, header := table.start.header):
                return ended if has_ended or header.syntax == "json" else stream
        return stream


def _after_zeros(stream: Stream) -> tuple[int, bytes]:
    """How many zero bytes come first, and the head of what follows them."""
    if not stream.head.startswith(b"\0"):
        return 0, stream.head
    zeros = 0
    with stream.open() as file:
        while chunk := file.read(HEAD_BYTES):
            if chunk != bytes(len(chunk)):
                head = chunk.lstrip(b"\0")
                return zeros + len(chunk) - len(head), head + file.read(HEAD_BYTES - len(head))
            zeros += len(chunk)
    return zeros, b""


def _has_row_of(header: Header, text: bytes) -> bool:
    """The first line may be the second half of one that was being written."""
    return any(is_whole_record(line, header) for line in text.split(b"\n", 3)[:3])
