"""Whole columns of addresses: to and from text, and to and from NumPy."""

import sys

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.records.address import ADDRESS, IPV4_BASE, to_number, to_text
from tocsin.records.text_arrays import joined_bytes, read_only, rows_as_text

Words = NDArray[np.uint64]

_WORD = pl.Series([1 << 64], dtype=ADDRESS)
_FEW_ROWS = 100
_MANY_ROWS = 200_000
_MANY_ADDRESSES = 10_000


def parse_addresses(text: pl.Series) -> pl.Series:
    """Read IPv4 and IPv6 addresses, less spaces and any `%zone`. Anything else becomes null."""
    text = text.cast(pl.String)
    if (distinct := _distinct_if_few(text)) is not None:
        numbers = pl.Series(map(_number_or_none, distinct), dtype=ADDRESS)
        return text.replace_strict(distinct, numbers, default=None, return_dtype=ADDRESS)
    from tocsin.records import address_kernels

    high, low = np.empty(len(text), np.int64), np.empty(len(text), np.int64)
    valid = np.empty(len(text), np.bool_)
    address_kernels.parse(*joined_bytes(text), high, low, valid)
    addresses = from_words(high.view(np.uint64), low.view(np.uint64), text.name)
    return addresses if valid.all() else addresses.set(pl.Series(~valid), None)


def format_addresses(addresses: pl.Series) -> pl.Series:
    """Write addresses in their one standard form (RFC 5952 for IPv6)."""
    if (distinct := _distinct_if_few(addresses)) is not None:
        texts = pl.Series(map(to_text, distinct), dtype=pl.String)
        return addresses.replace_strict(distinct, texts, default=None, return_dtype=pl.String)
    from tocsin.records import address_kernels

    high, low = to_words(addresses)
    only_ipv4 = not high.any() and (low >> 32 == IPV4_BASE >> 32).all()
    width = address_kernels.IPV4_WIDTH if only_ipv4 else address_kernels.IPV6_WIDTH
    rows, lengths = np.zeros((len(low), width), np.uint8), np.empty(len(low), np.uint8)
    address_kernels.write(high.view(np.int64), low.view(np.int64), rows, lengths)
    text = rows_as_text(rows, lengths).alias(addresses.name)
    return text.set(addresses.is_null(), None) if addresses.has_nulls() else text


def to_words(addresses: pl.Series) -> tuple[Words, Words]:
    """The high and low 64 bits of each address, read-only. Null gives zeros."""
    known = addresses.fill_null(0)
    high, low = (part.cast(pl.UInt64, wrap_numerical=True) for part in (known // _WORD, known))
    return read_only(high), read_only(low)


def from_words(high: Words, low: Words, name: str = "") -> pl.Series:
    addresses = pl.Series(name, low).cast(ADDRESS)
    return addresses + pl.Series(high).cast(ADDRESS) * _WORD if high.any() else addresses


def _distinct_if_few(column: pl.Series) -> pl.Series | None:
    """The distinct values, if so few that Python converts them faster than a kernel loads."""
    if len(column) > (_FEW_ROWS if "numba" in sys.modules else _MANY_ROWS):
        return None
    distinct = column.unique().drop_nulls()
    return distinct if len(distinct) <= _MANY_ADDRESSES else None


def _number_or_none(text: str) -> int | None:
    address = text.strip(" ")
    before_zone = address.partition("%")[0]
    try:
        return to_number(before_zone if ":" in before_zone else address)
    except ValueError:
        return None
