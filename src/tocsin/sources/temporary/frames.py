"""Frames set aside in a temporary file, to be read back one by one."""

import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from threading import Lock
from typing import Generic, NamedTuple, TypeVar

import polars as pl

from tocsin.sources.temporary.files import room_to_keep

Key = TypeVar("Key")

MAX_QUEUED_ROWS = 1 << 16  # In memory.


class FrameLocation(NamedTuple):
    """Where a frame lies in the file."""

    offset: int
    size: int
    rows: int


class FrameFile:
    """Any thread may use it. It has no name, so nothing is left behind if the process is killed."""

    def __init__(self, what: str) -> None:
        """`what` names the contents, for the error when there is no room."""
        self._what, self._lock = what, Lock()
        with room_to_keep(what):
            self._file = TemporaryFile()  # noqa: SIM115

    def append(self, frame: pl.DataFrame) -> FrameLocation:
        # A stream is made on this thread. Arrow's file format costs a small frame twice as much.
        encoded = frame.write_ipc_stream(None, compression="lz4").getbuffer()
        with self._lock, room_to_keep(self._what):
            extent = FrameLocation(
                self._file.seek(0, os.SEEK_END), self._file.write(encoded), len(frame)
            )
            self._file.flush()
        return extent

    def read(self, extent: FrameLocation) -> pl.DataFrame:
        with self._lock:
            self._file.seek(extent.offset)
            encoded = self._file.read(extent.size)
        return pl.read_ipc_stream(encoded)

    def close(self) -> None:
        with suppress(OSError):  # Closing tries again to write what found no room.
            self._file.close()


class FrameQueue(Generic[Key]):
    """Frames that wait in order, each under a key. All but the first few wait on disk."""

    def __init__(self, what: str) -> None:
        self._what, self._rows = what, 0
        self._file: FrameFile | None = None
        self._entries: list[tuple[Key, pl.DataFrame | FrameLocation]] = []

    def put(self, key: Key, frame: pl.DataFrame) -> None:
        self._rows += frame.height
        if frame.height and self._rows > MAX_QUEUED_ROWS:
            if self._file is None:
                self._file = FrameFile(self._what)
                weakref.finalize(self, self._file.close)
            self._entries.append((key, self._file.append(frame)))
        elif frame.height:
            self._entries.append((key, frame))

    def __iter__(self) -> Iterator[tuple[Key, pl.DataFrame]]:
        for key, entry in self._entries:
            if isinstance(entry, pl.DataFrame):
                yield key, entry
            elif self._file:
                yield key, self._file.read(entry)
