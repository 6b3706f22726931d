"""What a source hands to the pipeline."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import methodcaller

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.flow import FLOW
from tocsin.records.messages import ARP, HOST_NAME, QUERY


@dataclass(frozen=True)
class Batch:
    """Some records, in no particular order. Each frame has exactly its record's schema."""

    flows: pl.DataFrame = field(default_factory=FLOW.empty)
    queries: pl.DataFrame = field(default_factory=QUERY.empty)
    arp: pl.DataFrame = field(default_factory=ARP.empty)
    host_names: pl.DataFrame = field(default_factory=HOST_NAME.empty)
    events: Mapping[EventType, pl.DataFrame] = field(default_factory=dict)

    def __getitem__(self, type: EventType) -> pl.DataFrame:
        return self.events[type] if type in self.events else type.empty()

    def with_events(self, events: Mapping[EventType, pl.DataFrame]) -> "Batch":
        """The batch with these frames in place of those that it has of their types."""
        return replace(self, events={**self.events, **events})

    @property
    def frames(self) -> tuple[pl.DataFrame, ...]:
        return self.flows, self.queries, self.arp, self.host_names

    @property
    def rows(self) -> int:
        """Records of all kinds."""
        return sum(map(len, (*self.frames, *self.events.values())))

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
        flows, queries, arp, host_names = map(change, self.frames)
        events = {type: change(frame) for type, frame in self.events.items()}
        return Batch(flows, queries, arp, host_names, events)


def joined(batches: Iterable[Batch]) -> Batch:
    """All their records in one batch, without copying."""
    parts = list(batches)
    types = dict.fromkeys(type for batch in parts for type in batch.events)
    whole = Batch(*map(pl.concat, zip(*(batch.frames for batch in parts), strict=True)))
    return whole.with_events(
        {t: pl.concat(batch[t] for batch in parts if t in batch.events) for t in types}
    )


def resized(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Join small batches and cut large ones, without copying. Leave out empty ones."""
    waiting: list[Batch] = []
    height = 0
    for batch in batches:
        waiting.append(batch)
        height += _height(batch)
        if 2 * height > rows:
            yield from _cut(joined(waiting), rows)
            waiting, height = [], 0
    yield from _cut(joined(waiting), rows)


def _cut(batch: Batch, rows: int) -> Iterator[Batch]:
    for first in range(0, _height(batch), rows):
        yield batch.map(methodcaller("slice", first, rows))


def _height(batch: Batch) -> int:
    return max(map(len, (*batch.frames, *batch.events.values())))
