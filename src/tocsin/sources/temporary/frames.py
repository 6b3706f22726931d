"""Frames set aside in a temporary file, to be read back one by one."""

import os
from contextlib import suppress
from tempfile import TemporaryFile
from threading import Lock
from typing import NamedTuple

import polars as pl

from tocsin.sources.temporary.files import room_to_keep


class Extent(NamedTuple):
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

    def append(self, frame: pl.DataFrame) -> Extent:
        # A stream is made on this thread. Arrow's file format costs a small frame twice as much.
        encoded = frame.write_ipc_stream(None, compression="lz4").getbuffer()
        with self._lock, room_to_keep(self._what):
            extent = Extent(self._file.seek(0, os.SEEK_END), self._file.write(encoded), len(frame))
            self._file.flush()
        return extent

    def read(self, extent: Extent) -> pl.DataFrame:
        with self._lock:
            self._file.seek(extent.offset)
            encoded = self._file.read(extent.size)
        return pl.read_ipc_stream(encoded)

    def close(self) -> None:
        with suppress(OSError):  # Closing tries again to write what found no room.
            self._file.close()
