"""Reads the kernel's packet ring in place, as many blocks at a time as are ready."""

from collections.abc import Iterator
from threading import Event

import numpy as np

from tocsin.capture.packets import PACKET, Block
from tocsin.capture.wire import SECOND, Rows
from tocsin.compilation import kernel
from tocsin.sensor.live.packet_socket import BLOCK_BYTES, PacketSocket
from tocsin.sensor.live.source import POLL_SECONDS

_MAX_BLOCKS = 8
_TP_STATUS_KERNEL, _TP_STATUS_USER = 0, 1
# Positions of 32-bit words in tpacket_block_desc and in tpacket3_hdr.
_STATUS, _COUNT, _FIRST = 2, 3, 4
_NEXT, _SECONDS, _NANOSECONDS, _CAPTURED, _SENT, _FRAME = 0, 1, 2, 3, 4, 6


def ring_blocks(capture: PacketSocket, stopping: Event) -> Iterator[Block]:
    """Each block is valid until the next is asked for. On a stop, the ring is emptied once more."""
    data = np.frombuffer(capture.ring, np.uint8)
    blocks = data.view(np.uint32).reshape(-1, BLOCK_BYTES // 4)
    first, number, left = 0, 1, len(blocks)
    while left > 0:
        is_ready = blocks[first : first + _MAX_BLOCKS, _STATUS] & _TP_STATUS_USER
        if not (count := int(is_ready.cumprod().sum())):
            was_stopping = stopping.is_set()
            if not capture.wait(2 * POLL_SECONDS) and was_stopping:
                return
            continue
        ready = blocks[first : first + count]
        packets = np.empty(ready[:, _COUNT].sum(), PACKET)
        packets["link_type"] = capture.link_type
        _find_packets(ready, ready.view(np.uint16), packets)
        yield Block(ready.view(np.uint8).ravel(), packets, capture.interface, number)
        ready[:, _STATUS] = _TP_STATUS_KERNEL
        first, number = (first + count) % len(blocks), number + len(packets)
        if stopping.is_set():
            left -= count


@kernel
def _find_packets(blocks: Rows, half_words: Rows, packets: Rows) -> None:
    found = 0
    for number in range(len(blocks)):
        block = blocks[number]
        at = np.int64(block[_FIRST]) // 4
        for _ in range(block[_COUNT]):
            packet = packets[found]
            packet.time = np.int64(block[at + _SECONDS]) * SECOND + block[at + _NANOSECONDS] // 1000
            packet.offset = number * BLOCK_BYTES + 4 * at + half_words[number, 2 * (at + _FRAME)]
            packet.length = block[at + _CAPTURED]
            packet.wire_length = block[at + _SENT]
            at += block[at + _NEXT] // 4
            found += 1
