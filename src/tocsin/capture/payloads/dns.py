"""Reads DNS messages, and those of mDNS, LLMNR and NetBIOS, which share the format."""

import numpy as np

from tocsin.capture import direction
from tocsin.capture.memory import copy_bytes
from tocsin.capture.packets import UDP
from tocsin.capture.payloads import host_names, queries
from tocsin.capture.services import DNS
from tocsin.capture.shard import MAX_ANSWERS, MAX_NAME_BYTES, OTHER_IDLE, name_at
from tocsin.capture.wire import SECOND, Bytes, Row, be16, be32, be64, byte, printable
from tocsin.compilation import subroutine
from tocsin.records.address import IPV4_BASE
from tocsin.records.address_kernels import format_ipv4, format_ipv6

PORT, _NETBIOS_PORT, _MDNS_PORT, _LLMNR_PORT = PORTS = (53, 137, 5353, 5355)
ANSWERED_IDLE = 10 * SECOND  # As in Zeek. Look-ups would otherwise fill the flow table.
_HEADER_SIZE = 12
_A, _NS, _CNAME, _PTR, _MX, _TXT, _AAAA, _SRV = 1, 2, 5, 12, 15, 16, 28, 33
_COMMA = 0x2C
_POINTER = 0xC0
_MAX_STEPS = 160  # Labels and pointers in one name.
_BAD = -1

Span = tuple[int, int]  # Where a message starts, and where its captured part ends.


@subroutine
def read_datagram(shard: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    message = header.payload_offset, header.payload_offset + header.payload_length
    _read_message(shard, slot, side, header, data, message)


@subroutine
def read_segment(shard: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    """Over TCP each message follows its length. It is read as far as its first segment goes."""
    flow, start = shard.flows[slot], header.payload_offset
    end = start + header.payload_length
    at = start + np.int32(flow.expected[side] - header.sequence)  # Just past the next length.
    is_first = flow.payload[side] == header.payload_size
    if is_first or not start <= at <= start + 0x20000:
        at = start + 2
    while at < end:
        length = _two_bytes_before(data, at, start, flow.tail[side])
        _read_message(shard, slot, side, header, data, (at, min(at + length, end)))
        at += length + 2
    flow.expected[side] = header.sequence + at - start
    flow.tail[side] = _two_bytes_before(data, end, start, flow.tail[side])


@subroutine
def _two_bytes_before(data: Bytes, at: int, start: int, tail: int) -> int:
    """Either may have come in the previous segment, whose last two bytes are `tail`."""
    value = tail & 0xFFFF
    for position in range(max(at - 2, start), at):
        value = (value << 8 | byte(data, position)) & 0xFFFF
    return value


@subroutine
def _read_message(
    shard: Row, slot: int, side: int, header: Row, data: Bytes, message: Span
) -> None:
    start, end = message
    if start + _HEADER_SIZE > end:
        return
    is_response, operation = byte(data, start + 2) >> 7, byte(data, start + 2) >> 3 & 15
    questions, server_port = (
        be16(data, start + 4),
        header.src_port if is_response else header.dst_port,
    )
    if server_port not in PORTS or operation > 9 or questions > (1 if server_port == PORT else 64):
        return
    flow = shard.flows[slot]
    if is_response:
        _read_response(shard, header, data, message)
    elif not questions or not _read_question(shard, slot, header, data, message):
        return
    if header.protocol == UDP and server_port == PORT:
        is_settled = is_response and flow.packets[0] == flow.packets[1]
        flow.idle_timeout = ANSWERED_IDLE if is_settled else OTHER_IDLE
    flow.service = DNS
    direction.settle(flow, side ^ is_response)


@subroutine
def _read_question(shard: Row, slot: int, header: Row, data: Bytes, message: Span) -> bool:
    start, end = message
    spool, flow = shard.queries, shard.flows[slot]
    after = skip_name(data, start + _HEADER_SIZE, end)
    if after + 4 > end or spool.count == len(spool.time):
        return False
    text = spool.text[spool.text_used :]
    length = copy_name(data, start + _HEADER_SIZE, message, text)
    if length == _BAD:
        return False
    if byte(data, start + 2) & 0x78:  # An update, notification or registration asks nothing.
        return True
    if header.dst_port == _NETBIOS_PORT and length >= 32:
        length = decode_netbios(text)
    if length and not flow.is_named:
        for index in range(length):
            shard.names[name_at(slot, index)] = text[index]
        flow.name_length, flow.is_named = length, True
    queries.ask(shard, header, be16(data, start), be16(data, after), length)
    return True


@subroutine
def _read_response(shard: Row, header: Row, data: Bytes, message: Span) -> None:
    start, end = message
    questions, at, answer_bytes = be16(data, start + 4), start + _HEADER_SIZE, 0
    text, length = shard.answers[shard.answers_used :], 0
    for _ in range(questions):
        at = skip_name(data, at, end) + 4
    for _ in range(be16(data, start + 6)):
        name_at, at = start + _HEADER_SIZE if questions else at, skip_name(data, at, end) + 10
        if at > end:
            answer_bytes = queries.UNKNOWN_SIZE
            break
        kind, size = be16(data, at - 10), be16(data, at - 2)
        if at + size <= end and (kind, size) == (_A, 4):
            _name_host(shard, header.time, data, name_at, message, (0, IPV4_BASE | be32(data, at)))
        elif at + size <= end and (kind, size) == (_AAAA, 16):
            _name_host(
                shard, header.time, data, name_at, message, (be64(data, at), be64(data, at + 8))
            )
        if at + size <= end and length < MAX_ANSWERS:
            written = _spell_answer(data, kind, at, size, message, text[length:])
            if written > 0:
                text[length + written], length = _COMMA, length + written + 1
        answer_bytes += size
        at += size
    code = byte(data, start + 3) & 15
    queries.answer(shard, header, be16(data, start), code, answer_bytes, max(length - 1, 0))


@subroutine
def _spell_answer(data: Bytes, kind: int, at: int, size: int, message: Span, text: Bytes) -> int:
    """Write the address, name or first string that a record holds, and return its length."""
    if (kind, size) == (_A, 4):
        return format_ipv4(be32(data, at), text)
    if (kind, size) == (_AAAA, 16):
        return format_ipv6(be64(data, at), be64(data, at + 8), text)
    if kind in (_NS, _CNAME, _PTR, _MX, _SRV):
        return copy_name(data, at + (2 if kind == _MX else 6 if kind == _SRV else 0), message, text)
    length = min(byte(data, at), size - 1) if kind == _TXT and size else 0
    copy_bytes(text, 0, data, at + 1, length)
    return length


@subroutine
def _name_host(
    shard: Row, time: int, data: Bytes, at: int, message: Span, address: tuple[int, int]
) -> None:
    names = shard.host_names
    if host_names.has_room(names):
        length = copy_name(data, at, message, names.text[names.text_used :])
        if length > 0:
            host_names.keep(shard, length, time, address, host_names.FROM_DNS)


@subroutine
def skip_name(data: Bytes, at: int, end: int) -> int:
    """The position after a name. It lies beyond `end` if the name is cut."""
    while at < end and 0 < byte(data, at) < _POINTER:
        at += 1 + byte(data, at)
    return at + (2 if at < end and byte(data, at) else 1)


@subroutine
def copy_name(data: Bytes, at: int, message: Span, text: Bytes) -> int:
    """Write a name with dots between its labels, and return its length."""
    start, end = message
    length = 0
    for _ in range(_MAX_STEPS):
        if at >= end:
            break
        size = byte(data, at)
        if size == 0:
            return max(length - 1, 0)
        if size >= _POINTER and at + 2 <= end:
            at = start + (be16(data, at) & 0x3FFF)
            continue
        if size > 63 or at + size >= end or length + size > MAX_NAME_BYTES:
            break
        for index in range(size):
            text[length + index] = printable(byte(data, at + 1 + index))
        text[length + size] = 0x2E
        at, length = at + size + 1, length + size + 1
    return _BAD


@subroutine
def decode_netbios(text: Bytes) -> int:
    """Each byte of a padded name is spelled as two letters from a to p."""
    length = 0
    for index in range(15):
        character = (byte(text, 2 * index) - 1 & 15) << 4 | byte(text, 2 * index + 1) - 1 & 15
        text[index] = printable(character)
        if character > 0x20:
            length = index + 1
    return length
