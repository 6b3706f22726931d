"""Reading integers from a buffer. Callers check the bounds; every result is a signed word."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from tocsin.compilation import inlined

Bytes: TypeAlias = NDArray[np.uint8]
Rows: TypeAlias = NDArray[Any]  # An array of a structured dtype,
Row: TypeAlias = Any  # and one element of it, whose fields a kernel reads as attributes.

SECOND = 1_000_000

# In a kernel `int` keeps a field's width, and a subroutine is compiled for each width it is given.
wide = cast("Callable[[Any], int]", np.int64)


@inlined
def byte(data: Bytes, at: int) -> int:
    # An unsigned index needs no test for wrapping around, so adjacent loads fuse into one.
    return np.int64(data[np.uintp(at)])  # type: ignore[return-value]


@inlined
def be16(data: Bytes, at: int) -> int:
    return byte(data, at) << 8 | byte(data, at + 1)


@inlined
def be24(data: Bytes, at: int) -> int:
    return be16(data, at) << 8 | byte(data, at + 2)


@inlined
def be32(data: Bytes, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@inlined
def be64(data: Bytes, at: int) -> int:
    return be32(data, at) << 32 | be32(data, at + 4)


@inlined
def le16(data: Bytes, at: int) -> int:
    return byte(data, at) | byte(data, at + 1) << 8


@inlined
def le32(data: Bytes, at: int) -> int:
    return le16(data, at) | le16(data, at + 2) << 16


@inlined
def mix(digest: int, word: int) -> int:
    """Mix one more word into a hash. All bits of the result are usable."""
    digest = (digest ^ word) * 0x2545F4914F6CDD1D
    return digest ^ (digest >> 32 & 0xFFFFFFFF)


@inlined
def printable(character: int) -> int:
    """A name's byte in lower case. Control characters, which end names in a spool, become `?`."""
    if 0x41 <= character <= 0x5A:
        return character | 0x20
    return character if character >= 0x20 and character != 0x7F else 0x3F


@inlined
def starts_with(data: Bytes, at: int, end: int, prefix: Bytes) -> bool:
    """A case-insensitive prefix test. `prefix` must be in lower case."""
    same = 0
    while same < min(len(prefix), end - at) and printable(byte(data, at + same)) == prefix[same]:
        same += 1
    return same == len(prefix)
