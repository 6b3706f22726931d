"""Detects a capture that starts with the last packets of another, and skips those."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tocsin.capture.packets import Block
from tocsin.capture.wire import Rows


@dataclass(frozen=True)
class Checksum:
    """An additive checksum of a run of packets, so two can be subtracted."""

    count: int = 0
    total: int = 0

    def plus(self, packets: Rows) -> "Checksum":
        total = int((packets["time"] * (2 * packets["wire_length"] + 1)).sum())
        return Checksum(self.count + len(packets), (self.total + total) % (1 << 64))

    def since(self, earlier: "Checksum") -> "Checksum":
        return Checksum(self.count - earlier.count, (self.total - earlier.total) % (1 << 64))

    def begins(self, blocks: Iterable[Block]) -> bool:
        """Whether a capture starts with exactly these packets."""
        theirs = Checksum()
        for block in blocks:
            theirs = theirs.plus(block.packets[: self.count - theirs.count])
            if theirs.count == self.count:
                break
        return theirs == self


def without_first(count: int, blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if count < len(block.packets):
            rest = block.packets[count:]
            yield block._replace(packets=rest, first_number=block.first_number + count)
        count = max(count - len(block.packets), 0)
