"""Bit packing of a table's rows, by frame of reference, with dictionaries for text.

Each column becomes up to three lanes of unsigned integers. In a run of rows, a lane takes only the
bits that its range needs, so a constant takes none. A row of contacts shrinks from 183 bytes to
between 24 and 72.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.merging import groups_of, identities
from tocsin.features.summary import SHARDS
from tocsin.records.address import ADDRESS
from tocsin.records.address_text import from_words, to_words

Array = NDArray[Any]
Shards = NDArray[np.uint8]

_IS_NULL, _LOW, _HIGH = _LANES = range(3)
# Where a lane lies in each row. Its value is `base + (row[word] >> shift & mask)`.
_FIELD = np.dtype([("word", "i8"), ("shift", "u8"), ("mask", "u8"), ("base", "u8")])
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Binary)


@dataclass(frozen=True)
class Section:
    """An array, and which part of it each shard needs."""

    array: Array
    spans: NDArray[np.int64]  # By shard, a start and a stop. Neither falls from one to the next.


@dataclass(frozen=True)
class PackedRun:
    """Rows that were packed together."""

    fields: Array  # By column and lane.
    rows: Section  # A matrix of 64-bit words.
    # By column, the lengths and the bytes of its dictionary.
    dictionaries: dict[str, tuple[Section, Section]]


def can_pack(schema: pl.Schema) -> bool:
    return not any(it.is_nested() or it in (pl.Int128, pl.Decimal) for it in schema.values())


def shard_bounds(shards: Shards) -> NDArray[np.int64]:
    return np.append(0, np.bincount(shards, minlength=SHARDS).cumsum())


def _spans(shards: Shards) -> NDArray[np.int64]:
    bounds = shard_bounds(shards)
    return np.column_stack([bounds[:-1], bounds[1:]])


class ColumnCodec:
    """Turns one column into lanes and back. It looks at the type once, since that is slow."""

    def __init__(self, empty: pl.Series, place: int) -> None:
        self.empty, self.place, self._dtype = empty, place, empty.dtype
        self.is_text, self._is_address = self._dtype in _TEXT_TYPES, self._dtype == ADDRESS
        self._is_enum, self._is_float = self._dtype == pl.Enum, self._dtype.is_float()
        self._physical = pl.UInt32() if self.is_text else empty.to_physical().dtype
        self._is_logical = not self.is_text and self._physical != self._dtype

    def lanes(self, column: pl.Series) -> Iterator[tuple[int, Array]]:
        """Text comes as its codes. A lane that is left out is 0."""
        if not column.count():
            yield _IS_NULL, np.ones(1, np.uint8)
            return
        if self._is_logical:
            column = column.to_physical()
        if column.has_nulls():
            yield _IS_NULL, column.is_null().to_numpy()
            column = column.fill_null(strategy="min")
        if self._is_address and cast("int", column.max()) < 2**64:
            yield _LOW, column.cast(pl.UInt64, wrap_numerical=True).to_numpy()
        elif self._is_address:
            yield from zip((_HIGH, _LOW), to_words(column), strict=True)
        else:
            yield _LOW, _as_unsigned(column.to_numpy()) if self._is_float else column.to_numpy()

    def column(self, lane: Callable[[int, np.dtype[Any]], Array]) -> pl.Series:
        """The values, or the codes of text, from a function that gives each lane."""
        if self._is_address:
            return from_words(lane(_HIGH, np.dtype(np.uint64)), lane(_LOW, np.dtype(np.uint64)))
        numbers = pl.Series(lane(_LOW, self._array_type))
        if self._is_enum:
            return numbers.cat.to(self._dtype)
        return numbers.cast(self._dtype) if self._is_logical else numbers

    @cached_property
    def _array_type(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = pl.Series(dtype=self._physical).to_numpy().dtype
        return dtype


Codecs = dict[str, ColumnCodec]


def codecs_of(empty: pl.DataFrame) -> Codecs:
    return {column.name: ColumnCodec(column, place) for place, column in enumerate(empty)}


def pack_rows(rows: pl.DataFrame, shards: Shards, codecs: Codecs) -> PackedRun:
    from tocsin.features import packing_kernels as kernels  # Numba is slow to load.

    fields = np.zeros((rows.width, len(_LANES)), _FIELD)
    free_bits, varying, dictionaries = [64], [], {}
    for column, codec in zip(rows, codecs.values(), strict=True):
        if codec.is_text and column.count():
            column, dictionaries[column.name] = _dictionary_encoded(column, shards)
        for lane, numbers in codec.lanes(column):
            base = int(numbers.min())
            bits = (int(numbers.max()) - base).bit_length()
            if max(free_bits) < bits:
                free_bits.append(64)
            word = next(word for word, free in enumerate(free_bits) if free >= bits)
            free_bits[word] -= bits
            place = (word, free_bits[word]) if bits else (0, 0)
            fields[codec.place, lane] = *place, 2**bits - 1, base % 2**64
            if bits:
                varying.append((_as_unsigned(numbers), fields[codec.place, lane]))
    by_word = np.zeros((len(free_bits), rows.height), np.uint64)
    for numbers, where in varying:
        kernels.deposit(numbers, where, by_word[where["word"]])
    spans, by_row = _spans(shards), np.empty(by_word.T.shape, np.uint64)
    kernels.interleave(by_word, _as_unsigned(shards), spans[:, 0].copy(), by_row)
    return PackedRun(fields, Section(by_row, spans), dictionaries)


def _as_unsigned(numbers: Array) -> Array:
    """Also read-only, so that a kernel is compiled once for each size."""
    view = numbers.view(f"u{numbers.itemsize}")
    view.flags.writeable = False
    return view


def _dictionary_encoded(
    column: pl.Series, shards: Shards
) -> tuple[pl.Series, tuple[Section, Section]]:
    """A small dictionary serves all shards. Otherwise each has entries that only it reads."""
    hashes = identities(column.to_frame(), [column.name]).to_numpy()
    codes, firsts = groups_of(hashes)
    spans = np.tile([0, len(firsts)], (SHARDS, 1))
    if len(firsts) * SHARDS > 2 * len(column):
        groups, firsts = groups_of(hashes + shards)
        order, places = shards[firsts].argsort(kind="stable"), np.empty(len(firsts), np.uint32)
        places[order] = np.arange(len(order))
        codes, firsts, spans = places.take(groups), firsts[order], _spans(shards[firsts])
    entries = column[pl.Series(firsts)]
    entries = entries.cast(pl.String) if column.dtype == pl.Categorical else entries
    entries = entries.cast(pl.Binary).fill_null(b"")
    lengths = entries.bin.size().to_numpy()
    text = entries.cast(pl.List(pl.UInt8)).explode(empty_as_null=False).to_numpy()
    offsets = np.append(0, lengths.cumsum(dtype=np.int64))
    encoded = pl.Series(column.name, codes)
    encoded = encoded.set(column.is_null(), None) if column.has_nulls() else encoded
    return encoded, (Section(lengths, spans), Section(text, offsets[spans]))


@dataclass(frozen=True)
class Dictionary:
    """The entries of some shards in several runs."""

    lengths: NDArray[np.uint32]
    text: NDArray[np.uint8]
    shifts: NDArray[np.int64]  # By run, what to add to a code to get its place here.

    def entries(self, dtype: pl.DataType) -> pl.Series:
        starts = self.lengths.cumsum(dtype=np.int64) - self.lengths
        whole = pl.lit(pl.Series([self.text.tobytes()]))
        entries = whole.bin.slice(pl.Series(starts), pl.Series(self.lengths))
        entries = entries if dtype == pl.Binary else entries.cast(pl.String).cast(dtype)
        return pl.select(entries).to_series()


@dataclass
class PackedRows:
    """Some rows of several runs, whose columns are unpacked one at a time."""

    codecs: Codecs
    words: NDArray[np.uint64]
    heights: NDArray[np.int64]  # By run, like the next two.
    widths: NDArray[np.int64]
    fields: Array
    dictionary: Callable[[str], Dictionary]
    # Lanes with the same fields share an array. Most of them are counts that are always 0.
    _lanes: dict[tuple[bytes, int], Array] = field(default_factory=dict)

    @property
    def height(self) -> int:
        return int(self.heights.sum())

    def keep(self, is_kept: pl.Series) -> None:
        from tocsin.features.packing_kernels import compact

        compact(self.words, self.heights, self.widths, is_kept.to_numpy(writable=True))
        self._lanes.clear()

    def column(self, name: str) -> pl.Series:
        codec = self.codecs[name]
        fields = self.fields[:, codec.place].copy()
        nulls = fields[:, _IS_NULL]
        if nulls["base"][self.heights > 0].all():
            return codec.empty.clear(self.height)
        if codec.is_text:
            dictionary = self.dictionary(name)
            fields["base"][:, _LOW] += dictionary.shifts.view(np.uint64)
        column = codec.column(lambda lane, dtype: self._lane(fields[:, lane], dtype))
        if nulls["base"].any() or nulls["mask"].any():
            column = column.set(pl.Series(self._lane(nulls, np.dtype(np.bool_))), None)
        if codec.is_text:
            column = dictionary.entries(codec.empty.dtype)[column]
        return column.alias(name)

    def _lane(self, fields: Array, dtype: np.dtype[Any]) -> Array:
        from tocsin.features.packing_kernels import extract

        if (key := (fields.tobytes(), dtype.itemsize)) not in self._lanes:
            self._lanes[key] = np.zeros(self.height, f"u{dtype.itemsize}")
            if fields["base"].any() or fields["mask"].any():
                extract(self.words, self.heights, self.widths, fields.copy(), self._lanes[key])
        return self._lanes[key].view(dtype)
