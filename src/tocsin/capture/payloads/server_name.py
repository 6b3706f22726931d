"""Reads the server's name from a TLS hello or an HTTP request, however it is cut into segments.

Both readers are state machines that take a byte at a time, so no segment has to be kept.
"""

import numpy as np

from tocsin.capture import direction
from tocsin.capture.packets import SYN
from tocsin.capture.services import HTTP, SSH, SSL
from tocsin.capture.shard import LONGEST_NAME, name_at
from tocsin.capture.wire import Bytes, Row, be16, be32, byte, printable
from tocsin.compilation import subroutine

(
    _LOOKING, DONE, _HTTP_HEADERS, _HTTP_HOST,
    _HELLO, _SESSION, _CIPHERS, _COMPRESSION, _EXTENSION, _NAME_LENGTH, _NAME,
) = range(11)  # fmt: skip
_FIELD_WIDTHS = np.array([0, 0, 0, 0, 4, 1, 2, 1, 4, 2, 0])  # By step.
_SEGMENTS_TO_LOOK, _SEGMENTS_TO_READ = 12, 250  # A hello can follow STARTTLS or a proxy's greeting.
_HANDSHAKE_RECORD, _CLIENT_HELLO = 22, 1
_HOST = np.frombuffer(b"\nhost:", np.uint8)
_METHODS = tuple(
    int.from_bytes(start)
    for start in b"GET |POST|HEAD|PUT |DELE|OPTI|CONN|PATC|PROP|TRAC".split(b"|")
)
_HTTP_RESPONSE, _SSH_BANNER = int.from_bytes(b"HTTP"), int.from_bytes(b"SSH-")
_NEWLINE, _RETURN, _SPACE, _COLON, _OPEN_BRACKET, _CLOSE_BRACKET = b"\n\r :[]"


@subroutine
def read_segment(shard: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    flow = shard.flows[slot]
    scan, at = flow.scan, header.payload_offset
    end, sequence = at + header.payload_length, header.sequence + (header.flags & SYN != 0)
    scan.segments += 1
    if scan.step == _LOOKING:
        scan.step, scan.side, flow.expected[side] = (
            _recognise(flow, side, data, at, end),
            side,
            sequence,
        )
    if scan.step > DONE and side == scan.side:
        already_read = np.int32(flow.expected[side] - sequence)
        if 0 <= already_read < header.payload_length:
            flow.expected[side] = sequence + header.payload_length
            if scan.step >= _HELLO:
                _read_records(shard, slot, data, at + already_read, end)
            else:
                _read_request(shard, slot, data, at + already_read, end)
    if scan.segments >= (_SEGMENTS_TO_LOOK if scan.step == _LOOKING else _SEGMENTS_TO_READ):
        scan.step = DONE


@subroutine
def _recognise(flow: Row, side: int, data: Bytes, at: int, end: int) -> int:
    if end - at < 6:
        return _HELLO if byte(data, at) == _HANDSHAKE_RECORD else _LOOKING
    start = be32(data, at)
    if 20 <= start >> 24 <= 23 and 0x0300 <= be16(data, at + 1) <= 0x0304:
        flow.service = SSL
        is_hello = start >> 24 == _HANDSHAKE_RECORD and byte(data, at + 5) == _CLIENT_HELLO
        return _HELLO if is_hello else _LOOKING
    if start in _METHODS and _names_http(data, at, end):
        flow.service = HTTP
        direction.settle(flow, side)
        return _HTTP_HEADERS
    if start == _HTTP_RESPONSE:
        flow.service = HTTP
        direction.settle(flow, 1 - side)
    if start == _SSH_BANNER:
        flow.service = SSH
        return DONE
    return _LOOKING


@subroutine
def _names_http(data: Bytes, at: int, end: int) -> bool:
    """Other protocols share HTTP's verbs. A line that is cut gets the benefit of the doubt."""
    for position in range(at, end):
        if byte(data, position) in (_RETURN, _NEWLINE):
            return position - 8 > at and be32(data, position - 8) == _HTTP_RESPONSE
    return True


@subroutine
def _read_request(shard: Row, slot: int, data: Bytes, at: int, end: int) -> None:
    scan = shard.flows[slot].scan
    for position in range(at, end):
        character = byte(data, position)
        if scan.step == _HTTP_HOST:
            _read_host(shard, slot, character)
        elif character == _NEWLINE:
            scan.step, scan.progress = DONE if scan.progress == 1 else _HTTP_HEADERS, 1
        elif character != _RETURN and scan.progress:
            is_match = printable(character) == _HOST[scan.progress]
            scan.progress = scan.progress + 1 if is_match else 0
            if scan.progress == len(_HOST):
                scan.step = _HTTP_HOST
        if scan.step == DONE:
            return


@subroutine
def _read_host(shard: Row, slot: int, character: int) -> None:
    flow = shard.flows[slot]
    length = flow.name_length
    if length == 0 and character <= _SPACE and character not in (_RETURN, _NEWLINE):
        return
    in_brackets = (
        length > 0
        and shard.names[name_at(slot, 0)] == _OPEN_BRACKET
        and shard.names[name_at(slot, length - 1)] != _CLOSE_BRACKET
    )
    if character <= _SPACE or length == LONGEST_NAME or (character == _COLON and not in_brackets):
        flow.is_named, flow.scan.step = length > 0, DONE
    else:
        shard.names[name_at(slot, length)] = printable(character)
        flow.name_length += 1


@subroutine
def _read_records(shard: Row, slot: int, data: Bytes, at: int, end: int) -> None:
    """One hello may be spread over several TLS records."""
    scan = shard.flows[slot].scan
    while at < end and scan.step != DONE:
        if scan.record_header < 5:
            if scan.record_header == 0 and byte(data, at) != _HANDSHAKE_RECORD:
                scan.step = DONE
            scan.record_left = scan.record_left << 8 | byte(data, at)  # The last two bytes stay.
            scan.record_header += 1
            at += 1
        elif scan.record_left == 0:
            scan.record_header = 0
        else:
            count = min(scan.skip, scan.record_left, end - at)
            scan.skip -= count
            if count == 0:
                count = 1
                _read_hello(shard, slot, byte(data, at))
            at += count
            scan.record_left -= count
            scan.message_left -= count
            if scan.step != _HELLO and scan.message_left <= 0:
                scan.step = DONE


@subroutine
def _read_hello(shard: Row, slot: int, character: int) -> None:
    flow = shard.flows[slot]
    scan = flow.scan
    if scan.step == _NAME:
        shard.names[name_at(slot, flow.name_length)] = printable(character)
        flow.name_length += 1
        if flow.name_length == scan.value:
            flow.is_named, scan.step = True, DONE
        return
    scan.value = (scan.value << 8 if scan.progress else 0) | character
    scan.progress += 1
    if scan.progress == _FIELD_WIDTHS[scan.step]:
        scan.progress = 0
        scan.step, scan.skip = _after_field(flow, scan.step, scan.value)


@subroutine
def _after_field(flow: Row, step: int, value: int) -> tuple[int, int]:
    """The next field that matters, and the bytes before it."""
    if step == _HELLO:
        if value >> 24 != _CLIENT_HELLO:
            return DONE, 0
        flow.service, flow.scan.message_left = SSL, (value & 0xFFFFFF) + 1
        direction.settle(flow, flow.scan.side)
        return _SESSION, 34  # The version and the random bytes.
    if step == _EXTENSION:
        return (_NAME_LENGTH, 3) if value >> 16 == 0 and value > 5 else (_EXTENSION, value & 0xFFFF)
    if step == _NAME_LENGTH:
        return _NAME if 0 < value <= LONGEST_NAME else DONE, 0
    return step + 1, value + (2 if step == _COMPRESSION else 0)
