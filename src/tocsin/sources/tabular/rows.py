"""Turns one block into a format's records, leaving out the rows that are damaged."""

from dataclasses import dataclass, field, replace
from functools import cache

import polars as pl

from tocsin.records.flow import TIME
from tocsin.sources.corrections import with_tunnels_unjudged, without_absurd_durations
from tocsin.sources.duplicates.within_file import with_duplicate_keys
from tocsin.sources.tabular.blocks import TextBlock, without_footers
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Layout, Records
from tocsin.sources.tabular.syntax import Cells, split
from tocsin.sources.tabular.times import DATE, EPOCH, Clock
from tocsin.sources.tabular.values import ValueType, is_blank


@dataclass(frozen=True)
class Skip:
    reason: str
    count: int
    where: str  # Of the first.
    fault: str = ""  # What is wrong with the first, if it is damaged.


@dataclass
class Rows:
    """The work on one block. It shares nothing with that on others."""

    layout: Layout
    block: TextBlock
    clock: Clock
    among: pl.Series | None = None  # The numbers of the only rows to read.
    excerpt: TextBlock | None = None  # Just those rows, if they could be cut out.
    unwanted: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.UInt32))
    sound: int = 0
    skips: list[Skip] = field(default_factory=list)

    def records(self) -> Records:
        columns = self.layout.columns(self.block.header)
        if not columns:
            return Records()
        written = self._filter_wanted(self._raw_fields(columns).with_columns(self.layout.merged))
        if written.is_empty():
            return Records()
        values = self._values(written, columns)
        self.sound = values.height
        origins = _origins(values, self.block)
        records = self.layout.convert(values.with_columns(origin=origins), self.block.header)
        return self._apply_corrections(records)

    def _apply_corrections(self, records: Records) -> Records:
        flows, one_way = records.flows, records.one_way
        if flows is not None:
            flows = without_absurd_durations(flows)
            flows = flows if self.layout.is_verbatim else with_tunnels_unjudged(flows)
            flows = with_duplicate_keys(flows) if "link" in flows else flows
        if one_way is not None:
            one_way = without_absurd_durations(one_way)
        return replace(records, flows=flows, one_way=one_way)

    def _cells(self, columns: dict[str, str]) -> Cells:
        block = self.excerpt or self.block
        if block.frame is not None:
            return Cells(block.frame)
        if self.layout.footer:
            block = without_footers(block, self.layout.footer)
        types: dict[str, pl.DataType] = {}
        for name, column in columns.items():
            dtype = _parsed_as(self.layout.fields[name].kind, column, block.header)
            types[column] = dtype if types.get(column, dtype) == dtype else pl.String()
        return split(block, types, self.layout.blanks)

    def _raw_fields(self, columns: dict[str, str]) -> pl.DataFrame:
        """Every field as it is written, and the `row`, for the lines that are records."""
        cells = self._cells(columns)
        absent = pl.Series(dtype=pl.String).clear(cells.frame.height)
        written = pl.DataFrame(
            [
                (cells.frame[columns[name]] if name in columns else absent).alias(name)
                for name in self.layout.fields
            ]
        ).with_row_index("row")
        is_offered = pl.Series([True])
        if self.among is not None and self.excerpt:
            written = written.with_columns(row=self.among)
        elif self.among is not None:
            is_offered = written["row"].is_in(self.among.implode())
        if cells.broken is not None and cells.filler is not None:
            fault = "the line is cut short or is no record"
            self._skip("damaged_line", written["row"].filter(cells.broken & is_offered), fault)
            is_offered = is_offered & ~(cells.broken | cells.filler)
        written = written if is_offered.all() else written.filter(is_offered)
        if any(written[name].has_nulls() for name in self.layout.required):
            has_values = pl.any_horizontal(pl.exclude("row").is_not_null())
            self.unwanted = written.remove(has_values)["row"]
            return written.filter(has_values)
        return written

    def _filter_wanted(self, written: pl.DataFrame) -> pl.DataFrame:
        if self.layout.wanted is None:
            return written
        is_wanted = written.select(self.layout.wanted.fill_null(False)).to_series()
        if is_wanted.all():
            return written
        self.unwanted = pl.concat([self.unwanted, written["row"].filter(~is_wanted)])
        if self.layout.unwanted_as:
            self._skip(self.layout.unwanted_as, written["row"].filter(~is_wanted))
        return written.filter(is_wanted)

    def _values(self, written: pl.DataFrame, columns: dict[str, str]) -> pl.DataFrame:
        values, damaged = [written["row"]], pl.Series([False])
        for name, spec in self.layout.fields.items():
            if spec.kind is None:
                continue
            values.append(self._read(written[name], spec.kind).alias(name))
            unread = None if spec.kind.may_be_null else self._unread(written, values[-1])
            if unread is not None and (unread := unread & ~damaged).any():
                column = columns.get(name, spec.spellings[0])
                fault = _fault(column, written[name].filter(unread)[:1], spec.kind)
                self._skip(f"bad_{name}", written["row"].filter(unread), fault)
                damaged |= unread
        frame = pl.DataFrame(values)
        return frame.filter(~damaged) if damaged.any() else frame

    def _read(self, text: pl.Series, kind: ValueType) -> pl.Series:
        if text.null_count() == len(text):
            return _empty_column(kind).clear(len(text))
        return self.clock.read(text, kind) if kind in (EPOCH, DATE) else kind.read(text)

    def _unread(self, written: pl.DataFrame, value: pl.Series) -> pl.Series | None:
        """The rows in which a field should have a value but has none, if there can be any."""
        text, is_required = written[value.name], value.name in self.layout.required
        if value.null_count() == (0 if is_required else text.null_count()):
            return None
        unread = value.is_null() if is_required else value.is_null() & ~is_blank(text)
        unless = self.layout.fields[value.name].unless
        if unless is None:
            return unread
        return unread & ~written.select(unless.fill_null(False)).to_series()

    def _skip(self, reason: str, rows: pl.Series, fault: str = "") -> None:
        if len(rows):
            self.skips.append(Skip(reason, len(rows), self.block.where(rows[0]), fault))


def _parsed_as(kind: ValueType | None, column: str, header: Header) -> pl.DataType:
    if kind is None:
        return pl.String()
    if kind.parsed_as.is_nested():
        return kind.parsed_as if header.syntax == "json" else pl.String()
    return pl.String() if column in header.textual else kind.parsed_as


@cache
def _empty_column(kind: ValueType) -> pl.Series:
    """An empty column of the type that a kind is read to."""
    if kind in (EPOCH, DATE):
        return pl.Series(dtype=TIME)
    return kind.read(pl.Series(dtype=kind.parsed_as))


def _fault(column: str, cell: pl.Series, kind: ValueType) -> str:
    value = (cell.to_physical() if cell.dtype.is_temporal() else cell)[0]  # Python's years end.
    if value is None:
        return f"{column} is missing"
    return f'{column} is "{str(value)[:60]}", not {kind.noun}'


def _origins(values: pl.DataFrame, block: TextBlock) -> pl.Expr | pl.Series:
    """The stream that each row comes from."""
    if len(block.places) == 1:
        return pl.lit(block.places[0].origin, pl.UInt32)
    first_rows = pl.Series([place.row for place in block.places], dtype=pl.UInt32)
    origins = pl.Series([place.origin for place in block.places], dtype=pl.UInt32)
    return origins.gather(first_rows.search_sorted(values["row"], side="right") - 1)
