"""A fast prefilter that drops most packets before the exact filter sees them."""

from collections.abc import Iterable, Iterator, Sequence
from ipaddress import ip_network

import numpy as np

from tocsin.capture.container import BLOCK_BYTES, BLOCK_PACKETS
from tocsin.capture.decoding.decode import decode
from tocsin.capture.extraction.writing import copy_records
from tocsin.capture.packets import ARP, ICMP, ICMP6, Block
from tocsin.capture.wire import Rows
from tocsin.compilation import kernel
from tocsin.records.address import to_number
from tocsin.records.selector import Selector

_ANY_WORD = (-(1 << 63), (1 << 63) - 1)


def sift(blocks: Iterable[Block], selector: Selector, first: int, last: int) -> Iterator[Block]:
    """Yield, in order, a superset of the selector's hosts' packets from `first` to `last`."""
    ranges = np.array([_low_words(side) for side in (selector.sources, selector.targets)], np.int64)
    held: list[Block] = []
    size = count = 0
    for block in blocks:
        kept = np.empty(len(block.packets), np.bool_)
        _mark(decode(block), ranges, first, last, kept)
        if kept.any():
            held.append(_packed(block._replace(packets=block.packets.compress(kept)), size))
            size, count = size + len(held[-1].data), count + len(held[-1].packets)
        if size >= BLOCK_BYTES or count >= BLOCK_PACKETS:
            yield _joined(held)
            held, size, count = [], 0, 0
    if held:
        yield _joined(held)


def _low_words(networks: Sequence[str]) -> tuple[int, int]:
    """A range that holds the low 64 bits, taken as signed, of every address in the networks."""
    prefixes = list(map(ip_network, networks))
    if not prefixes or any(prefix.num_addresses >= 1 << 64 for prefix in prefixes):
        return _ANY_WORD
    edges = [to_number(prefix[edge]).to_bytes(16)[8:] for prefix in prefixes for edge in (0, -1)]
    words = [int.from_bytes(edge, signed=True) for edge in edges]
    return min(words), max(words)


def _packed(block: Block, place: int) -> Block:
    """The frames end to end, with the offsets that they will have after `place` other bytes."""
    packets, lengths = block.packets, block.packets["length"].astype(np.int64)
    data, starts = np.empty(lengths.sum(), np.uint8), lengths.cumsum() - lengths
    copy_records(block.read_only(), packets, np.empty((len(packets), 0), np.uint8), starts, data)
    packets["offset"] = place + starts
    return Block(data, packets)


def _joined(parts: list[Block]) -> Block:
    packets = np.concatenate([part.packets for part in parts], dtype=parts[0].packets.dtype)
    return Block(np.concatenate([part.data for part in parts]), packets)


@kernel
def _mark(headers: Rows, ranges: Rows, first: int, last: int, kept: Rows) -> None:
    for row in range(len(headers)):
        header = headers[row]
        # Keep these: the addresses that matter are in their payloads.
        is_near = header.kind == ARP or header.protocol == ICMP or header.protocol == ICMP6
        for side in range(2):
            is_near |= (
                ranges[side, 0] <= header.src_low <= ranges[side, 1]
                and ranges[1 - side, 0] <= header.dst_low <= ranges[1 - side, 1]
            )
        kept[row] = is_near and first <= header.time <= last
