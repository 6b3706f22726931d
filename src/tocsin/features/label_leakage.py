"""Label leakage: columns such as addresses, times and IDs, which do not generalise."""

import re

import polars as pl

from tocsin.features.columns import key, words
from tocsin.features.encoding import is_encodable
from tocsin.features.labels import names_a_label, restates

_SOURCE = "(s|src|source|orig|idorig|client|l4src|tcpsrc|udpsrc)"
_SIDE = f"(ip|ipv4|ipv6|eth)?({_SOURCE}|d|dst|dest|destination|resp|idresp|server|local|remote)"
_EDGE = "(s|l|start|end|first|last|stop)"
# Patterns for a whole name, without its case and punctuation.
_NAMES = {
    "an identifier": r"(flow|row|record|seq|pkseq|session|community)?(id|uid|uuid)|index|no"
    r"|unnamed\d*|",
    "an address": rf"{_SIDE}?(ip|ipv4|ipv6|mac|addr|address)+|{_SIDE}host|(id)?(orig|resp)h"
    r"|(ip|eth)?(src|dst)|source|destination|sa|da",
    "a source port": rf"{_SOURCE}(port|pt|p)",
    "a time": rf"(flow|frame)?{_EDGE}?(ts|time|timestamp|date|datetime){_EDGE}?(epoch)?"
    r"|start|end|(first|last)seen|flow(start|end)\w*seconds",
    "a grade of the label": r"difficulty\w*",
}
_VALUES = {
    "an address": r"(?i)^\s*((::ffff:)?\d{1,3}(\.\d{1,3}){3}([:./]\d{1,5})?"
    r"|\[?(([\da-f]{0,4}:){3,7}|[\da-f]{0,4}::)[\da-f]{0,4}(\]:\d+|/\d+|%\w+)?"
    r"|([\da-f]{2}-){5}[\da-f]{2})\s*$",
    "a time": r"^(\d{1,4}[-/]\d{1,2}[-/]\d{1,4}|\d{1,2}\.\d{1,2}\.\d{4}\b|\d{1,2}:\d{2}:\d{2})"
    r"|\s\d{1,2}:\d{2}(:\d{2})?\b",
}
_SAMPLE_ROWS = 2000
_MIN_ROWS = 50  # In fewer, a column's values may all differ by chance.
_EPOCH_SECONDS = (9e8, 2.2e9)  # 1998 to 2039.


def unfit_columns(table: pl.DataFrame, types: pl.Series | None) -> dict[str, str]:
    """The columns to exclude from the features, each with the reason. `types` are the labels."""

    def reason(column: pl.Series) -> str | None:
        if not is_encodable(column):
            return "neither numbers nor text"
        return "empty" if column.null_count() == len(column) else leak(column, types)

    return {column.name: why for column in table if (why := reason(column))}


def leak(column: pl.Series, types: pl.Series | None = None) -> str | None:
    """Why a column should not be a feature, if there is a reason. `types` are its rows' labels."""
    if reason := _by_name(column.name) or _by_values(column.drop_nulls()):
        return reason
    is_label = types is not None and restates(
        column.filter(types.is_not_null()), types.drop_nulls()
    )
    return "another label" if is_label else None


def _by_name(name: str) -> str | None:
    if names_a_label(name):
        return "another label"
    if any(re.fullmatch(r"(s|d|src|dst|min|max)?ttl", word) for word in words(name)):
        return "a time to live"
    return next((why for why, names in _NAMES.items() if re.fullmatch(names, key(name))), None)


def _by_values(values: pl.Series) -> str | None:
    if isinstance(values.dtype, pl.Datetime | pl.Date | pl.Time):
        return "a time"
    if values.is_empty():
        return None
    sample = values.gather_every(len(values) // _SAMPLE_ROWS + 1)
    enough = len(values) >= _MIN_ROWS
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        sample = sample.cast(pl.String)
        for why, pattern in _VALUES.items():
            if 2 * sample.str.contains(pattern).sum() > len(sample):
                return why
        names = sample.filter(sample.str.strip_chars().cast(pl.Float64, strict=False).is_null())
        return "an identifier" if enough and names.n_unique() > 0.9 * len(sample) else None
    if not (enough and values.dtype.is_numeric()):
        return None
    if (values.cast(pl.Float64).diff() == 1).sum() > 0.9 * len(values):
        return "an identifier"
    seconds = (sample.cast(pl.Float64) / unit for unit in (1, 1e3, 1e6, 1e9))
    return "a time" if any(s.is_between(*_EPOCH_SECONDS).all() for s in seconds) else None
