"""Logs that are still being written."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sensor.live.duplicates import LiveDeduplicator
from tocsin.sensor.live.log_files import LogFiles
from tocsin.sensor.live.log_source import BLOCK_BYTES, LogSource
from tocsin.sensor.live.source import POLL_SECONDS
from tocsin.sources.format import Reading
from tocsin.sources.tabular.blocks import TextBlock, coalesce_blocks
from tocsin.sources.tabular.layout import Layout
from tocsin.sources.tabular.parser import BlockParser
from tocsin.state.checkpoint import Tables
from tocsin.state.directory import State

_DRAIN_SECONDS = 5


class Logs(LogSource):
    resumes = True

    def __init__(self, path: Path, reading: Reading, state: State) -> None:
        super().__init__(reading, bookmark := state.checkpoint.bookmark())
        self.name = f"the logs at {path}"
        self._files = LogFiles(path, reading, bookmark)
        self._deduplicator = LiveDeduplicator(self._files, state.flows, reading.tally)

    def __exit__(self, *error: object) -> None:
        self._files.close()

    def take(self) -> list[Batch]:
        batches = self._read()
        if not self._files.is_behind:
            time.sleep(POLL_SECONDS)
        return batches

    def snapshot(self) -> tuple[list[Batch], list[Batch]]:
        finished, unfinished = super().snapshot()
        if self._files.are_of_several_tools:
            finished = list(map(self._deduplicator.new, finished))
            unfinished = list(map(self._deduplicator.preview, unfinished))
        previews = (*self._held_previews(), *self._last_lines())
        return finished, [*unfinished, *map(self._deduplicator.preview, previews)]

    def finish(self) -> Iterator[Batch]:
        """Read on for a moment, so that a stop just after a write leaves nothing unjudged."""
        self._files.request_scan()
        deadline = time.monotonic() + _DRAIN_SECONDS
        yield from self._read()
        while self._files.is_behind and time.monotonic() < deadline:
            yield from self._read()
        yield from map(self._deduplicator.new, self._released(everything=True))

    def bookmark(self) -> Tables:
        return self._pending_tables() | self._files.bookmark()

    def problem(self) -> str | None:
        return self._files.problem()

    def _last_lines(self) -> Iterator[Batch]:
        """Without a line feed they are judged as they stand, and read again when more has come."""
        runs: defaultdict[Layout, list[TextBlock]] = defaultdict(list)
        for log in self._files.unended():
            runs[log.table.layout].append(log.preview())
        for layout, blocks in runs.items():
            parser = BlockParser(layout, replace(self._reading, tally=Tally()))
            for block in coalesce_blocks(blocks):
                with suppress(TocsinError):
                    yield self._linker.preview(parser.parse(block))

    def _read(self) -> list[Batch]:
        """New logs that are written alike are parsed together, to save calls to Polars."""
        runs: defaultdict[tuple[Layout, object], list[TextBlock]] = defaultdict(list)
        for log, blocks in self._files.read(BLOCK_BYTES):
            is_new = bool(blocks) and blocks[0].places[0].line == log.table.start.line
            runs[log.table.layout, log.table.start.header if is_new else log.origin] += blocks
        parsed = self._parsed(
            (layout, coalesce_blocks(blocks)) for (layout, _), blocks in runs.items()
        )
        batches = list(map(self._deduplicator.new, parsed))
        self._files.close_finished()
        return batches
