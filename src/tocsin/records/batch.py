"""What a source hands to the pipeline."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from tocsin.records.flow import FLOW
from tocsin.records.messages import ARP, HOST_NAME, QUERY


@dataclass(frozen=True)
class Batch:
    """Some records, in no particular order. Each frame has exactly its record's schema."""

    flows: pl.DataFrame = field(default_factory=FLOW.empty)
    queries: pl.DataFrame = field(default_factory=QUERY.empty)
    arp: pl.DataFrame = field(default_factory=ARP.empty)
    host_names: pl.DataFrame = field(default_factory=HOST_NAME.empty)

    @property
    def frames(self) -> tuple[pl.DataFrame, ...]:
        return self.flows, self.queries, self.arp, self.host_names

    @property
    def rows(self) -> int:
        """Records of all kinds."""
        return sum(map(len, self.frames))

    def derived(self, make: Callable[["Batch"], pl.DataFrame]) -> pl.DataFrame:
        """A table that several summaries want, computed once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    @cached_property
    def _derived(self) -> dict[object, pl.DataFrame]:
        return {}

    def map(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "Batch":
        """The batch with the same change made to each frame."""
        return Batch(*map(change, self.frames))


def joined(batches: Iterable[Batch]) -> Batch:
    """All their records in one batch, without copying."""
    return Batch(*map(pl.concat, zip(*(batch.frames for batch in batches), strict=True)))


def resized(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Join small batches and cut large ones, without copying. Leave out empty ones."""
    waiting: list[Batch] = []
    height = 0
    for batch in batches:
        waiting.append(batch)
        height += max(map(len, batch.frames))
        if 2 * height > rows:
            yield from _cut(joined(waiting), rows)
            waiting, height = [], 0
    yield from _cut(joined(waiting), rows)


def _cut(batch: Batch, rows: int) -> Iterator[Batch]:
    for first in range(0, max(map(len, batch.frames)), rows):
        yield Batch(*(frame.slice(first, rows) for frame in batch.frames))
