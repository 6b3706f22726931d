"""Parses the blocks of one format in parallel, with the same result as in sequence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tocsin.errors import TocsinError
from tocsin.parallel import in_parallel
from tocsin.sources.format import Reading
from tocsin.sources.tabular.blocks import TextBlock
from tocsin.sources.tabular.layout import Layout, Records
from tocsin.sources.tabular.parts import Parts
from tocsin.sources.tabular.rows import Rows
from tocsin.sources.tabular.times import AmbiguousDate, Clock

MAX_THREADS = 8  # Each holds a block, and Polars has threads of its own.


@dataclass
class BlockParser:
    """Damaged rows are left out, counted and located."""

    layout: Layout
    reading: Reading
    rows: int = 0  # Sound rows so far.
    first_fault: str | None = None  # As a sentence.
    day_first: bool | None = None  # As the dates so far have it.
    repeated_hour: dict[str, int] = field(default_factory=dict)  # As `Clock` keeps it.

    def parse(self, block: TextBlock) -> Records:
        rows = self._rows(block)
        rows.clock.repeated_hour.update(self.repeated_hour)
        try:
            return self._accepted(rows, rows.records())
        except AmbiguousDate as error:
            raise TocsinError(
                f'{block.where(0)}: in dates like "{error}" the day cannot be told from the '
                "month. Save them with the year first, as in 2024-01-31."
            ) from error

    def parse_all(self, blocks: Iterable[TextBlock]) -> Iterator[Records]:
        threads = min(self.reading.threads, MAX_THREADS)
        for rows, records in in_parallel(_attempt, map(self._rows, blocks), threads):
            # An earlier block may since have shown how the dates read.
            is_stale = {rows.clock.day_first, self.day_first} == {True, False}
            is_stale |= bool(rows.clock.repeated_hour and self.repeated_hour)
            if records is None or is_stale:
                yield self.parse(rows.block)
            else:
                yield self._accepted(rows, records)

    def _rows(self, block: TextBlock) -> Rows | Parts:
        clock = Clock(self.reading.timezone, self.layout.day_first, self.day_first)
        return (Parts if self.layout.parts() else Rows)(self.layout, block, clock)

    def _accepted(self, rows: Rows | Parts, records: Records) -> Records:
        self.rows += rows.sound
        if rows.clock.day_first is not None:
            self.day_first = rows.clock.day_first
        for sentence in records.warnings:
            self.reading.tally.warn(sentence)
        if rows.clock.repeated_hour:
            self.repeated_hour = rows.clock.repeated_hour
            self.reading.tally.warn(
                f"Some times fall in the hour that {self.reading.timezone} has twice each autumn. "
                "They were placed by the order of the rows, or else in the first of the two."
            )
        for skip in rows.skips:
            self.reading.tally.skip(skip.reason, skip.count, skip.where)
            if skip.fault and not self.first_fault:
                self.first_fault = f"{skip.where}: {skip.fault}."
        return records


def _attempt(rows: Rows | Parts) -> tuple[Rows | Parts, Records | None]:
    try:
        return rows, rows.records()
    except AmbiguousDate:
        return rows, None
