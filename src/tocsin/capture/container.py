"""Reads a pcap or pcapng stream as blocks of packets."""

import struct
from collections.abc import Callable, Iterator

import numpy as np

from tocsin.capture import array_pool, framing
from tocsin.capture.framing import AT_DESCRIPTION, CURSOR, INTERFACE, NEEDS_BYTES
from tocsin.capture.packets import PACKET, Block
from tocsin.capture.wire import SECOND, Bytes
from tocsin.records.tally import Tally

BLOCK_BYTES = 1 << 23
BLOCK_PACKETS = 1 << 15
MAX_INTERFACES = 4096

_FIRST_BLOCK_BYTES = 1 << 17  # Most captures are small, and should not pay for a large buffer.
_BYTE_ORDER_MARK = 0x1A2B3C4D
_RESOLUTION_OPTION, _EPOCH_OPTION = 9, 14
_PCAP_VARIANTS = {  # First bytes: byte order, ticks per second, size of a record's header.
    struct.pack(order + "I", magic): (order, ticks, record_size)
    for order in "<>"
    for magic, ticks, record_size in (
        (framing.PCAP_MAGIC, SECOND, 16),
        (framing.PCAP_NANOSECOND_MAGIC, 1000 * SECOND, 16),
        (framing.PCAP_PATCHED_MAGIC, SECOND, 24),
    )
}
_SECTION_START = struct.pack("I", framing.SECTION_BLOCK)
_SECTION_ORDERS = {struct.pack(order + "I", _BYTE_ORDER_MARK): order for order in "<>"}


def is_capture(head: bytes) -> bool:
    is_pcapng = head[:4] == _SECTION_START and head[8:12] in _SECTION_ORDERS
    return is_pcapng or head[:4] in _PCAP_VARIANTS


def read_blocks(
    read_into: Callable[[Bytes], int], name: str, tally: Tally, block_bytes: int = BLOCK_BYTES
) -> Iterator[Block]:
    """Yield the packets that each call of `read_into` completes. It returns 0 at the end.

    Every block has a buffer of its own, so it stays valid for as long as it is kept.
    """
    parser = _Parser(name, tally)
    rest, size = np.empty(0, np.uint8), min(_FIRST_BLOCK_BYTES, block_bytes)
    while True:
        buffer = array_pool.empty(max(size, 2 * len(rest)), np.uint8)
        buffer[: len(rest)] = rest
        if not (count := read_into(buffer[len(rest) :])):
            break
        data = buffer[: len(rest) + count]
        yield from parser.parse(data)
        rest, size = data[parser.consumed :], min(4 * count + 1024, block_bytes)
    parser.finish(len(rest))


class _Parser:
    """Parses file, section and interface headers in Python, and leaves packets to a kernel."""

    def __init__(self, name: str, tally: Tally) -> None:
        self._name, self._tally = name, tally
        self._cursors = np.zeros(1, CURSOR)
        self._cursor = self._cursors[0]
        self._interfaces = np.zeros(0, INTERFACE)
        self._order = ""  # Unknown before the first header.
        self._position = 0  # Of the buffer in the stream.
        self._packets = 0
        self.consumed = 0

    def parse(self, data: Bytes) -> Iterator[Block]:
        cursor = self._cursor
        self._position += self.consumed
        cursor["at"], outcome = 0, AT_DESCRIPTION
        while outcome != NEEDS_BYTES:
            packets = array_pool.empty(min(BLOCK_PACKETS, len(data) // 16 + 1), PACKET)
            cursor["count"] = 0
            outcome = self._fill(data, packets)
            if count := int(cursor["count"]):
                yield Block(data, packets[:count], self._name, self._packets + 1)
                self._packets += count
        self.consumed = int(cursor["at"])
        if cursor["damaged"]:
            self._skip("damaged_record", int(cursor["damaged"]), int(cursor["damaged_at"]))
            cursor["damaged"] = 0

    def finish(self, unread: int) -> None:
        if unread and not self._cursor["lost"]:
            self._skip("truncated_record", 1, self.consumed)
            self._tally.warn(
                f"{self._name} is cut short at byte {self._position + self.consumed + unread:,}, "
                f"after {self._packets:,} whole packets. Those were read."
            )

    def _fill(self, data: Bytes, packets: np.ndarray) -> int:
        while True:
            if self._order:
                outcome = framing.find_packets(data, self._cursors, self._interfaces, packets)
                if outcome != AT_DESCRIPTION:
                    return outcome
            if not (size := self._describe(data[self._cursor["at"] :].data)):
                return NEEDS_BYTES
            self._cursor["at"] += size

    def _describe(self, rest: memoryview) -> int:
        """Take in the header that `rest` starts with. Return its size, or 0 if it is incomplete."""
        if len(rest) < 20:
            return 0
        start = bytes(rest[:4])
        if start in _PCAP_VARIANTS:
            return self._file_header(rest, *_PCAP_VARIANTS[start]) if len(rest) >= 24 else 0
        if start == _SECTION_START or not self._order:
            return self._section(rest)
        size: int = struct.unpack_from(self._order + "I", rest, 4)[0]
        if size < 20 or len(self._interfaces) == MAX_INTERFACES:
            self._skip("damaged_record", 1, int(self._cursor["at"]))
        else:
            interface = np.array([_interface(rest[8 : size - 4], self._order)], INTERFACE)
            self._interfaces = np.concatenate([self._interfaces, interface], dtype=INTERFACE)
        return size

    def _file_header(self, rest: memoryview, order: str, ticks: int, record_size: int) -> int:
        snap_length, link_type = struct.unpack_from(order + "II", rest, 16)
        self._begin(order, record_size)
        self._interfaces = np.array([(link_type & 0xFFFF, snap_length, ticks, 0)], INTERFACE)
        return 24

    def _section(self, rest: memoryview) -> int:
        order = _SECTION_ORDERS.get(bytes(rest[8:12]))
        size: int = struct.unpack_from(order + "I", rest, 4)[0] if order else 0
        if not order or not 28 <= size <= framing.MAX_BLOCK_BYTES:
            self._skip("damaged_record", not self._cursor["lost"], int(self._cursor["at"]))
            self._cursor["lost"] = True
            self._order = self._order or order or "<"
            return 4
        if size > len(rest):
            return 0
        self._begin(order, 0)
        self._interfaces = np.zeros(0, INTERFACE)
        return size

    def _begin(self, order: str, record_size: int) -> None:
        self._order = order
        self._cursor["big_endian"], self._cursor["record_size"] = order == ">", record_size
        self._cursor["lost"] = False

    def _skip(self, reason: str, count: int, at: int) -> None:
        self._tally.skip(reason, count, f"{self._name}, byte {self._position + at:,}")


def _interface(body: memoryview, order: str) -> tuple[int, int, int, int]:
    link_type, snap_length = struct.unpack_from(order + "H2xI", body)
    ticks_per_second, epoch, at = SECOND, 0, 8
    while at + 8 <= len(body):
        option, size = struct.unpack_from(order + "HH", body, at)
        if option == _RESOLUTION_OPTION:
            base = 2 if body[at + 4] & 0x80 else 10
            ticks_per_second = min(base ** (body[at + 4] & 0x7F), 1 << 62)
        elif option == _EPOCH_OPTION and at + 12 <= len(body):
            epoch = struct.unpack_from(order + "q", body, at + 4)[0]
        elif option == 0:
            break
        at += 4 + (size + 3 & ~3)
    return link_type, snap_length, ticks_per_second, epoch
