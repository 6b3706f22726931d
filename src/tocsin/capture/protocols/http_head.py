"""Finds the fields of HTTP/1 heads, and tells what the start of each body is."""

import numpy as np

from tocsin.capture.memory import copy_bytes, find_byte
from tocsin.capture.protocols.content import ARCHIVE, BINARY, content_of
from tocsin.capture.wire import Bytes, Row, Rows, byte, starts_with
from tocsin.compilation import kernel, subroutine

# Spans of the message. HEADERS alone is one of the buffer of names.
FIELDS = (
    METHOD, URI, VERSION, HEADERS, ODD_HEADERS, BODY, HOST, USER_AGENT, REFERRER, TYPE,
    AUTHORIZATION, PROXY_AUTHORIZATION, ENCODING,
) = range(13)  # fmt: skip
HEAD = np.dtype(
    [
        ("start", "i8", len(FIELDS)),  # Negative if the field is absent.
        ("end", "i8", len(FIELDS)),
        ("entropy", "f4"),  # Of a request's body, or negative.
        ("cookie", "i4"),  # The length of a request's longest.
        ("status", "i2"),
        ("content", "i1"),  # A position in CONTENTS, or negative.
    ],
    align=True,
)

MAX_VALUE, MAX_NAMES = 1024, 1024  # Bytes that are kept of a header, and of the list of names.
MAX_READABLE_ENTROPY = 0.75  # A binary body that is more random holds no words to look for.
_MAX_NAME, _MAX_METHOD, _ENTROPY_BYTES = 64, 32, 256
_NEWLINE, _SPACE, _COLON, _SEMICOLON, _COMMA = b"\n :;,"
_NAMES = (
    b"host", b"user-agent", b"referer", b"content-type", b"authorization", b"proxy-authorization",
    b"content-encoding",
)  # fmt: skip
_WANTED = np.array([list(name.ljust(20)) for name in _NAMES], np.uint8)
_WANTED_LENGTHS = np.array([len(name) for name in _NAMES])
_IS_TOKEN = np.array([0x20 < it < 0x7F and it not in b'"(),/:;<=>?@[\\]{}' for it in range(256)])
# Pairs of bytes that the attacks in `attack_syntax` need in a header, and few other values have.
_ODD_PAIRS = b"${|%{|#{|$(|<?|<s|<S| {|){|' |'o|'O|'a|'A|'u|'U|./|4%|(j".split(b"|")
_IS_ODD_PAIR = np.zeros(1 << 16, bool)
_IS_ODD_PAIR[[int.from_bytes(pair) for pair in _ODD_PAIRS]] = True
_SERIALIZED, _COOKIE_END = int.from_bytes(b"rO0A"), int.from_bytes(b"kie:")
_N_LOG_N = np.array([n * np.log2(max(n, 1)) for n in range(_ENTROPY_BYTES + 1)])


@kernel
def read_heads(data: Bytes, messages: Rows, heads: Rows, names: Bytes, counts: Rows) -> None:
    """`names` needs as many bytes as the messages have. `counts` is scratch space for 256."""
    used = 0
    for index in range(len(messages)):
        message, head = messages[index], heads[index]
        head.start[:] = head.end[:] = head.content = head.entropy = -1
        head.status, head.cookie, end = 0, -1, message.offset + message.length
        if message.length == 0:  # It was not seen.
            continue
        at = find_byte(data, message.offset, end, _NEWLINE)
        if message.from_client:
            _read_request_line(data, message.offset, at, at < end, head)
        else:
            head.status = _status(data, message.offset, at)
        head.start[HEADERS] = used
        body, used = _read_headers(data, at + 1, end, head, names, used)
        if message.from_client:
            _scan_values(data, at + 1, end if body < 0 else body, head)
        if head.start[AUTHORIZATION] < 0:
            head.start[AUTHORIZATION] = head.start[PROXY_AUTHORIZATION]
            head.end[AUTHORIZATION] = head.end[PROXY_AUTHORIZATION]
        head.end[HEADERS] = max(used - 1, head.start[HEADERS])
        if body < 0:  # It was cut, so what is absent may have been sent.
            head.start[HEADERS] = -1
            continue
        for field in (USER_AGENT, REFERRER):
            if head.start[field] < 0:
                head.start[field] = head.end[field] = 0
        if body < end:
            content = content_of(data, body, end)
            if head.start[ENCODING] < 0 or content not in (ARCHIVE, BINARY):
                head.content = content
            if message.from_client and end - body > 1:
                head.entropy = _entropy(data, body, min(end, body + _ENTROPY_BYTES), counts)
            if content not in (ARCHIVE, BINARY) or head.entropy < MAX_READABLE_ENTROPY:
                head.start[BODY], head.end[BODY] = body, end


@subroutine
def _trimmed(data: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and byte(data, start) <= _SPACE:
        start += 1
    while start < end and byte(data, end - 1) <= _SPACE:
        end -= 1
    return start, end


@subroutine
def _read_request_line(data: Bytes, start: int, end: int, is_whole: bool, head: Row) -> None:
    """The target may hold spaces, as those of attacks often do."""
    start, end = _trimmed(data, start, end)
    space = find_byte(data, start, end, _SPACE)
    if space == end or space - start > _MAX_METHOD:
        return
    head.start[METHOD], head.end[METHOD] = start, space
    if is_whole and end - 8 > space:
        head.start[VERSION], head.end[VERSION] = end - 3, end
        end -= 8
    head.start[URI], head.end[URI] = _trimmed(data, space, end)


@subroutine
def _status(data: Bytes, start: int, end: int) -> int:
    at, _ = _trimmed(data, find_byte(data, start, end, _SPACE), end)
    status = 0
    for position in range(at, min(at + 3, end)):
        if not 0x30 <= byte(data, position) <= 0x39:
            return 0
        status = 10 * status + byte(data, position) - 0x30
    return status if status >= 100 else 0


@subroutine
def _read_headers(
    data: Bytes, at: int, end: int, head: Row, names: Bytes, used: int
) -> tuple[int, int]:
    """Where the body starts, or -1 if the head is cut; and how much of `names` is now used."""
    limit = used + MAX_NAMES
    while at < end:
        stop = find_byte(data, at, end, _NEWLINE)
        if stop == end:
            break
        if stop == at or (stop == at + 1 and byte(data, at) == 0x0D):
            return stop + 1, used
        colon = at
        while _IS_TOKEN[np.uintp(byte(data, colon))]:  # The newline is none.
            colon += 1
        length = colon - at
        # Other lines may be pieces of a value, such as a cookie.
        if byte(data, colon) == _COLON and 0 < length <= _MAX_NAME:
            if used + length < limit:
                copy_bytes(names, used, data, at, length)
                names[used + length] = _COMMA
                used += length + 1
            for index in range(len(_WANTED_LENGTHS)):
                is_first = _WANTED_LENGTHS[index] == length and head.start[HOST + index] < 0
                if is_first and starts_with(data, at, colon, _WANTED[index][:length]):
                    _note_value(data, colon + 1, stop, head, HOST + index)
        at = stop + 1
    return -1, used


@subroutine
def _scan_values(data: Bytes, start: int, end: int, head: Row) -> None:
    """Note the header lines if they may hold an attack, and the length of the longest cookie."""
    recent = longest = 0
    is_odd, line_end = False, start
    for at in range(start, end):
        recent = (recent << 8 | byte(data, at)) & 0xFFFFFFFF
        is_odd |= _IS_ODD_PAIR[np.uintp(recent & 0xFFFF)] | (recent == _SERIALIZED)
        if recent | 0x20202000 == _COOKIE_END and at >= line_end:
            cookie, line_end = at, min(find_byte(data, at, end, _NEWLINE), end - 1)
            while cookie < line_end:
                after = find_byte(data, cookie + 1, line_end, _SEMICOLON)
                cookie, longest = after, max(longest, after - cookie)
    head.cookie = longest
    if is_odd:
        head.start[ODD_HEADERS], head.end[ODD_HEADERS] = start, end


@subroutine
def _note_value(data: Bytes, start: int, end: int, head: Row, field: int) -> None:
    if field == TYPE:
        end = find_byte(data, start, end, _SEMICOLON)
    if field not in (AUTHORIZATION, PROXY_AUTHORIZATION):
        end = min(end, start + MAX_VALUE)
    head.start[field], head.end[field] = _trimmed(data, start, end)


@subroutine
def _entropy(data: Bytes, start: int, end: int, counts: Rows) -> float:
    """The bytes' entropy, as a fraction of the maximum for that many bytes."""
    counts[:] = 0
    for at in range(start, end):
        counts[np.uintp(byte(data, at))] += 1
    repeats = 0.0
    for count in counts:
        repeats += _N_LOG_N[count]
    return float(max(1 - repeats / _N_LOG_N[end - start], 0.0))
