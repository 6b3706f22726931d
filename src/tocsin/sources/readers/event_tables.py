"""Tables of events as Tocsin writes them, each type with a layout made from its declaration."""

from functools import cache, partial

import polars as pl

from tocsin.records.cell_text import restore
from tocsin.records.events.event_type import CONNECTION, EventType
from tocsin.records.flow import TIME
from tocsin.records.schema import Column
from tocsin.sources import event_columns
from tocsin.sources.readers.flow_tables import KINDS
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records

_MARKING_COLUMNS = 3  # Of a type's own. A table of it has at least these, and the time.


@cache
def layout_of(type: EventType) -> Layout:
    own = type.columns[len(CONNECTION) if type.has_connection else 1 :]
    required = ("time", type.hosts[0])
    return Layout(
        name=f"{type.name} event",
        fields={_field_name(column): _field(column) for column in type.columns},
        marks=(*required, *map(_field_name, own[:_MARKING_COLUMNS])),
        required=required,
        convert=partial(_convert, type),
    )


def _field_name(column: Column) -> str:
    """Every parsed row gets an `origin`, so a column of that name goes by another until then."""
    return "own_origin" if column.name == "origin" else column.name


def _field(column: Column) -> Field:
    kind = KINDS.get(column.dtype, values.TEXT)
    if column.words:
        kind = values.words(column.number_of, column.dtype)
    elif isinstance(column.dtype, pl.Enum) and column.dtype not in KINDS:
        kind = values.one_of(column.dtype, "a known word")
    # A certificate's dates may lie in any year.
    is_free = column.dtype == TIME and column.name != "time"
    unless = pl.col("time").is_not_null() if is_free else None
    return Field(kind, column.shown_as or column.name, unless=unless)


def _convert(type: EventType, rows: pl.DataFrame, header: Header) -> Records:
    if header.syntax == "delimited":
        rows = rows.with_columns(
            restore(column.replace("", None)) for column in rows.select(pl.col(pl.String))
        )
    rows = rows.with_columns(
        event_columns.mac_number(pl.col(it.name)) for it in type.columns if it.is_mac
    )
    if "own_origin" in rows:
        rows = rows.with_columns(origin="own_origin")
    return Records(events={type: rows})
