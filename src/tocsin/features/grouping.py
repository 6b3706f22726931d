"""Group-bys and joins on hashed keys, for the detectors.

Polars takes about 100 ns a row to group by addresses, and a join copies every column. Here a key
is hashed once and its rows are numbered, after which each aggregate or look-up is one linear pass.
Nulls are equal to each other.
"""

import secrets
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.merging import Merge, for_kernel, groups_of, merge_column, take_rows

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Column = pl.Series | NDArray[Any]  # An array holds integers or booleans.

_SEED = secrets.randbits(63)  # Keeps senders from choosing keys with one hash.
_MAX_SPARSE = 2**16  # Rows, whose table can be large enough that keys seldom collide.


def hashed(*columns: Column) -> Numbers:
    """A number for each row that stands for its values, within this process.

    Equal values hash alike only if both are arrays, or Series of one type.
    """
    from tocsin.features.grouping_kernels import mix  # Numba is slow to load.

    parts = [
        _numbers(it.to_frame().hash_rows(_SEED) if isinstance(it, pl.Series) else it)
        for it in columns
    ]
    if len(parts) == 1 and isinstance(columns[0], pl.Series):
        return parts[0]
    hashes = np.full(len(columns[0]), _SEED)
    for part in parts:
        mix(hashes, part)
    return hashes


def take(values: NDArray[Any], places: NDArray[np.uint32]) -> NDArray[Any]:
    """`values[places]`, without NumPy's copy of the places in 64 bits. They must be in range."""
    from tocsin.features.grouping_kernels import gather

    if values.dtype.kind not in "biu" or values.itemsize == 2:
        return values.take(places)
    numbers = for_kernel(values)
    gathered = np.empty(len(places), numbers.dtype)
    gather(numbers, places, gathered)
    return gathered.view(values.dtype)


class Grouping:
    """Rows numbered by their key, in order of first appearance."""

    def __init__(self, *key: Column) -> None:
        self._hashes = _numbers(hashed(*key))
        height = len(self._hashes)
        self._slots = np.zeros((8 if height < _MAX_SPARSE else 2) << height.bit_length(), np.uint32)
        self.of_row, self.first_rows = groups_of(self._hashes, self._slots)
        self.count = len(self.first_rows)

    @classmethod
    def by(cls, rows: pl.DataFrame, *keys: str) -> "Grouping":
        return cls(*map(rows.get_column, keys))

    def find(self, *key: Column) -> NDArray[np.uint32]:
        """The group of each of some other keys, or `count` where there is none."""
        from tocsin.features.grouping_kernels import find_groups

        found = np.full(len(key[0]), self.count, np.uint32)
        if self.count:
            find_groups(_numbers(hashed(*key)), self._hashes, self._slots, self.of_row, found)
        return found

    def of_some(self, rows: NDArray[Any]) -> "Grouping":
        """The same groups, to aggregate values of only the rows that an index or a mask picks."""
        some = copy(self)
        some.of_row = self.of_row[rows] if rows.dtype == np.bool_ else take(self.of_row, rows)
        return some

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value for each group, one for each row."""
        return take(values, self.of_row)

    def first(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self.count == rows.height else take_rows(rows, self.first_rows)

    def merge(self, rows: pl.DataFrame, values: Mapping[str, Merge]) -> list[pl.Series]:
        """Aggregates of columns of any type, which may hold nulls."""
        return [merge_column(rows[it], how, self.of_row, self.count) for it, how in values.items()]

    def sizes(self) -> Numbers:
        return self.sum(np.ones(len(self.of_row), np.uint8))

    def places(self) -> Numbers:
        """For each row, the number of earlier rows in its group."""
        return self.running_sum(np.ones(len(self.of_row), np.uint8))

    def running_sum(self, values: Column) -> Numbers:
        """For each row, the sum of the earlier rows in its group."""
        from tocsin.features.grouping_kernels import sum_earlier

        sums = np.empty(len(self.of_row), np.int64)
        sum_earlier(self.of_row, _numbers(values), np.zeros(self.count, np.int64), sums)
        return sums

    def sum(self, values: Column) -> Numbers:
        """This and the next three take integers or booleans without nulls."""
        return _fold("SUM", values, self.of_row, np.zeros(self.count, np.int64))

    def min(self, values: Column) -> Numbers:
        return _fold("MIN", values, self.of_row, np.full(self.count, np.iinfo(np.int64).max))

    def max(self, values: Column) -> Numbers:
        return _fold("MAX", values, self.of_row, np.full(self.count, -np.iinfo(np.int64).max))

    def union(self, bits: Column) -> Numbers:
        return _fold("UNION", bits, self.of_row, np.zeros(self.count, np.int64))

    def n_unique(self, *values: Column) -> Numbers:
        return self.of_some(Grouping(self.of_row, *values).first_rows).sizes()

    def order(self) -> tuple[NDArray[np.uint32], Numbers]:
        """The rows, a group after another, and where each group starts and the last one ends."""
        bounds = np.concatenate([[0], self.sizes().cumsum()])
        rows = np.empty_like(self.of_row)
        rows[self.spread(bounds) + self.places()] = np.arange(len(rows), dtype=np.uint32)
        return rows, bounds


def may_reach(minimum: int, counts: Column, *key: Column) -> Mask:
    """True for the rows of every key whose counts add up to `minimum`, and for a few others.

    Keys share buckets, which makes this quicker than a grouping.
    """
    size = 1 << len(counts).bit_length()
    buckets = hashed(*key).astype(np.uint32)
    buckets &= size - 1
    is_enough = _fold("SUM", counts, buckets, np.zeros(size, np.int64)) >= minimum
    return take(is_enough, buckets) if is_enough.any() else np.zeros(len(buckets), np.bool_)


def where(rows: pl.DataFrame, is_kept: Mask) -> pl.DataFrame:
    """`rows.filter`, with less overhead and no copy if all are kept."""
    return rows if is_kept.all() else take_rows(rows, np.flatnonzero(is_kept))


def frequent(rows: pl.DataFrame, keys: Sequence[str], count: str, minimum: int) -> pl.DataFrame:
    """A first cut before a grouping: the rows for which `may_reach` is true."""
    return where(rows, may_reach(minimum, rows[count], *map(rows.get_column, keys)))


def distinct(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The first row of each key. Without keys, all columns are the key."""
    return Grouping.by(rows, *keys or rows.columns).first(rows)


def count_by(rows: pl.DataFrame, keys: Sequence[str], name: str, of: str = "") -> pl.DataFrame:
    """For each key, its number of rows, or of distinct values in the column `of`."""
    groups = Grouping.by(rows, *keys)
    counts = groups.n_unique(rows[of]) if of else groups.sizes()
    return groups.first(rows[list(keys)]).hstack([pl.Series(name, counts.astype(np.uint32))])


def left_join(
    rows: pl.DataFrame, table: pl.DataFrame, on: Sequence[str], table_on: Sequence[str] = ()
) -> pl.DataFrame:
    """Add the other columns of a table that has at most one row for each key. Keeps the order."""
    keys = table_on or on
    added = table[[it for it in table.columns if it not in keys]]
    if table.is_empty():  # Constant columns take no memory.
        return rows.with_columns(pl.lit(None, it.dtype).alias(it.name) for it in added)
    groups = Grouping(*(table[it].cast(rows[own].dtype) for it, own in zip(keys, on, strict=True)))
    assert groups.count == table.height, f"a table has several rows for one {keys}"
    found = groups.find(*map(rows.get_column, on))
    places = pl.Series(found).set(pl.Series(found == groups.count), None)
    return rows.hstack(added.rechunk()[places])


def of_each_value(rows: pl.DataFrame, columns: Sequence[str], **results: pl.Expr) -> pl.DataFrame:
    """Add costly functions of some columns, each computed once for each distinct input."""
    groups = Grouping.by(rows, *columns)
    computed = groups.first(rows[list(columns)]).select(**results)
    is_whole = groups.count == rows.height
    return rows.hstack(computed if is_whole else take_rows(computed, groups.of_row))


def _fold(how: str, values: Column, groups: NDArray[np.uint32], totals: Numbers) -> Numbers:
    from tocsin.features import merge_kernels

    merge_kernels.fold(getattr(merge_kernels, how), _numbers(values), groups, totals)
    return totals


def _numbers(column: Column) -> NDArray[Any]:
    return for_kernel(column.to_numpy() if isinstance(column, pl.Series) else column)
