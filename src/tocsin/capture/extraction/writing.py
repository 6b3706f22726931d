"""Writes blocks of packets as pcap or pcapng."""

import struct
from typing import BinaryIO

import numpy as np

from tocsin.capture import framing
from tocsin.capture.packets import Block
from tocsin.capture.wire import SECOND, Bytes, Rows
from tocsin.compilation import kernel
from tocsin.errors import TocsinError

_SNAP_LENGTH = 1 << 18
_INTERFACE_BLOCK, _PACKET_BLOCK, _BYTE_ORDER_MARK = 1, 6, 0x1A2B3C4D


class CaptureWriter:
    """Times are kept to the microsecond. Only pcapng can mix kinds of link."""

    def __init__(self, file: BinaryIO, as_pcapng: bool) -> None:
        self._file, self._as_pcapng = file, as_pcapng
        self._link_types: list[int] = []

    def write(self, block: Block) -> None:
        packets = block.packets
        link_types, kinds = np.unique(packets["link_type"], return_inverse=True)
        interfaces = np.array(list(map(self._interface, link_types.tolist())), np.int64)[kinds]
        time, length = packets["time"], packets["length"].astype(np.int64)
        lengths = length, np.maximum(length, packets["wire_length"])
        words: list[Rows | int]
        if self._as_pcapng:
            sizes = 32 + (length + 3 & ~3)
            words = [_PACKET_BLOCK, sizes, interfaces, time >> 32, time, *lengths]
        else:
            sizes, words = 16 + length, [*divmod(time, SECOND), *lengths]
        heads = np.column_stack(np.broadcast_arrays(*words)).astype("<u4").view(np.uint8)
        ends, records = sizes.cumsum(), np.zeros(sizes.sum(), np.uint8)
        copy_records(block.read_only(), packets, heads, ends - sizes, records)
        if self._as_pcapng:  # Each block ends with its size again.
            records.view("<u4")[ends // 4 - 1] = sizes
        self._file.write(records.data)

    def _interface(self, link_type: int) -> int:
        if link_type not in self._link_types:
            self._file.write(self._description(link_type))
            self._link_types.append(link_type)
        return self._link_types.index(link_type)

    def _description(self, link_type: int) -> bytes:
        if self._as_pcapng:
            section = (framing.SECTION_BLOCK, 28, _BYTE_ORDER_MARK, 1, 0, -1, 28)
            start = b"" if self._link_types else struct.pack("<IIIHHqI", *section)
            return start + struct.pack("<IIH2xII", _INTERFACE_BLOCK, 20, link_type, 0, 20)
        if self._link_types:
            raise TocsinError(
                "The packets come from different kinds of link, which a pcap file cannot mix. "
                "End the output's name in .pcapng."
            )
        return struct.pack("<IHH8xII", framing.PCAP_MAGIC, 2, 4, _SNAP_LENGTH, link_type)


@kernel
def copy_records(data: Bytes, packets: Rows, heads: Bytes, starts: Rows, records: Bytes) -> None:
    """Put each packet's row of `heads`, and then its frame, at its start in `records`."""
    for row in range(len(packets)):
        record, head = records[starts[row] :], heads[row]
        for at in range(len(head)):
            record[at] = head[at]
        frame, body = data[packets[row].offset :], record[len(head) :]
        for at in range(packets[row].length):
            body[at] = frame[at]
