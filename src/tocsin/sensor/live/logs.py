"""Logs that are still being written."""

import time
from collections.abc import Iterator
from pathlib import Path

from tocsin.records.batch import Batch
from tocsin.sensor.live.copies import Copies
from tocsin.sensor.live.log_files import LogFiles
from tocsin.sensor.live.log_source import BLOCK_BYTES, LogSource
from tocsin.sensor.live.source import PATIENCE
from tocsin.sources.format import Reading
from tocsin.state.checkpoint import Tables
from tocsin.state.directory import State

_LAST_CALL_SECONDS = 5
_MARKS = "logs/marks"


class Logs(LogSource):
    resumes = True

    def __init__(self, path: Path, reading: Reading, state: State) -> None:
        super().__init__(reading, bookmark := state.checkpoint.bookmark())
        self.name = f"the logs at {path}"
        self._files = LogFiles(path, reading, bookmark.get(_MARKS))
        self._copies = Copies(self._files, state.flows, reading.tally)

    def __exit__(self, *error: object) -> None:
        self._files.close()

    def take(self) -> list[Batch]:
        batches = self._read()
        if not self._files.is_behind:
            time.sleep(PATIENCE)
        return batches

    def finish(self) -> Iterator[Batch]:
        """Read on for a moment, so that a stop just after a write leaves nothing unjudged."""
        self._files.look_again()
        last_call = time.monotonic() + _LAST_CALL_SECONDS
        yield from self._read()
        while self._files.is_behind and time.monotonic() < last_call:
            yield from self._read()

    def bookmark(self) -> Tables:
        return self._waiting() | {_MARKS: self._files.marks()}

    def _read(self) -> list[Batch]:
        return [
            self._copies.new(batch, log)
            for log, blocks in self._files.read(BLOCK_BYTES)
            for batch in self._parsed(log, blocks)
        ]
