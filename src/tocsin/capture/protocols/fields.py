"""What a protocol's kernel reads a message with, and writes its rows and strings to.

A read outside the message gives 0 and a write outside the output is dropped, so a false length
can spoil a value but cannot touch other memory.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin.capture import wire
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.compilation import subroutine

# One message for a kernel to decode. `variant` is for the kernel and its caller to agree on.
SPAN = np.dtype(
    [("start", "i8"), ("end", "i8"), ("variant", "i8"), ("from_client", "?"), ("malformed", "?")],
    align=True,
)
TEXT = "u8"  # The type of a row's strings: a start and a length in the output's text. 0 is null.
LENGTH_BITS = 16
MAX_NAME = 512  # Characters kept of a name or a path.
ROWS_USED, TEXT_USED, CURRENT = range(3)


class Output(NamedTuple):
    rows: Rows
    text: Bytes
    counts: NDArray[np.int64]  # These go on past the end, to tell the driver how much is needed.
    stack: NDArray[np.int64]  # For nested structures, since kernels do not allocate.


def row_type(*numbers: str, texts: tuple[str, ...] = ()) -> np.dtype[np.void]:
    columns = [(name, "i8") for name in ("message", *numbers)] + [(name, TEXT) for name in texts]
    return np.dtype(columns, align=True)


@subroutine
def begin(spans: Rows, index: int, out: Output) -> Row:
    """Start decoding a span. The rows that are added next belong to it."""
    out.counts[CURRENT] = index
    return spans[index]


@subroutine
def new_row(out: Output) -> Row:
    row = out.rows[min(out.counts[ROWS_USED], len(out.rows) - 1)]
    row.message = out.counts[CURRENT]
    out.counts[ROWS_USED] += 1
    return row


@subroutine
def byte(message: Bytes, at: int) -> int:
    return wire.byte(message, at) if 0 <= at < len(message) else 0


@subroutine
def le16(message: Bytes, at: int) -> int:
    return byte(message, at) | byte(message, at + 1) << 8


@subroutine
def le32(message: Bytes, at: int) -> int:
    return le16(message, at) | le16(message, at + 2) << 16


@subroutine
def le64(message: Bytes, at: int) -> int:
    return le32(message, at) | le32(message, at + 4) << 32


@subroutine
def be16(message: Bytes, at: int) -> int:
    return byte(message, at) << 8 | byte(message, at + 1)


@subroutine
def be32(message: Bytes, at: int) -> int:
    return be16(message, at) << 16 | be16(message, at + 2)


@subroutine
def be64(message: Bytes, at: int) -> int:
    return be32(message, at) << 32 | be32(message, at + 4)


@subroutine
def terminator(message: Bytes, at: int, width: int) -> int:
    """Where a string with characters of `width` bytes ends: at a NUL, or with the message."""
    while at < len(message) and (byte(message, at) or byte(message, at + width - 1)):
        at += width
    return at


@subroutine
def mark(out: Output) -> int:
    """Begin a string, which `put` adds to and `since` ends."""
    return out.counts[TEXT_USED]  # type: ignore[no-any-return]


@subroutine
def since(out: Output, start: int) -> int:
    return (start + 1) << LENGTH_BITS | min(mark(out) - start, (1 << LENGTH_BITS) - 1)


@subroutine
def put(out: Output, character: int) -> None:
    if mark(out) < len(out.text):
        out.text[mark(out)] = character
    out.counts[TEXT_USED] += 1


@subroutine
def put_hex(out: Output, value: int) -> None:
    for digit in (value >> 4 & 15, value & 15):
        put(out, digit + (0x30 if digit < 10 else 0x57))


@subroutine
def put_number(out: Output, value: int) -> None:
    if value < 0:
        put(out, 0x2D)
    value, power = abs(value), 1
    while power <= value // 10:
        power *= 10
    while power:
        put(out, 0x30 + value // power % 10)
        power //= 10


@subroutine
def put_string(out: Output, message: Bytes, start: int, end: int, width: int) -> None:
    """Copy bytes, or with a width of 2 turn UTF-16 into UTF-8. A NUL ends the string."""
    at, end = start, min(end, len(message), start + MAX_NAME * width)
    while at + width <= end:
        code = byte(message, at) if width == 1 else le16(message, at)
        at += width
        if code == 0:
            break
        if code < 0x80 or width == 1:
            put(out, code)
            continue
        if code >> 10 == 0x36 and at + 2 <= end and le16(message, at) >> 10 == 0x37:
            code = 0x10000 + ((code & 0x3FF) << 10 | le16(message, at) & 0x3FF)
            at += 2
        following = 1 if code < 0x800 else 2 if code < 0x10000 else 3
        put(out, 0xFF80 >> following & 0xFF | code >> 6 * following)
        for place in range(following - 1, -1, -1):
            put(out, 0x80 | code >> 6 * place & 0x3F)


@subroutine
def string(out: Output, message: Bytes, start: int, end: int, width: int) -> int:
    """A whole string for a row. Null if it begins outside the message."""
    if start < 0 or len(message) <= start < end:
        return 0
    first = mark(out)
    put_string(out, message, start, end, width)
    return since(out, first)
