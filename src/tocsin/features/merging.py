"""Merging the rows that share a key, which is most of the work of summarising and screening.

This takes about half the time of Polars' grouping by several wide keys, and stays on the calling
thread, so that two threads can each merge a table without meeting.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

Merge = Callable[[pl.Expr], pl.Expr]

# Floats are never summed: their total would depend on the order.
SUM: Merge = pl.Expr.sum
MIN: Merge = pl.Expr.min
MAX: Merge = pl.Expr.max
UNION: Merge = pl.Expr.bitwise_or

_TOO_NARROW_TO_SUM = (pl.Boolean, pl.Int8, pl.UInt8, pl.Int16, pl.UInt16)
_FOLDED_AS_THEY_ARE = (pl.Int64, pl.UInt32, pl.Int32, pl.Boolean)
_SEED = secrets.randbits(63)  # Keeps senders from choosing keys with one hash.


class Groups(NamedTuple):
    """Rows numbered by their key, in order of first appearance."""

    of_row: NDArray[np.uint32]
    first_rows: NDArray[np.uint32]


def identities(rows: pl.DataFrame, keys: Sequence[str]) -> pl.Series:
    """A number that stands for each row's key, within this process.

    The chance that any two of a million keys share one is 1 in 37 million.
    """
    return rows[list(keys)].hash_rows(_SEED)


def identity(keys: Iterable[str]) -> pl.Expr:
    """Such a number, for a query. Make it in the process that runs the query."""
    return pl.struct(*keys).hash(_SEED)


def groups_of(hashes: NDArray[np.integer], slots: NDArray[np.uint32] | None = None) -> Groups:
    """Pass a table of zeros as `slots` to look keys up in it afterwards."""
    from tocsin.features.merge_kernels import number_groups  # Numba is slow to load.

    groups, firsts = np.empty(len(hashes), np.uint32), np.empty(len(hashes), np.uint32)
    if slots is None:
        slots = np.zeros(2 << len(hashes).bit_length(), np.uint32)
    return Groups(groups, firsts[: number_groups(for_kernel(hashes), slots, groups, firsts)])


def groups_by(rows: pl.DataFrame, keys: Sequence[str]) -> Groups:
    """Keys that are null throughout tell no rows apart, and are not hashed."""
    telling = [key for key in keys if rows[key].null_count() < rows.height]
    return groups_of(identities(rows, telling or keys).to_numpy())


def merge_by_key(
    rows: pl.DataFrame,
    keys: Sequence[str],
    values: Mapping[str, Merge],
    groups: Groups | None = None,
) -> pl.DataFrame:
    """A row for each key, in order of first appearance. Only sums of narrow types widen.

    Pass the keys' `groups` if they are known already.
    """
    of_row, firsts = groups or groups_by(rows, keys)
    columns = [merge_column(rows[name], how, of_row, len(firsts)) for name, how in values.items()]
    distinct = rows[list(keys)]
    return (distinct if len(firsts) == rows.height else take_rows(distinct, firsts)).hstack(columns)


def take_rows(rows: pl.DataFrame, places: NDArray[np.integer]) -> pl.DataFrame:
    """`rows[places]`, which is three times as slow on a frame of many chunks."""
    return rows.rechunk()[pl.Series(places.astype(np.uint32, copy=False))]


def merge_column(
    column: pl.Series, how: Merge, groups: NDArray[np.uint32], count: int
) -> pl.Series:
    from tocsin.features import merge_kernels as kernels

    if how is SUM and column.dtype in _TOO_NARROW_TO_SUM:
        column = column.cast(pl.Int64)
    if how is SUM and column.has_nulls():
        column = column.fill_null(0)
    if count == len(column):
        return column
    codes = {SUM: kernels.SUM, MIN: kernels.MIN, MAX: kernels.MAX, UNION: kernels.UNION}
    numbers = _as_integers(column) if how in codes else None
    if numbers is None:
        return _merge_in_polars(column, how, groups, count)
    totals = np.full(count, kernels.NULL)
    has_nulls = numbers.has_nulls()
    if has_nulls:  # Quicker than filling them.
        is_known = numbers.is_not_null()
        numbers, groups = numbers.filter(is_known), groups[is_known.to_numpy()]
    kernels.fold(codes[how], for_kernel(numbers.to_numpy()), groups, totals)
    result = pl.Series(column.name, totals)
    if has_nulls:
        result = result.set(result == kernels.NULL, None)
    return result.cast(column.dtype, wrap_numerical=True)


def _merge_in_polars(
    column: pl.Series, how: Merge, groups: NDArray[np.uint32], count: int
) -> pl.Series:
    """Polars is slow on text and addresses, so it gets only the groups whose values differ."""
    source = np.empty(count, np.uint32)
    source[groups] = np.arange(len(groups), dtype=np.uint32)
    differs = np.full(count, how not in (MIN, MAX))
    hashes = column.to_frame().hash_rows(_SEED).to_numpy()
    differs[groups[hashes != hashes.take(source).take(groups)]] = True
    if differs.any():
        rows = pl.DataFrame({"group": groups, "value": column}).filter(differs.take(groups))
        results = rows.lazy().group_by("group").agg(how(pl.col("value")))
        group, values = results.collect(engine="in-memory")
        source[group.to_numpy()] = len(column) + np.arange(len(group))
        column = column.cast(values.dtype).append(values)
    return take_rows(column.to_frame(), source).to_series()


def _as_integers(column: pl.Series) -> pl.Series | None:
    """None unless every value fits in 64 bits, as an address need not."""
    dtype = column.dtype
    if dtype in _FOLDED_AS_THEY_ARE:
        return column
    if not (dtype.is_integer() or dtype == pl.Datetime):
        return None
    numbers = column.cast(pl.Int64, strict=False)
    return numbers if numbers.null_count() == column.null_count() else None


def for_kernel(array: NDArray[Any]) -> NDArray[Any]:
    """Integers as one of four types, contiguous and read-only: Numba compiles for each kind."""
    if array.dtype.kind not in "biu":  # Polars makes floats of integers with nulls.
        raise TypeError(f"A kernel takes integers, not {array.dtype}.")
    array = np.ascontiguousarray(array)
    if array.itemsize == 2 or array.dtype == np.int8:
        array = array.astype(np.int32)
    types: dict[int, Any] = {1: np.uint8, 4: array.dtype, 8: np.int64}
    numbers: NDArray[Any] = array.view(types[array.itemsize])
    numbers.flags.writeable = False
    return numbers
