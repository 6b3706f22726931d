"""How one of Suricata's types of event is declared."""

from collections.abc import Callable, Mapping
from functools import partial

import polars as pl

from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import DATE

TEXTS = values.nested(pl.List(pl.String))
_CONNECTION = {
    "event": Field(None, "event_type"),
    "start": Field(DATE, "timestamp"),
    "link": Field(values.TEXT, "flow_id"),
    "src_ip": Field(values.ADDRESS, "src_ip"),
    "src_port": Field(values.PORT, "src_port"),
    "dst_ip": Field(values.ADDRESS, "dest_ip"),
    "dst_port": Field(values.PORT, "dest_port"),
    "transport": Field(values.PROTOCOL, "proto"),
}


def eve_event(
    name: str,
    fields: Mapping[str, Field],
    convert: Callable[[pl.DataFrame], Records],
    where: pl.Expr | None = None,
) -> Layout:
    """`convert` gets `fields`, the connection's columns, `time`, and `flow_id` as `link`."""
    is_ours = pl.col("event").cast(pl.String).str.to_lowercase() == name
    return Layout(
        name=name,
        fields={**_CONNECTION, **fields},
        marks=("event",),
        cues=("event",),
        cue_value=rf'\s*"(?i:{name})"',
        wrapper="event",
        wanted=is_ours if where is None else is_ours & where,
        convert=partial(_convert_rows, convert),
    )


def text(*spellings: str) -> Field:
    return Field(values.TEXT, *spellings)


def records_with(*keys: str) -> values.ValueType:
    """A list of objects, of which only these keys are read."""
    return values.nested(pl.List(pl.Struct(dict.fromkeys(keys, pl.String()))))


def each(column: str, key: str) -> pl.Expr:
    return pl.col(column).list.eval(pl.element().struct.field(key))


def reverse_where(rows: pl.DataFrame, is_backwards: pl.Expr) -> pl.DataFrame:
    """Swap source and destination. Suricata logs some events in a packet's direction."""
    return rows.with_columns(
        pl.when(is_backwards)
        .then(f"{other}_{part}")
        .otherwise(f"{side}_{part}")
        .alias(f"{side}_{part}")
        for side, other in (("src", "dst"), ("dst", "src"))
        for part in ("ip", "port")
    )


def _convert_rows(
    convert: Callable[[pl.DataFrame], Records], rows: pl.DataFrame, header: Header
) -> Records:
    return convert(rows.with_columns(time="start"))
