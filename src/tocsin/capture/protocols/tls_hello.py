"""Parse ClientHello (SNI, ALPN, the inputs of JA3 and JA4) and ServerHello messages."""

import numpy as np

from tocsin.capture.memory import copy_bytes
from tocsin.capture.packets import UDP
from tocsin.capture.streams.tls import (
    CERTIFICATE,
    CLIENT_HELLO,
    SERVER_HELLO,
    extensions_at,
    server_name_span,
)
from tocsin.capture.wire import Bytes, Row, Rows, be16, be24, byte
from tocsin.compilation import inlined, kernel, subroutine

# NAME and FIRST_CERTIFICATE are spans of the message, and the others of the text written.
FIELDS = NAME, FIRST_CERTIFICATE, ALPN, JA3, JA4 = range(5)
HELLO = np.dtype(
    [
        ("start", "i8", len(FIELDS)),  # Negative if the field is absent.
        ("end", "i8", len(FIELDS)),
        ("version", "i4"),  # That the server chose, or 0.
        ("is_damaged", "?"),
    ],
    align=True,
)
TEXT_PER_BYTE, TEXT_PER_HELLO = 8, 32  # At most, for each byte of a hello and besides.
MAX_VALUES = 1 << 13  # In a list of a hello.

_SERVER_NAME, _GROUPS, _POINT_FORMATS, _SIGNATURES, _ALPN, _VERSIONS = 0, 10, 11, 13, 16, 43
_COMMA, _DASH, _UNDERSCORE, _ZERO, _WITH_NAME, _WITHOUT_NAME, _OVER_TCP, _OVER_QUIC = b",-_0ditq"
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_NEWEST = 0x0304  # Drafts and private versions have higher numbers.
_JA4_VERSIONS = np.frombuffer(b"s310111213", np.uint8)  # From 0x0300 on.
_IS_ALPHANUMERIC = np.array([bytes([it]).isalnum() for it in range(256)])

Span = tuple[int, int]


@kernel
def read_hellos(data: Bytes, messages: Rows, hellos: Rows, text: Bytes, scratch: Rows) -> None:
    """`scratch` holds MAX_VALUES integers."""
    used = 0
    for index in range(len(messages)):
        hello, start = hellos[index], messages[index].offset
        end = start + messages[index].length
        hello.start[:] = hello.end[:] = -1
        hello.version = hello.is_damaged = 0
        if end - start < 6:
            continue
        stop = start + 4 + be24(data, start + 1)
        if byte(data, start) == CLIENT_HELLO:
            first, last = server_name_span(data, start, end)
            if first < last:
                hello.start[NAME], hello.end[NAME] = first, last
        if stop > end:  # It was cut.
            continue
        ciphers, extensions = extensions_at(data, start, stop)
        hello.is_damaged = not _is_well_formed(data, extensions, stop)
        if hello.is_damaged:
            continue
        if byte(data, start) == SERVER_HELLO:
            _read_server(data, start, (extensions, stop), end, hello)
        elif byte(data, start) == CLIENT_HELLO:
            suites = ciphers + 2, ciphers + 2 + be16(data, ciphers)
            used = _write_alpn(data, (extensions, stop), hello, text, used)
            hello.start[JA3] = used
            used = _write_ja3(data, start, suites, (extensions, stop), text, used)
            hello.end[JA3] = hello.start[JA4] = used
            text[used] = _OVER_QUIC if messages[index].transport == UDP else _OVER_TCP
            used = _write_ja4(data, start, suites, (extensions, stop), text, used + 1, scratch)
            hello.end[JA4] = used


@subroutine
def _is_well_formed(data: Bytes, at: int, end: int) -> bool:
    """Whether the extensions fill the hello exactly. An old hello may have none at all."""
    if at - 2 == end:
        return True
    while at + 4 <= end:
        at += 4 + be16(data, at + 2)
    return at == end


@subroutine
def _extension(data: Bytes, extensions: Span, wanted: int, prefix: int) -> Span:
    """Its data after a prefix of so many bytes. The span is empty if it is absent."""
    at, end = extensions
    while at < end:
        stop = at + 4 + be16(data, at + 2)
        if be16(data, at) == wanted:
            return min(at + 4 + prefix, stop), stop
        at = stop
    return 0, 0


@subroutine
def _read_server(data: Bytes, start: int, extensions: Span, end: int, hello: Row) -> None:
    first, last = _extension(data, extensions, _VERSIONS, 0)
    hello.version = be16(data, first if last - first == 2 else start + 4)
    at = extensions[1]
    if at + 10 < end and byte(data, at) == CERTIFICATE and at + 10 + be24(data, at + 7) <= end:
        hello.start[FIRST_CERTIFICATE] = at + 10
        hello.end[FIRST_CERTIFICATE] = at + 10 + be24(data, at + 7)


@subroutine
def _write_alpn(data: Bytes, extensions: Span, hello: Row, text: Bytes, used: int) -> int:
    at, end = _extension(data, extensions, _ALPN, 2)
    first = used
    while at < end and at + 1 + byte(data, at) <= end:
        length = byte(data, at)
        copy_bytes(text, used, data, at + 1, length)
        text[used + length] = _COMMA
        at, used = at + 1 + length, used + 1 + length
    if used > first:
        hello.start[ALPN], hello.end[ALPN] = first, used - 1
    return used


@inlined
def _is_grease(value: int) -> bool:
    """A value that clients send at random, to keep servers tolerant (RFC 8701)."""
    return value & 0x0F0F == 0x0A0A and value >> 8 == value & 0xFF


@inlined
def _write_decimal(value: int, text: Bytes, used: int) -> int:
    digits = 1 + (value > 9) + (value > 99) + (value > 999) + (value > 9999)
    rest = np.uint32(value)  # Which divides fastest.
    for place in range(digits - 1, -1, -1):
        text[np.uintp(used + place)] = _ZERO + rest % np.uint32(10)
        rest = np.uint32(rest // np.uint32(10))
    text[np.uintp(used + digits)] = _DASH
    return used + digits + 1


@subroutine
def _write_list(data: Bytes, span: Span, width: int, text: Bytes, used: int) -> int:
    """In decimal, with dashes between and a comma after. A width of 4 means extensions."""
    (at, end), first = span, used
    while at + width <= end:
        value = byte(data, at) if width == 1 else be16(data, at)
        if not _is_grease(value):
            used = _write_decimal(value, text, used)
        at += width + (be16(data, at + 2) if width == 4 else 0)
    used -= used > first
    text[used] = _COMMA
    return used + 1


@subroutine
def _write_ja3(
    data: Bytes, start: int, suites: Span, extensions: Span, text: Bytes, at: int
) -> int:
    at = _write_list(data, (start + 4, start + 6), 2, text, at)
    at = _write_list(data, suites, 2, text, at)
    at = _write_list(data, extensions, 4, text, at)
    at = _write_list(data, _extension(data, extensions, _GROUPS, 2), 2, text, at)
    return _write_list(data, _extension(data, extensions, _POINT_FORMATS, 1), 1, text, at) - 1


@subroutine
def _collect(data: Bytes, span: Span, width: int, values: Rows) -> int:
    """Put a list's values, without GREASE, in `values`, and return their number."""
    (at, end), count = span, 0
    while at + width <= end and count < len(values):
        values[count] = be16(data, at)
        count += not _is_grease(be16(data, at))
        at += width + (be16(data, at + 2) if width == 4 else 0)
    return count


@subroutine
def _sort(values: Rows, count: int) -> None:
    """Shellsort: as fast as insertion sort on the usual few values, and not quadratic on many."""
    gap = count
    while gap > 1:
        gap = gap * 5 // 11 if gap > 24 else 1
        for index in range(gap, count):
            value, place = values[index], index
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value


@subroutine
def _write_hex(values: Rows, count: int, text: Bytes, used: int) -> int:
    """With commas between, and an underscore after."""
    for index in range(count):
        for place in range(4):
            text[np.uintp(used + place)] = _HEX[values[index] >> 12 - 4 * place & 15]
        text[used + 4] = _COMMA
        used += 5
    used -= count > 0
    text[used] = _UNDERSCORE
    return used + 1


@subroutine
def _write_ja4(
    data: Bytes, start: int, suites: Span, extensions: Span, text: Bytes, at: int, values: Rows
) -> int:
    """The raw form, JA4_r, after its first letter."""
    version = 0
    for index in range(_collect(data, _extension(data, extensions, _VERSIONS, 1), 2, values)):
        version = max(version, values[index] if values[index] <= _NEWEST else 0)
    minor = (version or be16(data, start + 4)) - 0x0300
    for place in range(2):
        text[at + place] = _JA4_VERSIONS[2 * minor + place] if 0 <= minor <= 4 else _ZERO
    _write_first_alpn(data, _extension(data, extensions, _ALPN, 2), text, at + 7)
    text[at + 2], text[at + 9] = _WITHOUT_NAME, _UNDERSCORE

    count = _collect(data, suites, 2, values)
    _sort(values, count)
    text[at + 3], text[at + 4] = _ZERO + min(count, 99) // 10, _ZERO + min(count, 99) % 10
    used = _write_hex(values, count, text, at + 10)

    count, kept = _collect(data, extensions, 4, values), 0
    text[at + 5], text[at + 6] = _ZERO + min(count, 99) // 10, _ZERO + min(count, 99) % 10
    for index in range(count):
        if values[index] == _SERVER_NAME:
            text[at + 2] = _WITH_NAME
        elif values[index] != _ALPN:
            values[kept], kept = values[index], kept + 1
    _sort(values, kept)
    used = _write_hex(values, kept, text, used)

    count = _collect(data, _extension(data, extensions, _SIGNATURES, 2), 2, values)
    # Without any, the specification drops the underscore before them. Suricata keeps it.
    return _write_hex(values, count, text, used) - 1


@subroutine
def _write_first_alpn(data: Bytes, alpn: Span, text: Bytes, at: int) -> None:
    """Its first and last characters, or those of its hex if either is no letter or digit."""
    start, end = alpn
    text[at] = text[at + 1] = _ZERO
    if start < end and 0 < byte(data, start) < end - start:
        first, last = byte(data, start + 1), byte(data, start + byte(data, start))
        is_plain = _IS_ALPHANUMERIC[first] and _IS_ALPHANUMERIC[last]
        text[at] = first if is_plain else _HEX[first >> 4]
        text[at + 1] = last if is_plain else _HEX[last & 15]
