"""Finds the packets in a buffer of pcap records or pcapng blocks."""

import numpy as np

from tocsin.capture.memory import prefetch, prefetch_to_write
from tocsin.capture.wire import SECOND, Bytes, Row, Rows, be16, be32, le16, le32
from tocsin.compilation import inlined, kernel, subroutine

MAX_PACKET_BYTES = 1 << 20
MAX_BLOCK_BYTES = 1 << 24

SECTION_BLOCK, INTERFACE_BLOCK = 0x0A0D0D0A, 1
_OLD_PACKET_BLOCK, _SIMPLE_PACKET_BLOCK, _PACKET_BLOCK = 2, 3, 6
PCAP_MAGIC, PCAP_NANOSECOND_MAGIC, PCAP_PATCHED_MAGIC = 0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34
_PCAP_MAGICS = (PCAP_MAGIC, PCAP_NANOSECOND_MAGIC, PCAP_PATCHED_MAGIC)
_LAST_SECOND = 0xFFFFFFFF
_DAY = 86_400

INTERFACE = np.dtype(
    [("link_type", "i8"), ("snap_length", "i8"), ("ticks_per_second", "i8"), ("epoch", "i8")]
)
CURSOR = np.dtype(
    [
        ("at", "i8"),  # The next record, in the buffer.
        ("count", "i8"),  # Packets found so far.
        ("time", "i8"),  # Of the latest packet.
        ("record_size", "i8"),  # Of a pcap record's header. 0 in pcapng.
        ("damaged", "i8"),  # Corrupt stretches,
        ("damaged_at", "i8"),  # and where the first began.
        ("big_endian", "?"),
        ("lost", "?"),  # Searching, byte by byte, for the record that follows damage.
    ],
    align=True,
)

# Why `find_packets` stops. A description is a file, section or interface header.
NEEDS_BYTES, TABLE_FULL, AT_DESCRIPTION, _GOES_ON = range(4)


@kernel
def find_packets(data: Bytes, cursors: Rows, interfaces: Rows, packets: Rows) -> int:
    cursor = cursors[0]
    while cursor.count < len(packets):
        # Each record's place depends on the one before, so a cache miss would stall them all.
        for line in range(4):
            prefetch(data, cursor.at + 4096 + 64 * line)
        prefetch_to_write(packets, cursor.count + 64)
        if cursor.record_size:
            outcome = _pcap_record(data, cursor, interfaces[0], packets[cursor.count])
        else:
            outcome = _pcapng_block(data, cursor, interfaces, packets[cursor.count])
        if outcome != _GOES_ON:
            return outcome
    return TABLE_FULL


@inlined
def _word(data: Bytes, cursor: Row, offset: int) -> int:
    return be32(data, cursor.at + offset) if cursor.big_endian else le32(data, cursor.at + offset)


@inlined
def _pcap_record(data: Bytes, cursor: Row, interface: Row, packet: Row) -> int:
    if cursor.at + cursor.record_size > len(data):
        return NEEDS_BYTES
    seconds, ticks = _word(data, cursor, 0), _word(data, cursor, 4)
    length, wire_length = _word(data, cursor, 8), _word(data, cursor, 12)
    if not 0 < length <= wire_length <= MAX_PACKET_BYTES or cursor.lost:
        if le32(data, cursor.at) in _PCAP_MAGICS or be32(data, cursor.at) in _PCAP_MAGICS:
            return AT_DESCRIPTION  # Files were joined end to end.
        # Some writers get the wire length wrong, so accept the record if its timestamp is
        # plausible.
        is_timely = cursor.time == 0 or abs(seconds - cursor.time // SECOND) < _DAY
        is_sized = 0 < length <= wire_length if cursor.lost else seconds + length > 0
        fits = max(length, wire_length if cursor.lost else 0) <= MAX_PACKET_BYTES
        if not (is_timely and is_sized and fits and ticks <= interface.ticks_per_second):
            return _lose_place(cursor)
    size = cursor.record_size + length
    if cursor.at + size > len(data):
        return NEEDS_BYTES
    is_fine = interface.ticks_per_second != SECOND
    cursor.time = seconds * SECOND + (ticks // 1000 if is_fine else ticks)
    _note(cursor, packet, interface, cursor.record_size, length, wire_length)
    return _pass(cursor, size)


@inlined
def _pcapng_block(data: Bytes, cursor: Row, interfaces: Rows, packet: Row) -> int:
    if cursor.at + 12 > len(data):
        return NEEDS_BYTES
    kind, size = _word(data, cursor, 0), _word(data, cursor, 4)
    if kind == SECTION_BLOCK:
        return AT_DESCRIPTION
    is_unlikely = cursor.lost and (kind != _PACKET_BLOCK or size > MAX_PACKET_BYTES)
    if is_unlikely or size % 4 or not 12 <= size <= MAX_BLOCK_BYTES:
        return _lose_place(cursor)
    if cursor.at + size > len(data):
        return NEEDS_BYTES
    if _word(data, cursor, size - 4) != size:
        return _lose_place(cursor)
    if kind == INTERFACE_BLOCK:
        return AT_DESCRIPTION
    if kind in (_PACKET_BLOCK, _OLD_PACKET_BLOCK):
        number = _word(data, cursor, 8)
        if kind == _OLD_PACKET_BLOCK:
            number = be16(data, cursor.at + 8) if cursor.big_endian else le16(data, cursor.at + 8)
        if size < 32 or number >= len(interfaces) or _word(data, cursor, 20) > size - 32:
            return _lose_place(cursor)
        ticks = _word(data, cursor, 12) << 32 | _word(data, cursor, 16)
        cursor.time = _microseconds(ticks, interfaces[number])
        length, wire_length = _word(data, cursor, 20), _word(data, cursor, 24)
        _note(cursor, packet, interfaces[number], 28, length, wire_length)
    elif kind == _SIMPLE_PACKET_BLOCK:  # It has no time, and keeps that of the packet before.
        if size < 16 or len(interfaces) == 0:
            return _lose_place(cursor)
        wire_length = _word(data, cursor, 8)
        length = min(wire_length, size - 16, interfaces[0].snap_length or size)
        _note(cursor, packet, interfaces[0], 12, length, wire_length)
    return _pass(cursor, size)


@inlined
def _microseconds(ticks: int, interface: Row) -> int:
    seconds, rest = divmod(ticks, interface.ticks_per_second)
    seconds = min(max(seconds + interface.epoch, 0), _LAST_SECOND)
    return int(seconds * SECOND + int(rest * 1e6 / interface.ticks_per_second))


@inlined
def _note(cursor: Row, packet: Row, interface: Row, offset: int, length: int, sent: int) -> None:
    packet.time, packet.link_type = cursor.time, interface.link_type
    packet.offset, packet.length = cursor.at + offset, length
    packet.wire_length = sent if sent <= MAX_BLOCK_BYTES else length
    cursor.count += 1


@inlined
def _pass(cursor: Row, size: int) -> int:
    cursor.at += size
    cursor.lost = False
    return _GOES_ON


@subroutine
def _lose_place(cursor: Row) -> int:
    if not cursor.lost:
        if cursor.damaged == 0:
            cursor.damaged_at = cursor.at
        cursor.damaged += 1
        cursor.lost = True
    cursor.at += 1
    return _GOES_ON
