"""The bytes of a pipe, unpacked and fetched on a thread, so that no reader waits for long."""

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
_STEP_BYTES, _MAX_HELD_BYTES = 1 << 18, 1 << 23


class PipeReader:
    name = "standard input"

    def __init__(self, descriptor: int, tally: Tally) -> None:
        self._tally = tally
        self._held = bytearray()
        self._turn = Condition()
        self.is_shut = False  # No more will come, though some may still be held.
        in_background("pipe", partial(self._fetch, os.dup(descriptor)))

    @property
    def ended(self) -> bool:
        return self.is_shut and not self._held

    def head(self, known: int) -> bytes:
        """The first bytes, left in place. It waits a moment for more than are `known`."""
        with self._turn:
            self._turn.wait_for(lambda: len(self._held) > known or self.is_shut, POLL_SECONDS)
            return bytes(self._held[:HEAD_BYTES])

    def take(self, most: int) -> bytearray:
        """What has come. Without any, it waits a moment."""
        with self._turn:
            self._turn.wait_for(lambda: self._held or self.is_shut, POLL_SECONDS)
            taken = self._held[:most]
            del self._held[:most]
            self._turn.notify_all()
            return taken

    def close(self) -> None:
        with self._turn:
            self.is_shut = True
            self._turn.notify_all()

    def _fetch(self, descriptor: int) -> None:
        try:
            with os.fdopen(descriptor, "rb") as file, self._unpacked(file) as content:
                while chunk := content.read(_STEP_BYTES):
                    with self._turn:
                        self._turn.wait_for(
                            lambda: len(self._held) < _MAX_HELD_BYTES or self.is_shut
                        )
                        if self.is_shut:
                            return
                        self._held += chunk
                        self._turn.notify_all()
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
