"""What a source hands to the pipeline."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import methodcaller
from typing import TypeVar, cast

import polars as pl

from tocsin.records.events.arp import ARP
from tocsin.records.events.dns import DNS
from tocsin.records.events.event_type import EventType
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.flow import FLOW

Derived = TypeVar("Derived")


@dataclass(frozen=True)
class Batch:
    """Flows and events, in no particular order. Each frame has exactly its record's schema."""

    flows: pl.DataFrame = field(default_factory=FLOW.empty)
    events: Mapping[EventType, pl.DataFrame] = field(default_factory=dict)

    def __getitem__(self, type: EventType) -> pl.DataFrame:
        return self.events[type] if type in self.events else type.empty()

    def count(self, type: EventType) -> int:
        return self.events[type].height if type in self.events else 0

    def with_events(self, events: Mapping[EventType, pl.DataFrame]) -> "Batch":
        """The batch with these frames in place of those that it has of their types."""
        return replace(self, events={**self.events, **events})

    @property
    def queries(self) -> pl.DataFrame:
        return self[DNS]

    @property
    def arp(self) -> pl.DataFrame:
        return self[ARP]

    @property
    def host_names(self) -> pl.DataFrame:
        return self[HOST_NAME]

    @property
    def frames(self) -> tuple[pl.DataFrame, ...]:
        return self.flows, *self.events.values()

    @property
    def rows(self) -> int:
        """Records of all kinds."""
        return sum(map(len, self.frames))

    @property
    def traffic(self) -> dict[EventType, pl.DataFrame]:
        """The events that show activity at their time, of the types that have any."""
        return {type: rows for type, rows in self.events.items() if type.is_traffic and len(rows)}

    @property
    def counts(self) -> dict[str, int]:
        """Records by plural noun, for a tally."""
        events = {type.noun: len(rows) for type, rows in self.events.items() if type.noun}
        return {"flows": len(self.flows)} | events

    def derived(self, make: Callable[["Batch"], Derived]) -> Derived:
        """What several summaries want, computed once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return cast("Derived", self._derived[make])

    @cached_property
    def _derived(self) -> dict[object, object]:
        return {}

    def map(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "Batch":
        """The batch with the same change made to each frame."""
        return Batch(change(self.flows), {type: change(it) for type, it in self.events.items()})


def concat_batches(batches: Iterable[Batch]) -> Batch:
    """All their records in one batch, without copying."""
    parts = list(batches)
    types = dict.fromkeys(type for batch in parts for type in batch.events)
    return Batch(
        _stacked([batch.flows for batch in parts] or [FLOW.empty()]),
        {t: _stacked([batch[t] for batch in parts if t in batch.events]) for t in types},
    )


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([frame for frame in frames if frame.height] or frames[:1])


def resize_batches(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Join small batches and cut large ones, without copying. Leave out empty ones."""
    waiting: list[Batch] = []
    height = 0
    for batch in batches:
        waiting.append(batch)
        height += batch.rows
        if 2 * height > rows:
            yield from _cut(concat_batches(waiting), rows)
            waiting, height = [], 0
    yield from _cut(concat_batches(waiting), rows)


def _cut(batch: Batch, rows: int) -> Iterator[Batch]:
    for first in range(0, _height(batch), rows):
        yield batch.map(methodcaller("slice", first, rows))


def _height(batch: Batch) -> int:
    return max(map(len, batch.frames))
