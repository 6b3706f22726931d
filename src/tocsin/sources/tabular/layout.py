"""Declarative layouts of log formats: their fields, and their conversion to records."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.sources.format import Stream
from tocsin.sources.tabular.header import (
    PATH_MARK,
    SEPARATORS,
    Header,
    Start,
    cells,
    plain,
    possible_starts,
    text_lines,
)
from tocsin.sources.tabular.joins import Join
from tocsin.sources.tabular.values import ValueType


class Field:
    """A value that a format reads, and the names of its column, the usual one first.

    A field of no kind is text that serves only `merged` or `wanted`. In rows for which `unless`
    is true, a value that is missing or cannot be read is no fault.
    """

    def __init__(
        self, kind: ValueType | None, *spellings: str, unless: pl.Expr | None = None
    ) -> None:
        self.kind = kind
        self.spellings = spellings
        self.unless = unless


Part = str | EventType | Join  # A field of `Records`, or a key in one of its mappings.


@dataclass(frozen=True)
class Records:
    """The parsed records of some rows. Frames may lack columns of their schema, or have more."""

    flows: pl.DataFrame | None = None  # With a `link`, a flow gets the name that has the same.
    one_way: pl.DataFrame | None = None  # Records for the stitcher.
    events: Mapping[EventType, pl.DataFrame] = field(default_factory=dict)
    dns_messages: pl.DataFrame | None = None  # Queries and responses, yet to be paired.
    running_totals: pl.DataFrame | None = None  # Flows that are still open, with a `link`.
    notes: Mapping[Join, pl.DataFrame] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # Whole sentences.

    def tables(self) -> dict[Part, pl.DataFrame]:
        fields = {name: it for name, it in vars(self).items() if isinstance(it, pl.DataFrame)}
        return dict([*fields.items(), *self.events.items(), *self.notes.items()])

    @classmethod
    def of(cls, tables: Mapping[Part, pl.DataFrame]) -> "Records":
        fields: dict[str, Any] = {part: it for part, it in tables.items() if isinstance(part, str)}
        return cls(
            events={part: it for part, it in tables.items() if isinstance(part, EventType)},
            notes={part: it for part, it in tables.items() if isinstance(part, Join)},
            **fields,
        )


def joined_records(records: Iterable[Records]) -> Records:
    records = list(records)
    if len(records) == 1:
        return records[0]
    tables: dict[Part, list[pl.DataFrame]] = {}
    for part, table in (item for it in records for item in it.tables().items()):
        tables.setdefault(part, []).append(needed(part, table))
    whole = Records.of({part: pl.concat(it, how="diagonal_relaxed") for part, it in tables.items()})
    return replace(whole, warnings=tuple(sentence for it in records for sentence in it.warnings))


def needed(part: Part, table: pl.DataFrame) -> pl.DataFrame:
    """Drop a layout's private columns, whose types may clash with another layout's."""
    if isinstance(part, str):
        return table
    own = part.schema.names() if isinstance(part, EventType) else ["start", *part.values]
    wanted = ["origin", "src_ip", "dst_ip", "link", "usual_transport", *own]
    if isinstance(part, EventType) and not part.identity:
        wanted = own
    return table.select(name for name in table.columns if name in wanted or name[:5] == "link_")


@dataclass(frozen=True)
class Headerless:
    """The columns of a format whose files may have no header, and a test of a first row."""

    names: tuple[str, ...]
    fits: Callable[[tuple[str, ...]], bool]

    def start(self, head: bytes) -> Start | None:
        for separator in SEPARATORS:
            first = None  # A damaged first row must be counted, not taken for a title.
            for number, (line, end) in enumerate(text_lines(head), 1):
                if line.count(separator.encode()) < len(self.names) - 1:
                    continue
                row = cells(line, separator)
                if len(row) < len(self.names) or any(row[len(self.names) :]):
                    continue
                if any(row[2:]):
                    first = first or (head.rindex(line, 0, end), number)
                if first and self.fits(row[: len(self.names)]):
                    return Start(Header("delimited", self.names, separator), *first)
        return None


@dataclass(frozen=True, eq=False)
class Layout:
    """A format whose records are rows, be they delimited text, JSON, Parquet or a data frame."""

    name: str
    fields: Mapping[str, Field]
    marks: tuple[str, ...]  # A table that has these fields is of this format.
    convert: Callable[[pl.DataFrame, Header], Records]  # Is given every field, null if absent.
    required: tuple[str, ...] = ("start", "src_ip", "dst_ip")  # A row without one is damaged.
    # These two, and a field's `unless`, see the values as they are written.
    merged: tuple[pl.Expr, ...] = ()  # Fields to tidy, or to take from one of several columns.
    wanted: pl.Expr | None = None  # Other rows are not traffic.
    unwanted_as: str = ""  # The reason under which to count them, if they are worth counting.
    repeats_itself: bool = False  # One stream may have a flow both whole and as one-way records.
    is_joined: Callable[[Stream], bool] | None = None  # Whether names may follow their flows.
    afterwards: Callable[[Iterator[Batch]], Iterator[Batch]] | None = None  # Sees all rows in turn.
    footer: bytes = b""  # A line that begins a summary of three lines.
    claims: Callable[[Header], bool] = field(default=lambda header: False)  # Despite the marks.
    headerless: Headerless | None = None
    wrapper: str = ""  # A key under which log shippers put the whole JSON record.
    day_first: bool | None = None  # How it writes a date like 01/02/2024, if it does.
    blanks: tuple[str, ...] = ()  # How it writes "no value", besides an empty cell.
    is_verbatim: bool = False  # Tocsin wrote it, so its tunnels have been told apart already.
    advice: str = ""  # For when no row can be read.
    # The layouts of the rows that this one does not want, where a format has several kinds.
    parts: Callable[[], Sequence["Layout"]] = tuple
    cues: tuple[str, ...] = ()  # Only rows with one of these fields are worth offering to a part.
    cue_value: str = ""  # A regular expression for the value that such a field has in JSON.

    def has_cue(self, header: Header) -> bool:
        return not self.cues or not _present(self, header).keys().isdisjoint(self.cues)

    def cue(self, header: Header) -> str:
        """A regular expression for the lines of JSON that may be of this layout."""
        keys = (self.columns(header)[name].rpartition(PATH_MARK)[2] for name in self.cues)
        return f'"(?:{"|".join(map(re.escape, keys))})"\\s*:{self.cue_value}' if self.cues else ""

    def all_columns(self, header: Header) -> set[str]:
        """Those that it or its parts read."""
        of_parts = (column for part in self.parts() for column in part.present(header).values())
        return {*self.columns(header).values(), *of_parts}

    def fits(self, header: Header) -> bool:
        has_marks = bool(self.marks) and all(mark in _present(self, header) for mark in self.marks)
        return has_marks or self.claims(header)

    def start(self, head: bytes) -> Start | None:
        """The header in a stream's first bytes, if it is one of this format."""
        return next((start for start in possible_starts(head) if self.fits(start.header)), None)

    def present(self, header: Header) -> dict[str, str]:
        """The column of each field that the header names."""
        return _present(self, header)

    def columns(self, header: Header) -> dict[str, str]:
        """The column of each field. JSON may have keys that its first records lack."""
        present = _present(self, header)
        if header.syntax != "json":
            return present
        prefix = _prefix(self, header)
        return {name: prefix + field.spellings[0] for name, field in self.fields.items()} | present

    def narrowed(self, header: Header) -> Header:
        """The header without what does not matter to this format, so that more are equal."""
        if header.syntax != "json":
            return header
        columns = self.columns(header)
        kinds = ((column, self.fields[name].kind) for name, column in columns.items())
        numeric = {column for column, kind in kinds if kind and kind.parsed_as.is_numeric()}
        return replace(
            header, names=tuple(sorted(self.all_columns(header))), textual=header.textual & numeric
        )


@lru_cache(maxsize=1024)
def _present(layout: Layout, header: Header) -> dict[str, str]:
    prefix, names = _prefix(layout, header), header.by_plain_name
    return {
        name: names[plain(prefix + spelling)]
        for name, field in layout.fields.items()
        for spelling in reversed(field.spellings)
        if plain(prefix + spelling) in names
    }


def _prefix(layout: Layout, header: Header) -> str:
    prefix = layout.wrapper + PATH_MARK
    wrapped = (
        layout.wrapper and prefix + layout.fields[layout.marks[0]].spellings[0] in header.names
    )
    return prefix if wrapped else ""
