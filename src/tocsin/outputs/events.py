"""Events as users get them: with addresses and codes as text, and a Community ID."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

from tocsin.capture.community_id import with_community_ids
from tocsin.outputs.ordered import aligned, endpoint, write_in_order
from tocsin.records.address import ADDRESS
from tocsin.records.address_text import format_addresses
from tocsin.records.events.event_type import CONNECTION, EventType
from tocsin.records.schema import Column

COMMUNITY_ID = Column("community_id", pl.String(), "That of the connection's flow.")
_LISTED_COLUMNS, _LISTED_CHARACTERS = 5, 60


def meanings(type: EventType) -> dict[str, str]:
    """The columns that users see, in their order."""
    columns = list(type.columns)
    if type.has_connection:
        columns.insert(len(CONNECTION), COMMUNITY_ID)
    return {column.shown_as or column.name: column.meaning for column in columns}


def format_events(type: EventType, events: pl.DataFrame) -> pl.DataFrame:
    columns = [format_cells(column, events[column.name]) for column in type.columns]
    if type.has_connection:
        columns.insert(len(CONNECTION), _community_ids(events))
    return pl.DataFrame(columns)


def write_events(
    type: EventType, frames: Iterable[pl.DataFrame], path: Path | None, threads: int
) -> None:
    write_in_order(frames, type, partial(format_events, type), meanings(type), path, threads)


def listing(type: EventType, events: pl.DataFrame) -> Iterator[str]:
    """The first columns that have any value, aligned for a terminal."""
    cells = [events["time"].dt.to_string("%F %T%.3f").alias("time (UTC)")]
    if type.has_connection:
        cells += [endpoint(events, "src").alias("client"), endpoint(events, "dst").alias("server")]
    own = type.columns[len(CONNECTION) if type.has_connection else 1 :]
    filled = [
        format_cells(column, events[column.name]) for column in own if events[column.name].count()
    ]
    cells += [it.cast(pl.String).str.head(_LISTED_CHARACTERS) for it in filled[:_LISTED_COLUMNS]]
    return aligned(pl.DataFrame(cells))


def format_cells(column: Column, values: pl.Series) -> pl.Series:
    if column.dtype == ADDRESS:
        values = format_addresses(values)
    elif column.words:
        names = {str(number): word for word, number in column.words.items()}
        values = values.cast(pl.String).replace(names)
    elif column.is_mac:
        octets = (
            (pl.first() // (1 << shift) % 256).replace_strict(
                range(256), [f"{octet:02x}" for octet in range(256)], return_dtype=pl.String
            )
            for shift in range(40, -8, -8)
        )
        values = values.to_frame().select(pl.concat_str(octets, separator=":")).to_series()
    return values.alias(column.shown_as or column.name)


def _community_ids(events: pl.DataFrame) -> pl.Series:
    no_icmp = pl.lit(None, pl.UInt8)
    connections = events.select(
        "src_ip", "src_port", "dst_ip", "dst_port", protocol="transport",
        icmp_type=no_icmp, icmp_code=no_icmp, community_id=pl.lit(None, pl.String),
    )  # fmt: skip
    return with_community_ids(connections)["community_id"]
