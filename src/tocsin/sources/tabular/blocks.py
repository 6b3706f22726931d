"""Cuts streams of text into blocks of whole lines, and gathers small files into one block."""

import io
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.sources.format import HEAD_BYTES, Stream
from tocsin.sources.tabular.header import Header, Start, after_zeek_comment

BLOCK_BYTES = 1 << 24  # At most.
BLOCK_LINES = 1 << 17  # About. Fewer would cost more in calls to Polars than in work.
MAX_LINE_BYTES = 1 << 24


@dataclass(frozen=True)
class Place:
    """Where a run of a block's rows comes from."""

    name: str
    line: int = 1  # Of the run's first row.
    origin: int = 0  # The stream's position among those that are read together.
    row: int = 0  # The run's first row in the block.


@dataclass(frozen=True)
class TextBlock:
    header: Header
    text: bytes  # Whole lines, each with its line feed.
    lines: int
    places: tuple[Place, ...]
    frame: pl.DataFrame | None = None  # In place of text, the rows of a table that has columns.

    def is_like(self, other: "TextBlock") -> bool:
        """Whether the two can be parsed as one."""
        if self.frame is None or other.frame is None:
            return self.header == other.header
        return self.header == other.header and self.frame.dtypes == other.frame.dtypes

    def where(self, row: int) -> str:
        place = self.places[bisect_right([place.row for place in self.places], row) - 1]
        is_lines = self.header.one_per_line and self.frame is None
        return f"{place.name}, {'line' if is_lines else 'record'} {place.line + row - place.row:,}"


def occurrences(text: bytes, character: str) -> int:
    """Count one byte, several times faster than bytes.count does."""
    array, step = np.frombuffer(text, np.uint8), 1 << 18
    parts = (array[start : start + step] for start in range(0, len(array), step))
    return sum(int(np.count_nonzero(part == ord(character))) for part in parts)


class BlockSplitter:
    """Turns the text of one stream, given in runs of whole lines, into blocks."""

    def __init__(self, header: Header, place: Place) -> None:
        self._header, self._place, self._envelope = header, place, header.envelope

    def blocks(self, text: bytes) -> Iterator[TextBlock]:
        """Zeek's comments are left out, and each #fields line among them starts a new table."""
        start = 0
        if self._envelope and text:
            text = self._envelope.unwrap(text)
        while self._header.syntax == "zeek" and (comment := _next_comment(text, start)) >= 0:
            yield from self._block(text[start:comment])
            start = text.index(b"\n", comment) + 1
            self._header = after_zeek_comment(self._header, text[comment:start])
            self._advance(1)
        yield from self._block(text[start:])

    def _block(self, text: bytes) -> Iterator[TextBlock]:
        if text:
            lines = occurrences(text, "\n")
            yield TextBlock(self._header, text, lines, (self._place,))
            self._advance(lines)

    def _advance(self, lines: int) -> None:
        self._place = replace(self._place, line=self._place.line + lines)


def _next_comment(text: bytes, start: int) -> int:
    mark = text.find(b"#", start)  # One byte is found much faster than two.
    if mark <= start:
        return mark
    return text.find(b"\n#", mark - 1) + 1 or -1


def without_footers(block: TextBlock, opening: bytes) -> TextBlock:
    """Leave out each summary: the line that begins with `opening`, and the two after it."""
    near = block.text.find(opening[-1:])  # One byte is found much faster than a word.
    if near < 0 or (end := block.text.find(opening, max(near - len(opening), 0))) < 0:
        return block
    if end and block.text[end - 1 : end] == b"\n" and block.text.count(b"\n", end) <= 3:
        return replace(
            block, text=block.text[:end], lines=block.lines - block.text.count(b"\n", end)
        )
    footer = re.compile(rb"(?m)^%b.*\n.*\n.*" % opening)
    return replace(block, text=footer.sub(b"\n\n", block.text))


def stream_blocks(stream: Stream, start: Start, origin: int = 0) -> Iterator[TextBlock]:
    header = start.header
    chunks = _chunks(stream, start)
    if not header.one_per_line:
        from tocsin.sources.tabular.json_arrays import one_record_per_line

        chunks = one_record_per_line(chunks)
    elif b"\n" not in stream.head and b"\r" in stream.head:
        chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)
    cutter = BlockSplitter(
        header, Place(stream.name, start.line if header.one_per_line else 1, origin)
    )
    for text in _whole_lines(chunks, stream.name, quoted=header.syntax == "delimited"):
        yield from cutter.blocks(text)


def coalesce_blocks(blocks: Iterable[TextBlock]) -> Iterator[TextBlock]:
    """Join small blocks that have one header, since a call to Polars costs as much as many rows."""
    waiting: list[TextBlock] = []
    size = lines = 0
    for block in blocks:
        if waiting and not block.is_like(waiting[0]):
            yield _join_blocks(waiting)
            waiting, size, lines = [], 0, 0
        waiting.append(block)
        size, lines = size + len(block.text), lines + block.lines
        share = 3 if len(waiting) == 1 else 1  # A block of some size is not worth copying.
        if share * size > BLOCK_BYTES or share * lines > BLOCK_LINES:
            yield _join_blocks(waiting)
            waiting, size, lines = [], 0, 0
    if waiting:
        yield _join_blocks(waiting)


def _join_blocks(blocks: list[TextBlock]) -> TextBlock:
    if len(blocks) == 1:
        return blocks[0]
    places, lines = [], 0
    for block in blocks:
        places.append(replace(block.places[0], row=lines))
        lines += block.lines
    text, frames = (
        b"".join(it.text for it in blocks),
        [it.frame for it in blocks if it.frame is not None],
    )
    frame = pl.concat(frames, rechunk=True) if frames else None
    return TextBlock(blocks[0].header, text, lines, tuple(places), frame)


def _chunks(stream: Stream, start: Start) -> Iterator[bytes]:
    size = BLOCK_BYTES
    if stream.is_small and size > len(stream.head):
        yield stream.head[start.offset :]
        return
    if start.header.one_per_line:
        size = min(size, BLOCK_LINES * (len(stream.head) // (stream.head.count(b"\n") + 1) + 1))
    with stream.open() as file:
        if file.seekable():
            size = _even_block_size(size, file.seek(0, io.SEEK_END))
            file.seek(0)
        file.read(start.offset)
        while chunk := file.read(_to_line_end(file, size) if file.seekable() else size):
            yield chunk


def _even_block_size(size: int, total: int) -> int:
    """An even number of equal blocks keeps threads busy to the end."""
    return total // (2 * (total // (2 * size) + 1)) + 1


def _to_line_end(file: BinaryIO, size: int) -> int:
    """Reading exactly to the end of a line spares copying the block to complete it."""
    position = file.tell()
    file.seek(position + size)
    size += len(file.readline(HEAD_BYTES))
    file.seek(position)
    return size


def _whole_lines(chunks: Iterable[bytes], name: str, quoted: bool) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if len(rest) + (chunk.find(b"\n") if end else len(chunk)) > MAX_LINE_BYTES:
            raise TocsinError(f"{name} has a line longer than {MAX_LINE_BYTES >> 20} MiB.")
        if not end:
            rest += chunk
            continue
        text, rest = rest + chunk[:end], chunk[end:]
        if quoted and (end := _outside_quotes(text)) < len(text):
            text, rest = text[:end], text[end:] + rest
        yield text
    if rest:
        yield rest if rest.endswith(b"\n") else rest + b"\n"


def _outside_quotes(text: bytes) -> int:
    """Where to end a block so as not to cut a quoted cell of several lines."""
    end = len(text)
    quotes = occurrences(text, '"') if b'"' in text else 0
    while quotes % 2 and len(text) - end < 1 << 16:
        start = text.rfind(b"\n", 0, end - 1) + 1
        quotes -= text.count(b'"', start, end)
        end = start
    return len(text) if quotes % 2 else end
