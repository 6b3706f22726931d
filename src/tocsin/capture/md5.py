"""MD5 (RFC 1321) of many spans, for JA3. Browsers shuffle extensions, so few hashes repeat."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.memory import copy_bytes
from tocsin.capture.spans import Positions, lines
from tocsin.capture.wire import Bytes, le32
from tocsin.compilation import inlined, kernel

_BLOCK, _LENGTH_AT, _DIGITS = 64, 56, 32
_WORD = 0xFFFFFFFF
_INITIAL = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476)
_SINES = (np.abs(np.sin(np.arange(1, 65))) * 2**32).astype(np.int64)
_SHIFTS = np.array([[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]])
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def hex_digests(data: Bytes, starts: Positions, ends: Positions) -> pl.Series:
    if not len(starts):
        return pl.Series(dtype=pl.String)
    text = np.full((len(starts), _DIGITS + 1), ord("\n"), np.uint8)
    _digest_all(data, starts, ends, np.empty(_BLOCK, np.uint8), np.empty(4, np.int64), text)
    return lines(text.ravel().data)


@kernel
def _digest_all(
    data: Bytes,
    starts: Positions,
    ends: Positions,
    block: Bytes,
    state: NDArray[np.int64],
    text: Bytes,
) -> None:
    for row in range(len(starts)):
        length = ends[row] - starts[row]
        for place in range(4):
            state[place] = _INITIAL[place]
        for at in range(0, length + 9, _BLOCK):  # The padding is a mark and eight bytes of length.
            block[:] = 0
            copy_bytes(block, 0, data, starts[row] + at, min(length - at, _BLOCK))
            if 0 <= length - at < _BLOCK:
                block[length - at] = 0x80
            for place in range(8 if length - at < _LENGTH_AT else 0):
                block[_LENGTH_AT + place] = 8 * length >> 8 * place & 0xFF
            _compress(block, state)
        for digit in range(_DIGITS):
            text[row, digit] = _HEX[state[digit >> 3] >> 4 * (digit & 7 ^ 1) & 15]


@inlined
def _compress(block: Bytes, state: NDArray[np.int64]) -> None:
    a, b, c, d = state[0], state[1], state[2], state[3]
    for step in range(64):
        if step < 16:
            mixed, word = d ^ (b & (c ^ d)), step
        elif step < 32:
            mixed, word = c ^ (d & (b ^ c)), 5 * step + 1
        elif step < 48:
            mixed, word = b ^ c ^ d, 3 * step + 5
        else:
            mixed, word = c ^ (b | ~d), 7 * step
        total = (a + _SINES[step] + le32(block, 4 * (word & 15)) + mixed) & _WORD
        shift = _SHIFTS[step >> 4, step & 3]
        a, d, c, b = d, c, b, b + (total << shift | total >> 32 - shift)
    state[0], state[1] = (state[0] + a) & _WORD, (state[1] + b) & _WORD
    state[2], state[3] = (state[2] + c) & _WORD, (state[3] + d) & _WORD
