"""Reads and decompresses a pipe on a thread, so that the sensor never blocks on it."""

import io
import os
from functools import partial
from threading import Condition
from typing import BinaryIO

from tocsin.records.tally import Tally
from tocsin.sensor.background import in_background
from tocsin.sensor.live.source import POLL_SECONDS
from tocsin.sources.format import HEAD_BYTES
from tocsin.sources.opening.byte_streams import Pipe
from tocsin.sources.opening.decompression import Decompressing, Unpacked, decompressor_for

_SIGNATURE_BYTES = 10
_STEP_BYTES, _MAX_BUFFER_BYTES = 1 << 18, 1 << 23


class PipeReader:
    name = "standard input"

    def __init__(self, descriptor: int, tally: Tally) -> None:
        self._tally = tally
        self._buffer = bytearray()
        self._condition = Condition()
        self.is_closed = False  # No more will come, though some may still be held.
        in_background("pipe", partial(self._fetch, os.dup(descriptor)))

    @property
    def ended(self) -> bool:
        return self.is_closed and not self._buffer

    def head(self, known: int) -> bytes:
        """The first bytes, left in place. It waits a moment for more than are `known`."""
        with self._condition:
            self._condition.wait_for(
                lambda: len(self._buffer) > known or self.is_closed, POLL_SECONDS
            )
            return bytes(self._buffer[:HEAD_BYTES])

    def take(self, max_bytes: int) -> bytearray:
        """Buffered bytes. If there are none, it waits for up to POLL_SECONDS."""
        with self._condition:
            self._condition.wait_for(lambda: self._buffer or self.is_closed, POLL_SECONDS)
            taken = self._buffer[:max_bytes]
            del self._buffer[:max_bytes]
            self._condition.notify_all()
            return taken

    def close(self) -> None:
        with self._condition:
            self.is_closed = True
            self._condition.notify_all()

    def _fetch(self, descriptor: int) -> None:
        try:
            with os.fdopen(descriptor, "rb") as file, self._unpacked(file) as content:
                while chunk := content.read(_STEP_BYTES):
                    with self._condition:
                        self._condition.wait_for(
                            lambda: len(self._buffer) < _MAX_BUFFER_BYTES or self.is_closed
                        )
                        if self.is_closed:
                            return
                        self._buffer += chunk
                        self._condition.notify_all()
        finally:
            self.close()

    def _unpacked(self, file: BinaryIO) -> Unpacked:
        def damaged(position: int) -> None:
            self._tally.skip("damaged_archive", where=f"{self.name}, byte {position:,}")

        signature = file.read(_SIGNATURE_BYTES)
        content: io.RawIOBase = Pipe(signature, file)
        errors: tuple[type[Exception], ...] = (EOFError, OSError)
        if decompressor := decompressor_for(signature):
            content = Decompressing(io.BufferedReader(content), decompressor[0])
            errors += decompressor[1:]
        return Unpacked(content, errors, damaged, check_size=lambda size: None)
