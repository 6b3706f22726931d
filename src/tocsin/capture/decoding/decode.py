"""From frames to the header of the innermost IP packet in each."""

import numpy as np

from tocsin.capture import array_pool
from tocsin.capture.decoding import link, network
from tocsin.capture.memory import prefetch, prefetch_to_write
from tocsin.capture.packets import HEADER, TOO_DEEP, TRUNCATED_LINK, WHOLE, Block
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.compilation import inlined, kernel

MAX_HEADERS = 64  # In one frame. Deeper tunnels count under the last IP header reached.
_AHEAD = 12


def decode(block: Block, spare: int = 0) -> Rows:
    """One HEADER for each packet of the block, and then `spare` unset ones."""
    headers = array_pool.empty(len(block.packets) + spare, HEADER)
    _decode_frames(block.read_only(), np.ascontiguousarray(block.packets), headers)
    return headers


@kernel
def _decode_frames(data: Bytes, packets: Rows, headers: Rows) -> None:
    for index in range(len(packets)):
        if index + _AHEAD < len(packets):
            prefetch(data, packets[index + _AHEAD].offset + 12)
            prefetch(data, packets[index + _AHEAD].offset + 48)
        prefetch(packets, index + 4 * _AHEAD)
        prefetch_to_write(headers, index + 2 * _AHEAD)
        _decode_frame(data, packets[index], headers[index])


@inlined
def _decode_frame(data: Bytes, packet: Row, header: Row) -> None:
    """A tunnel whose content is not IP, or is broken, keeps the header of its outer packet."""
    header.time, header.kind, header.fragment = packet.time, TOO_DEEP, WHOLE
    at, end = packet.offset, packet.offset + packet.length
    if not 0 <= at <= end <= len(data):
        header.kind = TRUNCATED_LINK
        return
    wire_end = max(end, at + packet.wire_length)
    layer = link.LINK + (packet.link_type & 0xFFFF)
    if layer == link.LINK + link.LINK_ETHERNET:
        layer, at = link.typed_header(data, at, end, 14, 12)
    for _ in range(MAX_HEADERS):
        if layer == link.IPV4:
            layer = network.ipv4(data, at, end, wire_end - at, header)
        elif layer == link.IPV6:
            layer = network.ipv6(data, at, end, wire_end - at, header)
        elif layer == link.ARP_MESSAGE:
            layer = network.arp(data, at, end, header)
        elif layer >= 0 and layer != network.TRANSPORT:
            layer, at = link.step_over(layer, data, at, end)
        if layer == network.TRANSPORT:
            layer = network.transport(data, header)
            at, end = header.payload_offset, header.payload_offset + header.payload_length
        if layer < 0:
            if header.kind == TOO_DEEP:
                header.kind = -layer
            return
