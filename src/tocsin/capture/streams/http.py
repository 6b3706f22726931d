"""Cuts an HTTP/1 stream into heads, each with the first bytes of its body (RFC 9112)."""

import numpy as np

from tocsin.capture.memory import find_byte
from tocsin.capture.message_row import BYTES, UNKNOWN_SIZE
from tocsin.capture.streams import buffers, naming
from tocsin.capture.streams.state import (
    BUFFER_BYTES,
    CHUNK_SIZE,
    DONE,
    KEEP,
    LINE,
    SEARCH,
    START,
    TRAILER,
)
from tocsin.capture.wire import Bytes, Row, be32, byte, starts_with, wide
from tocsin.compilation import subroutine

REQUEST_BODY_BYTES, RESPONSE_BODY_BYTES = 1024, 384  # That are kept.
_MAX_BODY = 1 << 48
_NEWLINE, _RETURN, _SPACE, _COLON, _OPEN_BRACKET, _CLOSE_BRACKET = b"\n\r :[]"
_HTTP, _HEAD, _CONNECT = (int.from_bytes(start) for start in (b"HTTP", b"HEAD", b"CONN"))
_HOST, _CONTENT_LENGTH, _TRANSFER_ENCODING, _CHUNKED = (
    np.frombuffer(text, np.uint8)
    for text in (b"host:", b"content-length:", b"transfer-encoding:", b"chunked")
)
_CONTINUE, _SWITCHING, _OK, _NO_CONTENT, _NOT_MODIFIED = 100, 101, 200, 204, 304


@subroutine
def read(shard: Row, rules: Row, stream: Row, side: int, data: Bytes, at: int, end: int) -> int:
    """Read some bytes, and return where to go on."""
    pool, half = shard.streams, stream.halves[side]
    if half.step in (CHUNK_SIZE, TRAILER):
        _read_chunking(pool, rules, stream, side, byte(data, at))
        return at + 1
    if half.step == START:
        if byte(data, at) in (_RETURN, _NEWLINE):
            return at + 1
        if not rules.protocols[stream.template.protocol].may_start[byte(data, at)]:
            buffers.reject(pool, rules, stream, side)
            return end
        _begin(pool, rules, stream, side)
    while at < end and half.step == LINE:
        stop = min(find_byte(data, at, end, _NEWLINE) + 1, end)
        buffers.gather(pool, half, data, at, stop)
        at = stop
        if half.length == BUFFER_BYTES:
            buffers.interrupt(pool, rules, stream, side, 0)
        elif byte(data, stop - 1) == _NEWLINE:
            _read_line(shard, rules, stream, side)
    return at


@subroutine
def is_other_protocol(data: Bytes, at: int, end: int) -> bool:
    """Whether the line is RTSP or the like, with HTTP's verbs. A cut line counts as HTTP."""
    stop = find_byte(data, at, end, _NEWLINE)
    return stop < end and not _ends_with_version(data, at, stop)


@subroutine
def _ends_with_version(data: Bytes, start: int, end: int) -> bool:
    while end > start and byte(data, end - 1) <= _SPACE:
        end -= 1
    return end - 8 > start and be32(data, end - 8) & ~0x20202020 == _HTTP


@subroutine
def _begin(pool: Row, rules: Row, stream: Row, side: int) -> None:
    """A message's `count` is that of its exchange, so the sides must keep in step across losses."""
    half, other = stream.halves[side], stream.halves[1 - side]
    if side == stream.client:
        half.count = max(half.count, other.count - (other.step == LINE))
    elif half.after_gap:
        half.count = max(half.count, other.count - 1)
    buffers.begin(pool, rules, stream, side)
    half.step, half.size, half.status, half.is_chunked = LINE, UNKNOWN_SIZE, 0, False


@subroutine
def _read_line(shard: Row, rules: Row, stream: Row, side: int) -> None:
    pool, half = shard.streams, stream.halves[side]
    head, start, end = pool.buffers[half.buffer - 1], wide(half.line), wide(half.length)
    half.line = end
    while end > start and byte(head, end - 1) in (_RETURN, _NEWLINE):
        end -= 1
    if start == 0:
        _read_first_line(pool, rules, stream, side, end)
    elif start == end:
        _begin_body(pool, rules, stream, side)
    elif starts_with(head, start, end, _CONTENT_LENGTH):
        half.size = _decimal(head, start + len(_CONTENT_LENGTH), end)
    elif starts_with(head, start, end, _TRANSFER_ENCODING):
        for at in range(start, end):
            half.is_chunked |= starts_with(head, at, end, _CHUNKED)
    elif starts_with(head, start, end, _HOST) and side == stream.client:
        first, last = host_span(head, start + len(_HOST), end)
        naming.name_flow(shard, stream, head, first, last)


@subroutine
def _read_first_line(pool: Row, rules: Row, stream: Row, side: int, end: int) -> None:
    half = stream.halves[side]
    head = pool.buffers[half.buffer - 1]
    if side == stream.client and _ends_with_version(head, 0, end):
        bit = 1 << (half.count & 63)
        half.is_tunnel = be32(head, 0) == _CONNECT
        stream.bodiless = stream.bodiless & ~bit | (bit if be32(head, 0) == _HEAD else 0)
    elif side != stream.client and end >= 12 and be32(head, 0) == _HTTP:
        half.status = min(max(_decimal(head, 8, end), 0), 999)
    else:
        buffers.reject(pool, rules, stream, side)


@subroutine
def _begin_body(pool: Row, rules: Row, stream: Row, side: int) -> None:
    half, other = stream.halves[side], stream.halves[1 - side]
    is_request = side == stream.client
    if _CONTINUE <= half.status < _OK and half.status != _SWITCHING:  # The real one follows.
        buffers.discard(pool, half)
        half.count, half.step, half.status = half.count - 1, START, 0
        return
    opens_tunnel = half.is_tunnel or (other.is_tunnel and half.status // 100 == 2)
    is_empty = half.status in (_SWITCHING, _NO_CONTENT, _NOT_MODIFIED) or opens_tunnel
    if is_request:
        is_empty |= half.size == UNKNOWN_SIZE and not half.is_chunked
    else:
        is_empty |= half.count <= other.count and stream.bodiless >> (half.count & 63) & 1 != 0
    kept = REQUEST_BODY_BYTES if is_request else RESPONSE_BODY_BYTES
    half.goal = min(half.length + kept, BUFFER_BYTES)
    if is_empty or (half.size == 0 and not half.is_chunked):
        half.size, half.is_chunked, half.step = 0, False, SEARCH if opens_tunnel else START
        buffers.emit(pool, rules, stream, side, BYTES)
        if half.status == _SWITCHING:
            buffers.interrupt(pool, rules, stream, 1 - side, 0)
            half.step = other.step = DONE
    elif half.is_chunked:
        half.step, half.is_open_ended = CHUNK_SIZE, True
        half.size = half.left = half.line = 0
    elif half.size == UNKNOWN_SIZE:  # It lasts until the connection closes.
        half.step, half.then, half.is_open_ended = KEEP, SEARCH, True
        half.size = half.left = kept
    else:
        half.step, half.then, half.left = KEEP, START, half.size


@subroutine
def _read_chunking(pool: Row, rules: Row, stream: Row, side: int, character: int) -> None:
    """A byte between chunks. `line` is 0 before any digit, 1 among them and 2 after them."""
    half = stream.halves[side]
    digit = character - 0x30 if character <= 0x39 else (character | 0x20) - 0x57
    is_digit = 0 <= digit <= 9 if character <= 0x39 else 10 <= digit <= 15
    if half.step == TRAILER:
        if character == _NEWLINE and half.line == 0:
            half.step = START
        half.line = 0 if character == _NEWLINE else half.line | (character != _RETURN)
    elif is_digit and half.line < 2 and half.left < _MAX_BODY:
        half.left, half.line = half.left << 4 | digit, 1
    elif half.line == 0:
        if character not in (_RETURN, _NEWLINE):
            pool.damaged[stream.template.protocol] += 1
            buffers.interrupt(pool, rules, stream, side, 1)
    elif character != _NEWLINE:
        half.line = 2
    elif half.left == 0:
        buffers.end_body(pool, rules, stream, side)
        half.step, half.line = TRAILER, 0
    else:
        half.size, half.line = half.size + half.left, 0
        if half.buffer:
            half.step, half.then = KEEP, CHUNK_SIZE
        else:
            half.skip, half.left = half.left, 0


@subroutine
def _decimal(head: Bytes, at: int, end: int) -> int:
    while at < end and byte(head, at) <= _SPACE:
        at += 1
    value = UNKNOWN_SIZE
    while at < end and 0x30 <= byte(head, at) <= 0x39 and value < _MAX_BODY:
        value, at = max(value, 0) * 10 + byte(head, at) - 0x30, at + 1
    return value


@subroutine
def host_span(head: Bytes, start: int, end: int) -> tuple[int, int]:
    """The host in the value of a Host header, without its port."""
    while start < end and byte(head, start) <= _SPACE:
        start += 1
    stop = start
    if start < end and byte(head, start) == _OPEN_BRACKET:
        stop = find_byte(head, start, end, _CLOSE_BRACKET)
    while stop < end and byte(head, stop) > _SPACE and byte(head, stop) != _COLON:
        stop += 1
    return start, stop
