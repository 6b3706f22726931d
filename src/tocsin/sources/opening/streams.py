"""Opens files, pipes and tables in memory as streams, and reports how much has been read."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tocsin.errors import TocsinError
from tocsin.sources.format import HEAD_BYTES, Reading, Stream
from tocsin.sources.inputs import STANDARD_INPUT, Input, files_named
from tocsin.sources.opening.byte_streams import Pipe, ReportingFile
from tocsin.sources.opening.frames import lazy_frame
from tocsin.sources.opening.unpacking import Unpacker, peek_stream


class StreamOpener:
    """Turns inputs into streams, and keeps count of how much of them has been read."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._reached: dict[Path, int] = {}
        self._done = self._total = 0

    def streams(self, item: Input) -> Iterator[Stream]:
        if not isinstance(item, str | os.PathLike):
            yield Stream("the table", b"", io.BytesIO, table=lazy_frame(item))
        elif item == STANDARD_INPUT:
            yield from self._pipe("standard input", sys.stdin.buffer)
        else:
            for path in files_named(item):
                try:
                    yield from self._file(path)
                except OSError as error:
                    raise TocsinError(f"{path}: {error.strerror or error}.") from error

    def _file(self, path: Path) -> Iterator[Stream]:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            yield from self._pipe(str(path), path.open("rb"))
            return
        self._total += status.st_size
        unpacking = Unpacker(self._reading, str(path), lambda: status.st_size)
        stream = peek_stream(str(path), partial(self._open, path))
        yield from unpacking.contents(stream, path)

    def _pipe(self, name: str, file: BinaryIO) -> Iterator[Stream]:
        head = file.read(HEAD_BYTES)
        pipe = Pipe(head, file)
        unpacking = Unpacker(self._reading, name, lambda: pipe.received)
        stream = Stream(name, head, partial(io.BufferedReader, pipe), reopens=False)
        yield from unpacking.contents(stream)

    def _open(self, path: Path) -> BinaryIO:
        if self._reading.progress is None:
            return path.open("rb")
        return io.BufferedReader(ReportingFile(path, partial(self._report, path)))

    def _report(self, path: Path, position: int) -> None:
        step = position - self._reached.get(path, 0)
        if step > 0 and self._reading.progress:
            self._reached[path] = position
            self._done += step
            self._reading.progress(self._done, self._total)
