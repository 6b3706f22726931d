"""Standard input: a capture or a log, told apart by its first bytes."""

from collections.abc import Iterator
from io import BytesIO
from threading import Event

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.sensor.live.lines import Lines, Position, log_layouts, log_table
from tocsin.sensor.live.log_source import BLOCK_BYTES, LogSource
from tocsin.sensor.live.pipe_reader import PipeReader
from tocsin.sensor.live.source import Source
from tocsin.sources.duplicates.rows import without_origins
from tocsin.sources.format import HEAD_BYTES, Reading, Stream
from tocsin.sources.readers import captures
from tocsin.sources.tabular.blocks import TextBlock
from tocsin.sources.tabular.table import LogTable


def piped_source(pipe: PipeReader, reading: Reading, stop: Event) -> Source | None:
    """Wait until enough has come to tell. There is none if the sensor is stopped before that."""
    head, layouts = b"", log_layouts(reading)
    while not stop.is_set():
        is_all, head = pipe.is_closed, pipe.head(len(head))
        if captures.recognises(head, reading):
            from tocsin.sensor.live.packets import PipedCapture

            return PipedCapture(pipe, reading)
        if table := log_table(Stream(pipe.name, head + b"\n" * is_all, BytesIO), layouts):
            return PipedLog(pipe, table, reading)
        if is_all and not head:
            raise TocsinError(f"{pipe.name} is empty.")
        if is_all or len(head) >= HEAD_BYTES:
            raise TocsinError(
                f"{pipe.name} is neither a capture nor a log with a record on each line. "
                "`tocsin detect --state` reads the other formats."
            )
    return None


class PipedLog(LogSource):
    def __init__(self, pipe: PipeReader, table: LogTable, reading: Reading) -> None:
        super().__init__(reading, {})
        self.name, self._pipe = pipe.name, pipe
        self._lines = Lines(table, Position(table.start.offset, table.start.line))
        pipe.take(table.start.offset)
        reading.tally.formats[table.layout.name] += 1

    def __exit__(self, *error: object) -> None:
        self._pipe.close()

    def take(self) -> list[Batch]:
        chunk = bytes(self._pipe.take(BLOCK_BYTES))
        self.ended = self._pipe.ended
        return self._batches(self._lines.blocks(chunk, self._reading.tally))

    def snapshot(self) -> tuple[list[Batch], list[Batch]]:
        finished, unfinished = super().snapshot()
        return finished, [*unfinished, *map(without_origins, self._held_previews())]

    def finish(self) -> Iterator[Batch]:
        has_ended = self.ended
        self._pipe.close()
        while not self.ended:
            yield from self.take()
        if has_ended:  # A last line may lack its line feed. After a stop, it may lack more.
            yield from self._batches(self._lines.last_block())
        yield from self._flush()

    def _batches(self, blocks: list[TextBlock]) -> list[Batch]:
        return list(map(without_origins, self._parsed([(self._lines.table.layout, blocks)])))
