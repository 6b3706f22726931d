"""Reads plain tables: CSV, JSON lines, Parquet, ARFF and KDD's files."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading, Stream
from tocsin.sources.inputs import Inputs
from tocsin.sources.opening.frames import slices, table_errors
from tocsin.sources.plain import kdd
from tocsin.sources.plain.column_types import (
    ends_with_totals,
    settle_types,
    starts_with_units,
    with_numbers,
)
from tocsin.sources.plain.headers import arff_start, is_arff, text_start
from tocsin.sources.recognition import OpenInputs, open_inputs, refusal
from tocsin.sources.tabular.blocks import TextBlock, stream_blocks
from tocsin.sources.tabular.header import Start, plain
from tocsin.sources.tabular.syntax import split
from tocsin.sources.temporary.files import reopenable
from tocsin.sources.traffic_filter import TrafficFilter

_UNKNOWN = "is not a table in CSV, JSON lines, Parquet or ARFF. Text must be UTF-8."


def read_table(inputs: Inputs | OpenInputs, reading: Reading) -> pl.DataFrame:
    """The rows of all inputs, in order. Columns of numbers are numeric, and the rest are text."""
    table = pl.concat(_frames(inputs, reading, _File.whole), how="diagonal_relaxed")
    return table.drop(column.name for column in table if _is_margin(column))


def table_parts(inputs: Inputs | OpenInputs, reading: Reading) -> Iterator[pl.DataFrame]:
    """The same rows, a block at a time. A column that has once been text stays text."""
    return _frames(inputs, reading, _File.parts)


def refuse_narrowing(reading: Reading) -> None:
    if TrafficFilter.of(reading):
        raise TocsinError("--since, --until and --host narrow traffic, not a plain table.")


@dataclass(frozen=True)
class _File:
    stream: Stream
    tally: Tally
    start: Start | None = None  # Of text.
    is_arff: bool = False
    is_kdd: bool = False

    @classmethod
    def of(cls, stream: Stream, tally: Tally) -> "_File | None":
        if stream.table is not None:
            return cls(stream, tally)
        if is_arff(stream.head):
            stream = reopenable(stream)
            return cls(stream, tally, arff_start(stream), is_arff=True)
        start = text_start(stream.head)
        if start is None or start.header.names[:2] == ("column_1", "column_2"):
            for layout in kdd.LAYOUTS:
                if known := layout.start(stream.head):
                    return cls(stream, tally, known, is_kdd=True)
        return cls(stream, tally, start) if start else None

    def whole(self) -> Iterator[pl.DataFrame]:
        if self.start is None:
            yield from self.parts()
            return
        separator, blocks = self.start.header.separator, list[pl.DataFrame]()
        for text in self._texts(self.start):
            blocks.append(with_numbers(text, separator, _textual(blocks[-1]) if blocks else ()))
        if blocks:
            table = pl.concat(blocks, how="vertical_relaxed")
            yield settle_types(table, separator, (), self.stream.name, self.tally)

    def parts(self) -> Iterator[pl.DataFrame]:
        if self.start is None:
            assert self.stream.table is not None
            yield from (frame for _, frame in slices(self.stream.table, self.stream.name))
            return
        separator, textual = self.start.header.separator, list[str]()
        for text in self._texts(self.start):
            part = with_numbers(text, separator, textual)
            yield (part := settle_types(part, separator, textual, self.stream.name, self.tally))
            textual = _textual(part)

    def _texts(self, start: Start) -> Iterator[pl.DataFrame]:
        """The records, with every column as text."""
        header = start.header
        for number, block in enumerate(stream_blocks(self.stream, start)):
            if block.header != header:
                raise TocsinError(f"{block.where(0)}: another table begins here.")
            text = _records(_as_csv(block) if self.is_arff else block, self.tally)
            if number == 0 and header.separator and starts_with_units(text, header.separator):
                self.tally.skip("row_of_units", where=block.where(0))
                text = text[1:]
            if ends_with_totals(text):
                self.tally.skip("row_of_totals", where=block.where(block.lines - 1))
                text = text[:-1]
            if self.is_kdd:
                text = text.with_columns(pl.col("^label$").str.strip_suffix("."))
            yield text


def _frames(
    inputs: Inputs | OpenInputs, reading: Reading, read: Callable[[_File], Iterator[pl.DataFrame]]
) -> Iterator[pl.DataFrame]:
    refuse_narrowing(reading)
    opened, tally, first = open_inputs(inputs, reading), reading.tally, None
    for file in _files(opened, tally):
        tally.formats["table"] += 1
        with table_errors(file.stream.name):
            for frame in filter(len, read(file)):
                first = frame.head(1) if first is None else first
                tally.read["rows"] += frame.height
                yield _named_like(first, frame, file.stream.name)
    if first is None:
        raise TocsinError(f"{opened.name} has no rows. {tally.sentence()}")


def _files(opened: OpenInputs, tally: Tally) -> Iterator[_File]:
    for given in opened.inputs:
        files = [_File.of(stream, tally) for stream in given.streams]
        if not any(files):
            raise TocsinError(refusal(given.streams, _UNKNOWN))
        for stream, file in zip(given.streams, files, strict=True):
            if file:
                yield file
            else:
                tally.skip("unrecognised_file", where=stream.name)


def _named_like(first: pl.DataFrame, frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Names may differ in case and punctuation."""
    lacking = {plain(column): column for column in first.columns if column not in frame}
    others = [column for column in frame.columns if column not in first]
    frame = frame.rename({column: lacking.pop(plain(column), column) for column in others})
    odd = [*frame.drop(first.columns, strict=False), *first.drop(frame.columns, strict=False)]
    if names := [column.name for column in odd if not _is_margin(column)]:
        raise TocsinError(f'{name} differs from the first table in column "{min(names)}".')
    return frame.select(
        name if name in frame else pl.lit(None).alias(name) for name in first.columns
    )


def _textual(table: pl.DataFrame) -> list[str]:
    return table.select(pl.col(pl.String)).columns


def _is_margin(column: pl.Series) -> bool:
    """A column without a name or values, as a separator at the end of each line makes."""
    return column.name.startswith("column_") and not column.count()


def _as_csv(block: TextBlock) -> TextBlock:
    """ARFF has comments, and single quotes."""
    return replace(block, text=re.sub(rb"(?m)^%.*", b"", block.text).replace(b"'", b'"'))


def _records(block: TextBlock, tally: Tally) -> pl.DataFrame:
    """A damaged record stays, without its values, so that later rows keep their positions."""
    lines = split(block, dict.fromkeys(block.header.names, pl.String()))
    frame = lines.frame
    # Rows of bare separators, and the header of a second file joined to the first.
    is_header = pl.all_horizontal(
        pl.col(name).str.strip_chars().eq_missing(name) for name in frame.columns[:2]
    )
    is_row = frame.select(~pl.all_horizontal(pl.all().is_null()) & ~is_header).to_series()
    if lines.broken is None or lines.filler is None:
        return frame.filter(is_row)
    if len(broken := lines.broken.arg_true()):
        tally.skip("damaged_line", len(broken), block.where(broken[0]))
    is_record = frame.select(2 * pl.sum_horizontal(pl.all().is_not_null()) > frame.width)
    is_row &= ~lines.filler & (~lines.broken | is_record.to_series())
    return frame.select(pl.when(~lines.broken).then(pl.all())).filter(is_row)
