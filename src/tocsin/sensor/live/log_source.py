"""The base of the live sources that read logs.

Rows go through the `Linker`, as those of files do. Only the time of release differs: a file's
`Assembler` can wait for the end of the input, and a live source releases on timeouts.
"""

from collections.abc import Iterable

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.sensor.live.held_events import HeldEvents
from tocsin.sensor.live.source import Source
from tocsin.sensor.live.unpaired_records import UnpairedRecords
from tocsin.sources.duplicates.rows import without_origins
from tocsin.sources.format import Reading
from tocsin.sources.tabular.blocks import TextBlock
from tocsin.sources.tabular.layout import Layout, Records
from tocsin.sources.tabular.linking import Linker, hold_back
from tocsin.sources.tabular.parser import BlockParser
from tocsin.sources.tabular.times import check_zone
from tocsin.state.checkpoint import Tables

BLOCK_BYTES = 1 << 23
_UNPAIRED, _HELD = "logs/halves", "logs/held events"


class LogSource(Source):
    """Rows that wait for a later line are held in plain tables, which the checkpoint saves."""

    def __init__(self, reading: Reading, bookmark: Tables) -> None:
        check_zone(reading.timezone)
        self._reading = reading
        self._parsers: dict[Layout, BlockParser] = {}
        self._unpaired = UnpairedRecords(bookmark.get(_UNPAIRED))
        self._held = HeldEvents(bookmark.get(_HELD))
        self._linker = Linker(reading.tally, bookmark)
        self._with_whole_flows: set[Layout] = set()

    def snapshot(self) -> tuple[list[Batch], list[Batch]]:
        return (
            [*self._unpaired.release(), without_origins(self._linker.stale())],
            [*self._unpaired.preview(), without_origins(self._linker.unfinished())],
        )

    def metrics(self) -> dict[str, float]:
        return {"evicted_flows_total": self._unpaired.released_early}

    def _pending_tables(self) -> Tables:
        return {_UNPAIRED: self._unpaired.held(), _HELD: self._held.saved()} | self._linker.tables()

    def _flush(self) -> list[Batch]:
        rest = [*self._released(everything=True), self._linker.give_up()]
        return [*self._unpaired.drain(), *map(without_origins, rest)]

    def _released(self, everything: bool = False) -> list[Batch]:
        return list(map(self._linker.linked, self._held.release(everything)))

    def _held_previews(self) -> list[Batch]:
        return list(map(self._linker.preview, self._held.peek()))

    def _parsed(self, runs: Iterable[tuple[Layout, Iterable[TextBlock]]]) -> list[Batch]:
        """The flows and events have an `origin`."""
        parsed, tally = [], self._reading.tally
        for layout, blocks in runs:
            parser = self._parsers.setdefault(layout, BlockParser(layout, self._reading))
            for block in blocks:
                tally.read["lines"] += block.lines
                try:
                    records = parser.parse(block)
                except TocsinError as error:
                    tally.skip("unreadable_line", block.lines, block.where(0))
                    tally.warn(str(error))
                else:
                    parsed.append((self._linker.add(records), layout))
        batches = [it for records, layout in parsed for it in self._assembled(records, layout)]
        return batches + self._released()

    def _assembled(self, records: Records, layout: Layout) -> list[Batch]:
        batches = [self._linker.linked(hold_back(records, self._held.add))]
        if batches[0].flows.height:
            self._with_whole_flows.add(layout)
        if records.one_way is None:
            return batches
        if layout in self._with_whole_flows:  # Suricata can log each flow both ways.
            self._reading.tally.skip("repeated_flow", records.one_way.height)
            if len(self._parsers) == 1:  # Then all that are held are its own.
                self._unpaired = UnpairedRecords(None)
            return batches
        return batches + self._unpaired.add(records.one_way)
