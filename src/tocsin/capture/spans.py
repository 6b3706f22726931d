"""Turns spans of a buffer into columns. Traffic repeats itself, so each content is made once."""

import secrets
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.memory import prefetch
from tocsin.capture.wire import Bytes, byte, le32, mix, printable
from tocsin.compilation import inlined, kernel

Positions = NDArray[Any]

_SEED = secrets.randbits(63)  # Keeps senders from choosing collisions. No result depends on it.
_AHEAD = 4


class Distinct(NamedTuple):
    """The different contents among some spans, in the order in which they first occur."""

    data: Bytes
    starts: Positions
    ends: Positions
    codes: Positions  # For each span, which of them it is. -1 if it was absent.

    @classmethod
    def of(cls, data: Bytes, starts: Positions, ends: Positions) -> "Distinct":
        """`data` is read-only. A negative start marks a span that is absent."""
        first = np.array(starts, np.int64)
        last, codes = np.maximum(ends, first, dtype=np.int64), np.empty(len(first), np.int32)
        table = np.zeros(2 << len(first).bit_length(), np.int32)
        count = _tell_apart(data, first, last, codes, table, np.empty_like(first), _SEED)
        return cls(data, first[:count], last[:count], codes)

    def texts(self, lower: bool = False) -> pl.Series:
        """Control characters become `?`, and bytes that are not UTF-8 are as in Zeek: \\xff."""
        if not len(self.starts):
            return pl.Series(dtype=pl.String)
        text = np.empty(int((self.ends - self.starts).sum()) + len(self.starts), np.uint8)
        _spell(self.data, self.starts, self.ends, lower, text)
        return lines(text.data)

    def contents(self) -> list[bytes]:
        view = self.data.data
        return [
            bytes(view[a:b]) for a, b in zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        ]

    @property
    def positions(self) -> pl.Series:
        """The codes, with null for -1."""
        if len(self.codes) and self.codes.min() >= 0:
            return pl.Series(self.codes.view(np.uint32))
        return pl.Series(self.codes).cast(pl.UInt32, strict=False)

    def spread(self, values: pl.Series) -> pl.Series:
        """From a value for each content to one for each span."""
        return values[self.positions] if len(values) else values.clear(len(self.codes))


def combinations(*parts: Distinct) -> tuple[list[Distinct], pl.Series]:
    """The parts with one span for each combination that occurs, and each span's combination."""
    keys = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        keys = keys * (len(part.starts) + 1) + part.codes + 1
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return [it._replace(codes=it.codes[firsts]) for it in parts], pl.Series(places.astype("u4"))


def texts(data: Bytes, starts: Positions, ends: Positions, lower: bool = False) -> pl.Series:
    """Spans of read-only `data` as strings. A negative start gives null."""
    distinct = Distinct.of(data, starts, ends)
    return distinct.spread(distinct.texts(lower))


def lines(text: bytes | memoryview) -> pl.Series:
    """The strings of a buffer in which each is ended by a newline."""
    whole = pl.Series([str(text[:-1], "utf-8", "backslashreplace")])
    return whole.str.split("\n").explode(empty_as_null=False)


@inlined
def _word(data: Bytes, at: int) -> int:
    return le32(data, at) | le32(data, at + 4) << 32


@inlined
def _hash(data: Bytes, at: int, end: int, seed: int) -> int:
    digest, rest = mix(seed, end - at), 0
    if at + 32 <= end:  # Four chains of multiplications take the time of one.
        second, third, fourth = digest + 1, digest + 2, digest + 3
        while at + 32 <= end:
            digest, second = mix(digest, _word(data, at)), mix(second, _word(data, at + 8))
            third, fourth = mix(third, _word(data, at + 16)), mix(fourth, _word(data, at + 24))
            at += 32
        digest = mix(mix(mix(mix(digest, 0), second), third), fourth)
    while at + 8 <= end:
        digest, at = mix(digest, _word(data, at)), at + 8
    while at < end:
        rest, at = rest << 8 | byte(data, at), at + 1
    return mix(mix(digest, rest), 0)


@inlined
def _are_same(data: Bytes, one: int, other: int, length: int) -> bool:
    differences = 0
    for index in range(length):
        differences |= data[np.uintp(one + index)] ^ data[np.uintp(other + index)]
    return differences == 0


@kernel
def _tell_apart(
    data: Bytes,
    starts: Positions,
    ends: Positions,
    codes: Positions,
    table: Positions,
    hashes: Positions,
    seed: int,
) -> int:
    """Move the distinct spans to the front, and return their number."""
    count, mask = 0, len(table) - 1
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        codes[row] = -1
        if start < 0:
            continue
        for line in range(4):  # The spans lie far apart, in a buffer that has left the cache.
            prefetch(data, starts[min(row + _AHEAD, len(starts) - 1)] + 64 * line)
        digest = _hash(data, start, end, seed)
        position = digest & mask
        while table[position]:  # At least half of it is empty.
            code = table[position] - 1
            is_alike = hashes[code] == digest and ends[code] - starts[code] == end - start
            if is_alike and _are_same(data, starts[code], start, end - start):
                break
            position = (position + 1) & mask
        if not table[position]:
            starts[count], ends[count], hashes[count] = start, end, digest
            count += 1
            table[position] = count
        codes[row] = table[position] - 1
    return count


@kernel
def _spell(data: Bytes, starts: Positions, ends: Positions, lower: bool, text: Bytes) -> None:
    used = 0
    for row in range(len(starts)):
        start, length = starts[row], ends[row] - starts[row]
        for index in range(length):
            character = byte(data, start + index)
            is_kept = (character >= 0x41) & (character <= 0x5A) & (not lower)
            text[np.uintp(used + index)] = character if is_kept else printable(character)
        text[used + length] = 0x0A
        used += length + 1
