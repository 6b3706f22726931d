"""Order capture files by time, and find those that continue one another, as rotated files do."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Generic, TypeVar

import numpy as np

from tocsin.capture.container import read_blocks
from tocsin.capture.decoding.decode import decode
from tocsin.capture.packets import IP, Block
from tocsin.capture.tcp import ESTABLISHED_IDLE
from tocsin.capture.wire import SECOND, Rows
from tocsin.records.tally import Tally

Capture = TypeVar("Capture")

_MAX_OVERLAP = SECOND // 10  # Rotated files can overlap by this, since packets are stored late.
_MAX_CANDIDATES = 16
_HEADER_BYTES = 54
_SAMPLE = 512  # Packets at either end of a capture that show whose traffic it is.


def time_span(block: Block) -> tuple[int, int]:
    """The times of the first and the last packet, unless their neighbours show them to be wrong."""
    times = block.packets["time"]
    return _end_time(times[:3].tolist()), _end_time(times[:-4:-1].tolist())


def _end_time(times: list[int]) -> int:
    typical = sorted(times)[len(times) // 2]
    is_isolated = len(times) == 3 and abs(times[0] - typical) > 1000 * ESTABLISHED_IDLE
    return typical if is_isolated else times[0]


def fingerprint(block: Block, index: int) -> int:
    """A hash of a packet's time and headers, equal in any capture that has it. 0 if absent."""
    for time, offset, length in block.packets[["time", "offset", "length"]][index : index + 1]:
        return hash((time, block.data[offset : offset + min(length, _HEADER_BYTES)].tobytes()))
    return 0


def _handover(start: int, end: int) -> int:
    """The earliest time at which the next rotated file may start."""
    return end - min(_MAX_OVERLAP, max(end - start, 0) // 10)


def _first_block(head: bytes) -> Block:
    file = BytesIO(head)
    return next(read_blocks(lambda part: file.readinto(part.data), "", Tally()), Block.empty())


def _conversations(block: Block, sample: slice) -> set[int]:
    """A number for each pair of hosts, and one for each pair of endpoints."""
    headers = decode(block._replace(packets=block.packets[sample]))
    headers = headers[headers["kind"] == IP]
    hosts = headers["src_low"] + headers["dst_low"]
    ports = headers["src_port"].astype(np.int64) * headers["dst_port"]
    return {*hosts.tolist(), *(hosts * 31 + ports).tolist()}


@dataclass(frozen=True)
class _UnreadCapture(Generic[Capture]):
    start: int
    lasts_until: int  # At least.
    opening: int  # The fingerprint of the first packet.
    head: bytes
    capture: Capture

    @cached_property
    def conversations(self) -> Rows:
        return np.fromiter(_conversations(_first_block(self.head), slice(_SAMPLE)), np.int64)


class CaptureQueue(Generic[Capture]):
    """The captures that are still to be read. Each is known by its first bytes."""

    def __init__(self, captures: list[tuple[bytes, Capture]]) -> None:
        self._waiting = []
        for head, capture in captures:
            block = _first_block(head) if len(captures) > 1 else Block.empty()
            start, until = time_span(block) if len(block.packets) else (0, 0)
            self._waiting.append(_UnreadCapture(start, until, fingerprint(block, 0), head, capture))
        self._waiting.sort(key=lambda waiting: (waiting.start, waiting.head))

    def earliest(self) -> Capture | None:
        return self._waiting.pop(0).capture if self._waiting else None

    def take(self, capture: Capture) -> None:
        self._waiting = [waiting for waiting in self._waiting if waiting.capture != capture]

    def opening_in(self, block: Block) -> Iterator[tuple[Capture, int]]:
        """The captures whose first packet this block has too, each with that packet's index."""
        times = block.packets["time"]
        if not self._waiting or self._waiting[0].start > (latest := times.max()):
            return
        first = bisect_left(self._waiting, times.min(), key=lambda waiting: waiting.start)
        for waiting in self._waiting[first : first + _MAX_CANDIDATES]:
            if waiting.start > latest:
                return
            for index in np.flatnonzero(times == waiting.start)[:_SAMPLE].tolist():
                if fingerprint(block, index) == waiting.opening:
                    yield waiting.capture, index
                    break

    def overlaps(self, start: int, last: Block) -> bool:
        """Whether an unread capture overlaps the one from `start` to the block `last`."""
        return bool(self._waiting) and self._waiting[0].start < _handover(start, time_span(last)[1])

    def successor(self, start: int, last: Block) -> Capture | None:
        """Take the capture that continues the one that began at `start` and ended with `last`."""
        end = time_span(last)[1]
        first = bisect_left(self._waiting, _handover(start, end), key=lambda waiting: waiting.start)
        near = self._waiting[first : first + _MAX_CANDIDATES]
        if not near or near[0].start > end + ESTABLISHED_IDLE:
            return None
        # Overlapping captures are from different sensors. Choose the one that shares most
        # conversations.
        candidates = [near[0], *(other for other in near[1:] if other.start < near[0].lasts_until)]
        if len(candidates) > 1:
            ours = _conversations(last, slice(-_SAMPLE, None))
            shared = [
                len(ours.intersection(candidate.conversations.tolist())) for candidate in candidates
            ]
            first += shared.index(max(shared))
        return self._waiting.pop(first).capture
