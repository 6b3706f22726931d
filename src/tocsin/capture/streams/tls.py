"""Reassemble the unencrypted part of one side's TLS handshake as a single message."""

from tocsin.capture.message_row import BYTES
from tocsin.capture.streams import buffers, naming
from tocsin.capture.streams.state import BUFFER_BYTES, DONE, RECORD, START
from tocsin.capture.wire import Bytes, Row, be16, be24, byte, wide
from tocsin.compilation import subroutine

CLIENT_HELLO, SERVER_HELLO, CERTIFICATE = 1, 2, 11
SERVER_NAME = 0
_ALERT_RECORD, _HANDSHAKE_RECORD, _RECORD_HEADER = 21, 22, 5
_VERSION_AND_RANDOM = 34


@subroutine
def read(shard: Row, rules: Row, stream: Row, side: int, data: Bytes, at: int, end: int) -> int:
    """Read some bytes, and return where to go on. `line` counts those of a record's header."""
    pool, half = shard.streams, stream.halves[side]
    if half.step == START:
        half.step, half.line = RECORD, 0
    if half.line == 0:
        half.status = byte(data, at)
    if half.status not in (_HANDSHAKE_RECORD, _ALERT_RECORD):
        _finish(pool, rules, stream, side)
        return end
    while half.line < _RECORD_HEADER and at < end:
        half.left = (half.left << 8 | byte(data, at)) & 0xFFFF  # The last two bytes stay.
        half.line, at = half.line + 1, at + 1
    if half.status == _ALERT_RECORD and half.line == _RECORD_HEADER:  # It may be only a warning.
        half.skip, half.left = half.left, 0
    count = min(half.left, end - at)
    if count and not half.buffer:
        if byte(data, at) not in (CLIENT_HELLO, SERVER_HELLO):
            half.step = DONE
            return end
        buffers.begin(pool, rules, stream, side)
        half.line = _RECORD_HEADER
    if count:
        buffers.gather(pool, half, data, at, at + count)
        half.left, half.size = half.left - count, half.length
        head = pool.buffers[half.buffer - 1]
        if byte(head, 0) == CLIENT_HELLO:
            first, last = server_name_span(head, 0, wide(half.length))
            naming.name_flow(shard, stream, head, first, last)
        needed = _needed(head, wide(half.length))
        if half.length >= needed:
            half.length = half.size = needed
            _finish(pool, rules, stream, side)
    if half.line == _RECORD_HEADER and half.left == 0:
        half.line = 0
    return at + count


@subroutine
def _finish(pool: Row, rules: Row, stream: Row, side: int) -> None:
    if stream.halves[side].buffer:
        buffers.emit(pool, rules, stream, side, BYTES)
    stream.halves[side].step = DONE


@subroutine
def _needed(head: Bytes, length: int) -> int:
    """The bytes to buffer: the hello, and for a server its leaf certificate if one follows."""
    if length < 4:
        return BUFFER_BYTES
    after = 4 + be24(head, 1)
    if byte(head, 0) == CLIENT_HELLO or (length > after and byte(head, after) != CERTIFICATE):
        return min(after, BUFFER_BYTES)
    if length < after + 10:
        return BUFFER_BYTES
    return min(after + 10 + be24(head, after + 7), BUFFER_BYTES)


@subroutine
def extensions_at(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """Where a hello's list of ciphers and its first extension lie. Either may be past `end`."""
    at = start + 4 + _VERSION_AND_RANDOM
    ciphers = at = at + 1 + (byte(data, at) if at < end else 0)
    if byte(data, start) == SERVER_HELLO:
        return ciphers, at + 5
    at += 2 + (be16(data, at) if at + 2 <= end else 0)
    return ciphers, at + 3 + (byte(data, at) if at < end else 0)


@subroutine
def server_name_span(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The SNI of a client's hello, or an empty span."""
    if end - start >= 4:
        end = min(end, start + 4 + be24(data, start + 1))
    _, at = extensions_at(data, start, end)
    while at + 9 <= end:
        if be16(data, at) == SERVER_NAME and be16(data, at + 2) > 5:
            stop = at + 9 + be16(data, at + 7)
            return (at + 9, stop) if stop <= end else (0, 0)
        at += 4 + be16(data, at + 2)
    return 0, 0
