"""Sorts a table's rows by time."""

import logging

import polars as pl

from tocsin.features.columns import words
from tocsin.features.encoding import is_encodable
from tocsin.features.label_leakage import leak

_SECONDS_DIGITS = 10


def time_column(table: pl.DataFrame) -> str | None:
    """The name of a column of times, preferring a start to an end."""
    names = [it.name for it in table.iter_columns() if is_encodable(it) and leak(it) == "a time"]
    names.sort(key=lambda name: not {"end", "last", "stop"}.isdisjoint(words(name)))
    return names[0] if names else None


def in_time_order(table: pl.DataFrame) -> pl.DataFrame:
    if (name := time_column(table)) and (times := sortable(table[name])) is not None:
        order = times.to_frame("time").with_row_index().sort("time", maintain_order=True)
        return table[order["index"]]
    logging.getLogger(__name__).info("No column gives a time that sorts, so rows keep their order.")
    return table


def sortable(times: pl.Series) -> pl.Series | None:
    if times.dtype == pl.String:
        try:
            return times.str.to_datetime(time_zone="UTC")
        except pl.exceptions.PolarsError:
            return None
    text = times.cast(pl.String)
    if times.dtype.is_integer() and (text.str.len_chars() > _SECONDS_DIGITS + 3).any():
        # Some recorders write the seconds and then the microseconds without their leading zeros.
        parts = {"seconds": text.str.head(_SECONDS_DIGITS), "rest": text.str.slice(_SECONDS_DIGITS)}
        return pl.DataFrame(parts).cast(pl.Int64, strict=False).to_struct()
    return times
