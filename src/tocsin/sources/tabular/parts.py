"""Parses a block of a format that has several kinds of row, each with a layout of its own."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from tocsin.sources.tabular.blocks import TextBlock
from tocsin.sources.tabular.layout import Layout, Records, joined_records
from tocsin.sources.tabular.rows import Rows, Skip
from tocsin.sources.tabular.syntax import lines_of
from tocsin.sources.tabular.times import Clock


@dataclass
class Parts:
    """Offers the rows to each layout in turn. The first usually takes them all."""

    layout: Layout
    block: TextBlock
    clock: Clock
    sound: int = 0
    skips: list[Skip] = field(default_factory=list)

    def records(self) -> Records:
        found = []
        left = pl.int_range(self.block.lines, dtype=pl.UInt32, eager=True)
        for layout in self._in_turn():
            if (rows := self._offered(layout, left)) is None:
                continue
            found.append(rows.records())
            self.sound += rows.sound
            self.skips += rows.skips
            unseen = (
                left.clear()
                if rows.among is None
                else left.filter(~left.is_in(rows.among.implode()))
            )
            if (left := unseen.append(rows.unwanted).sort()).is_empty():
                break
        return joined_records(found)

    def _in_turn(self) -> tuple[Layout, ...]:
        """The main layout always has a turn, in which it counts the lines that are no record."""
        main, header, text = self.layout, self.block.header, self.block.text
        if header.syntax == "json":
            first_line = lines_of(text[: text.find(b"\n") + 1])
            is_first = first_line.str.contains(main.cue(header)).any()
        else:
            is_first = main.has_cue(header)
        return (main, *main.parts()) if is_first else (*main.parts(), main)

    def _offered(self, layout: Layout, left: pl.Series) -> Rows | None:
        block = self.block
        if block.header.syntax != "json":
            if layout is not self.layout and not layout.has_cue(block.header):
                return None
        elif layout is not self.layout:
            lines = self._lines if len(left) == block.lines else self._lines.gather(left)
            left = left.filter(lines.str.contains(layout.cue(block.header)))
        if len(left) == block.lines:
            return Rows(layout, block, self.clock)
        if left.is_empty():
            return None
        excerpt = None
        if block.header.syntax == "json":
            text = self._lines.gather(left).str.join("\n").cast(pl.Binary).item() + b"\n"
            excerpt = replace(block, text=text, lines=len(left))
        return Rows(layout, block, self.clock, among=left, excerpt=excerpt)

    @cached_property
    def _lines(self) -> pl.Series:
        return lines_of(self.block.text)
