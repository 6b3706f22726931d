"""Cuts a stream into messages that are lines, or that state their own length."""

from tocsin.capture.memory import find_byte
from tocsin.capture.message_row import BYTES, SIZE
from tocsin.capture.streams import buffers
from tocsin.capture.streams.rules import BER, LINES, POSTGRESQL, SEGMENTS, SMB, SSH
from tocsin.capture.streams.state import DONE, HEADER, KEEP, LINE, SEARCH, SIZES, START
from tocsin.capture.wire import Bytes, Row, be32, byte, wide
from tocsin.compilation import subroutine

MAX_MESSAGE_BYTES = 1 << 25
_NEWLINE = 0x0A
_SSH_NEW_KEYS = 21
_SMB_ENCRYPTED, _SMB_COMPRESSED, _SMB_MARK_END = 0xFD, 0xFC, 8
_MORE = -1


@subroutine
def read(pool: Row, rules: Row, stream: Row, side: int, data: Bytes, at: int, end: int) -> int:
    """Read some bytes, and return where to go on."""
    half, protocol = stream.halves[side], rules.protocols[stream.template.protocol]
    if half.step == START:
        return _start(pool, rules, stream, side, data, at, end)
    if half.step == LINE:
        stop = min(find_byte(data, at, end, _NEWLINE) + 1, end)
        buffers.gather(pool, half, data, at, min(stop, at + protocol.kept - half.length))
        half.size += stop - at
        if byte(data, stop - 1) == _NEWLINE:
            buffers.emit(pool, rules, stream, side, BYTES)
            half.step = START
        return stop
    buffers.gather(pool, half, data, at, at + 1)
    head = pool.buffers[half.buffer - 1]
    size = _size(protocol, head, wide(half.length))
    if size == _MORE:
        return at + 1
    if not half.length <= size <= MAX_MESSAGE_BYTES:
        buffers.reject(pool, rules, stream, side)
        return end
    half.size, half.left, half.goal = size, size - half.length, protocol.kept
    half.step, half.then = KEEP, START
    if protocol.framing == SSH and byte(head, 5) == _SSH_NEW_KEYS:
        half.then = SIZES
    elif (
        protocol.framing == SMB and size > 4 and byte(head, 4) in (_SMB_ENCRYPTED, _SMB_COMPRESSED)
    ):
        half.goal = _SMB_MARK_END
    return buffers.keep(pool, rules, stream, side, data, at + 1, end)


@subroutine
def note_size(pool: Row, rules: Row, stream: Row, side: int, size: int) -> None:
    """Emit a message with only the size of an encrypted segment."""
    half, protocol = stream.halves[side], rules.protocols[stream.template.protocol]
    half.count, half.time, half.size = half.count + 1, pool.now, size
    buffers.emit(pool, rules, stream, side, SIZE)
    if half.count >= protocol.max_messages[0 if side == stream.client else 1]:
        half.step = DONE


@subroutine
def _start(pool: Row, rules: Row, stream: Row, side: int, data: Bytes, at: int, end: int) -> int:
    half, protocol = stream.halves[side], rules.protocols[stream.template.protocol]
    first, is_client = byte(data, at), side == stream.client
    if half.count >= protocol.max_messages[0 if is_client else 1]:
        half.step = SEARCH
        return end
    if not protocol.may_start[first]:
        buffers.reject(pool, rules, stream, side)
        return end
    buffers.begin(pool, rules, stream, side)
    is_lone_answer = protocol.framing == POSTGRESQL and not is_client and half.count == 1
    if protocol.framing == SEGMENTS or (is_lone_answer and end - at == 1):
        half.size = half.left = end - at
        half.goal, half.step, half.then = protocol.kept, KEEP, START
    else:
        is_line = protocol.framing == LINES or (protocol.framing == SSH and first != 0)
        half.step = LINE if is_line else HEADER
    return at


@subroutine
def _size(protocol: Row, head: Bytes, length: int) -> int:
    """A message's size, or _MORE if its first `length` bytes do not tell."""
    header, width, uncounted = wide(protocol.header), wide(protocol.width), wide(protocol.uncounted)
    if protocol.framing == BER and byte(head, 0):  # Or else SASL has wrapped it, after a length.
        if length < 2:
            return _MORE
        if byte(head, 1) < 0x80:
            return 2 + byte(head, 1)
        width = byte(head, 1) & 0x7F
        header = uncounted = 2 + width
        if not 1 <= width <= 4:
            return 0
    elif protocol.framing == POSTGRESQL and byte(head, 0):  # All but the first have a type.
        header, uncounted = header + 1, 1
    if length < header:
        return _MORE
    # The byte that says whether the rest is encrypted comes after the length.
    if protocol.framing == SSH and length < 6:
        return _MORE
    if protocol.framing == SMB and length < 5 and be32(head, 0) & 0xFFFFFF:
        return _MORE
    value = 0
    for index in range(width):
        position = header - 1 - index if protocol.is_little_endian else header - width + index
        value = value << 8 | byte(head, position)
    return value + uncounted
