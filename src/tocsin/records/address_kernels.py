"""Kernels that read and write the text of addresses. An address is two signed 64-bit words."""

import numpy as np
from numpy.typing import NDArray

from tocsin.compilation import kernel, subroutine
from tocsin.records.address import IPV4_BASE
from tocsin.records.text_arrays import Bytes

Words = NDArray[np.int64]

# With room for the fixed-size stores that run past the last character.
IPV4_WIDTH, IPV6_WIDTH = 16, 40

_SPACE, _PERCENT, _DOT, _ZERO, _COLON = b" %.0:"
_INVALID = -1
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_HEX_VALUES = np.array([b"0123456789abcdef".find(bytes([c]).lower()) for c in range(256)], np.int8)
_LOWEST_BIT = np.array([max((mask & -mask).bit_length() - 1, 0) for mask in range(16)])
_LEADING_WEIGHT = np.array([0, 0, 10, 100])  # By the number of digits.
_OCTETS = np.array([list(f"{octet}.".ljust(4).encode()) for octet in range(256)], np.uint8)


@subroutine
def _parse_ipv4(text: Bytes, start: int, end: int) -> int:
    if not 7 <= end - start <= 15:
        return _INVALID
    # The lengths of octets cannot be predicted, so they come from a mask and not from branches.
    dots, wrong = 1 << (end - start), False
    for place in range(end - start):
        character = text[np.uint64(start + place)]
        dots |= (character == _DOT) << place
        wrong |= (character != _DOT) & (np.uint8(character - _ZERO) > 9)
    if wrong:
        return _INVALID
    address, first = 0, start
    for _ in range(4):
        digits = _LOWEST_BIT[dots & 0xF]
        if digits == 0:
            return _INVALID
        leading = text[np.uint64(first)] - _ZERO
        middle = text[np.uint64(first + (digits >> 1))] - _ZERO
        last = text[np.uint64(first + digits - 1)] - _ZERO
        octet = leading * _LEADING_WEIGHT[digits] + middle * 10 * (digits == 3) + last
        # A leading zero is refused: some programs mean octal by it, and some do not.
        wrong |= (octet > 255) | ((leading == 0) & (digits > 1))
        address = address << 8 | octet
        first += digits + 1
        dots >>= digits + 1
    return _INVALID if wrong or dots else address


@subroutine
def _append(high: int, low: int, group: int) -> tuple[int, int]:
    return high << 16 | (low >> 48) & 0xFFFF, low << 16 | group


@subroutine
def _parse_groups(text: Bytes, at: int, end: int) -> tuple[int, int, int, int]:
    """Read groups up to `::` or the end. Returns their value, their number and where they stop."""
    high = low = count = 0
    while at < end:
        first, group = at, 0
        while at < end and _HEX_VALUES[text[np.uint64(at)]] != _INVALID:
            group = group << 4 | _HEX_VALUES[text[np.uint64(at)]]
            at += 1
        if at < end and text[at] == _DOT:
            ipv4 = _parse_ipv4(text, first, end)
            if ipv4 == _INVALID:
                break
            high, low = _append(high, low, ipv4 >> 16)
            high, low = _append(high, low, ipv4 & 0xFFFF)
            return high, low, count + 2, end
        if not 1 <= at - first <= 4:
            return high, low, count, first
        high, low = _append(high, low, group)
        count += 1
        if at + 1 >= end or text[at] != _COLON or text[at + 1] == _COLON:
            break
        at += 1
    return high, low, count, at


@subroutine
def _parse_ipv6(text: Bytes, start: int, end: int) -> tuple[int, int, bool]:
    high, low, count, at = _parse_groups(text, start, end)
    if at + 1 < end and text[at] == _COLON and text[at + 1] == _COLON:
        tail_high, tail_low, tail_count, at = _parse_groups(text, at + 2, end)
        for _ in range(8 - count):
            high, low = _append(high, low, 0)
        return high | tail_high, low | tail_low, at == end and count + tail_count < 8
    return high, low, at == end and count == 8


@kernel
def parse(
    text: Bytes, lengths: NDArray[np.uint32], high: Words, low: Words, valid: NDArray[np.bool_]
) -> None:
    following = 0
    for row in range(len(lengths)):
        start = following
        end = following = start + lengths[row]
        while start < end and text[start] == _SPACE:
            start += 1
        while start < end and text[end - 1] == _SPACE:
            end -= 1
        ipv4 = _parse_ipv4(text, start, end)
        if ipv4 != _INVALID:
            high[row], low[row], valid[row] = 0, IPV4_BASE | ipv4, True
        else:
            zone = start
            while zone < end and text[np.uint64(zone)] != _PERCENT:
                zone += 1
            high[row], low[row], valid[row] = _parse_ipv6(text, start, zone)


@subroutine
def format_ipv4(address: int, out: Bytes) -> int:
    at = 0
    for shift in (24, 16, 8, 0):
        octet = address >> shift & 0xFF
        for place in range(4):
            out[at + place] = _OCTETS[octet, place]
        at += 2 + (octet >= 10) + (octet >= 100)
    return at - 1


@subroutine
def _group(high: int, low: int, index: int) -> int:
    return (high if index < 4 else low) >> (48 - 16 * (index & 3)) & 0xFFFF


@subroutine
def format_ipv6(high: int, low: int, out: Bytes) -> int:
    # The first of the longest runs of zeros is left out, unless it is a single group.
    run, longest, gap_start, gap_end = 0, 1, 8, 8
    for index in range(8):
        run = run + 1 if _group(high, low, index) == 0 else 0
        if run > longest:
            longest, gap_start, gap_end = run, index + 1 - run, index + 1
    at = 0
    for index in range(8):
        if index == gap_start:
            out[at] = out[at + 1] = _COLON
            at += 2 if index == 0 else 1
        elif not gap_start < index < gap_end:
            group = _group(high, low, index)
            for shift in (12, 8, 4, 0):
                out[at] = _HEX_DIGITS[group >> shift & 0xF]
                at += (group >> shift != 0) | (shift == 0)
            out[at] = _COLON
            at += index < 7
    return at


@kernel
def write(high: Words, low: Words, rows: Bytes, lengths: Bytes) -> None:
    for row in range(len(low)):
        if high[row] == 0 and low[row] >> 32 == IPV4_BASE >> 32:
            lengths[row] = format_ipv4(low[row], rows[row])
        else:
            lengths[row] = format_ipv6(high[row], low[row], rows[row])
