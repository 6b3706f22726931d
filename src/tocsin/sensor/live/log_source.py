"""Turns the lines of logs into batches, though a flow's name or answer lies in another line."""

from collections.abc import Iterable

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.sensor.live.source import Source
from tocsin.sensor.live.unpaired_records import UnpairedRecords
from tocsin.sources.duplicates.rows import without_origins
from tocsin.sources.format import Reading
from tocsin.sources.tabular.blocks import TextBlock
from tocsin.sources.tabular.layout import Layout, Records
from tocsin.sources.tabular.linking import Linker
from tocsin.sources.tabular.parser import BlockParser
from tocsin.sources.tabular.times import check_zone
from tocsin.state.checkpoint import Tables

BLOCK_BYTES = 1 << 23
_HALVES = "logs/halves"


class LogSource(Source):
    """What waits for a later line is held in plain tables, so that it can outlast a crash."""

    def __init__(self, reading: Reading, bookmark: Tables) -> None:
        check_zone(reading.timezone)
        self._reading = reading
        self._parsers: dict[Layout, BlockParser] = {}
        self._halves = UnpairedRecords(bookmark.get(_HALVES))
        self._linker = Linker(reading.tally, bookmark)
        self._with_whole_flows: set[Layout] = set()

    def cut(self) -> tuple[list[Batch], list[Batch]]:
        return (
            [*self._halves.release(), without_origins(self._linker.stale())],
            [*self._halves.preview(), without_origins(self._linker.unfinished())],
        )

    def metrics(self) -> dict[str, float]:
        return {"evicted_flows_total": self._halves.released_early}

    def _waiting(self) -> Tables:
        return {_HALVES: self._halves.held()} | self._linker.tables()

    def _give_up_waiting(self) -> list[Batch]:
        return [*self._halves.drain(), without_origins(self._linker.give_up())]

    def _parsed(self, runs: Iterable[tuple[Layout, Iterable[TextBlock]]]) -> list[Batch]:
        """The flows and events have an `origin`. Those of one call get each other's notes."""
        parsed, tally = [], self._reading.tally
        for layout, blocks in runs:
            parser = self._parsers.setdefault(layout, BlockParser(layout, self._reading))
            for block in blocks:
                tally.read["lines"] += block.lines
                try:
                    parsed.append((records := parser.parse(block), layout))
                except TocsinError as error:
                    tally.skip("unreadable_line", block.lines, block.where(0))
                    tally.warn(str(error))
                else:
                    self._linker.note(records)
        return [batch for records, layout in parsed for batch in self._assembled(records, layout)]

    def _assembled(self, records: Records, layout: Layout) -> list[Batch]:
        batches = [self._linker.linked(records)]
        if batches[0].flows.height:
            self._with_whole_flows.add(layout)
        if records.one_way is None:
            return batches
        if layout in self._with_whole_flows:  # Suricata can log each flow both ways.
            self._reading.tally.skip("repeated_flow", records.one_way.height)
            if len(self._parsers) == 1:  # Then all that are held are its own.
                self._halves = UnpairedRecords(None)
            return batches
        return batches + self._halves.add(records.one_way)
