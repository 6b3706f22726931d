"""An open file of a log, which may grow, or be overwritten, while it is read."""

import os
import time
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast
from zlib import crc32

from tocsin.records.tally import Tally
from tocsin.sensor.live.lines import Lines, Position
from tocsin.sensor.live.log_starts import LogStart
from tocsin.sources.tabular.blocks import MAX_LINE_BYTES, TextBlock

_IDLE_SECONDS = 3600


def is_idle(status: os.stat_result) -> bool:
    """Whether the file's writer has stopped, and not merely paused between two writes."""
    return abs(time.time() - status.st_mtime) > _IDLE_SECONDS


class OpenLog(Lines):
    def __init__(self, path: Path, start: LogStart, position: Position) -> None:
        table, opening, self._opening_offset = start.table, start.opening, start.opening_offset
        super().__init__(
            table, position, origin=crc32(opening) | 1
        )  # Even ones are in `duplicates`.
        self.path, self._opening = path, opening.removesuffix(b"\n")
        self.at_end = False
        self.grew = time.monotonic()
        self._file: BinaryIO = table.stream.open()
        self.is_plain = self._file.seekable()
        self.status = os.fstat(self._file.fileno()) if self.is_plain else path.stat()
        self._was_idle = is_idle(self.status)
        if self.is_plain:
            self._file.seek(position.offset)
        else:
            for done in range(0, position.offset, MAX_LINE_BYTES):
                self._file.read(min(MAX_LINE_BYTES, position.offset - done))

    @property
    def was_overwritten(self) -> bool:
        if not self.is_plain:
            return False
        file = cast(BufferedReader, self._file).raw  # The buffer may hold what is gone.
        place = file.tell()
        file.seek(self._opening_offset, os.SEEK_SET)
        opening = file.read(len(self._opening))
        file.seek(place, os.SEEK_SET)
        return opening != self._opening

    @property
    def has_unread(self) -> bool:
        if not self.is_plain:
            return not self.at_end
        return os.fstat(self._file.fileno()).st_size > self._file.tell()

    @property
    def has_ended(self) -> bool:
        is_still = is_idle(os.fstat(self._file.fileno())) if self.is_plain else self._was_idle
        return self.at_end and is_still

    def read(self, size: int, tally: Tally) -> list[TextBlock]:
        """The whole lines among the next bytes, and a last one that needs no line feed."""
        chunk = self._file.read(size)
        self.at_end = len(chunk) < size
        if not (chunk or self.rest) or self.was_overwritten:
            return []
        if chunk:
            self.grew = time.monotonic()
        blocks = self.blocks(chunk, tally)
        is_json = self.table.start.header.syntax == "json"
        if self.at_end and self.rest_looks_whole and (is_json or self.has_ended):
            blocks += self.last_block()
        return blocks

    def leave(self, tally: Tally) -> None:
        """For a file that has been read to its end, and is not expected to grow."""
        if self.rest and not (self.is_plain or self.has_ended):
            return  # An archive may still be being written. It is opened again once it is quiet.
        if self.rest.strip() and not self.rest.startswith(b"#"):
            tally.skip("unfinished_line", where=self.where)
        if not self.is_plain:
            self.position.packed_bytes = self.status.st_size

    def close(self) -> None:
        self._file.close()
