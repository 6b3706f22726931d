"""Hosts, views and the results of queries as users get them."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import polars as pl

from tocsin.outputs.events import format_cells
from tocsin.outputs.tables import flatten_lists, plain_types
from tocsin.outputs.text import printable
from tocsin.records.address import ADDRESS
from tocsin.records.schema import Column
from tocsin.records.wording import duration_text, listed, volume

_VOLUMES = ("bytes", "src_bytes", "dst_bytes", "sent", "received")
_MAX_CELL = 120


def format_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert addresses and codes to text."""
    columns = (Column(name, dtype, "") for name, dtype in rows.schema.items())
    coded = (it for it in columns if it.dtype == ADDRESS or it.is_mac)
    return plain_types(rows.with_columns(format_cells(it, rows[it.name]) for it in coded))


def first_rows(frames: Iterable[pl.DataFrame], count: int) -> pl.DataFrame:
    """The first `count` rows, reading no more frames than needed."""
    taken = []
    for frame in frames:
        taken.append(frame)
        if sum(map(len, taken)) >= count:
            break
    return pl.concat(taken).head(count)


def in_words(column: str, value: Any) -> str:
    """A cell of a view, for people to read."""
    if value is None or value == []:
        return ""
    if isinstance(value, list):
        return listed(value, 2)
    if column in _VOLUMES:
        return volume(value)
    if column in ("duration", "period"):
        return duration_text(value)
    if isinstance(value, datetime):
        return f"{value:%F %T}"
    return (
        f"{value:,}"
        if type(value) is int and not column.endswith(("_port", "_id", "status"))
        else str(value)
    )


def as_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Cast a query's result to text. Python cannot hold every value, such as the year 10,000."""
    return flatten_lists(rows).cast(pl.String)


def listing(rows: pl.DataFrame, exact: bool = False) -> Iterator[str]:
    """Aligned for a terminal. Unless `exact`, in words and without the columns that are empty."""

    def text(column: str, value: Any) -> str:
        if exact:
            return "-" if value is None else printable(value)
        words = printable(in_words(column, value)) or "-"
        return words if len(words) <= _MAX_CELL else words[: _MAX_CELL - 3] + "..."

    columns = []
    for values, dtype in zip(as_texts(rows) if exact else rows, rows.dtypes, strict=True):
        cells = [printable(values.name), *(text(values.name, it) for it in values.to_list())]
        if exact or set(cells[1:]) != {"-"}:
            pad = str.rjust if dtype.is_numeric() else str.ljust
            width = max(map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
    return ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
