"""Filters and sort orders for stored flows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import reduce
from typing import Literal, Self

import polars as pl

from tocsin.features.contact_keys import are_counted, joined_keys, period_of
from tocsin.records.flow import end
from tocsin.records.selector import Selector
from tocsin.records.story import Story

SIZE = pl.coalesce(pl.col("src_bytes") + pl.col("dst_bytes"), "src_bytes", "dst_bytes")
FlowOrder = Literal["newest", "size", "state", "service"]
# Each sorts upwards, with what is not known last. Ties go newest first.
SORT_KEYS = {
    "size": -SIZE.fill_null(-1),
    "state": pl.col("state").cast(pl.String).fill_null("~"),
    "service": pl.col("service").cast(pl.String).fill_null("~"),
}


@dataclass(frozen=True)
class FlowFilter:
    """The flows that were under way in a period, are selected, and meet every other condition."""

    selector: Selector = field(default_factory=Selector)
    since: datetime | None = None
    until: datetime | None = None
    where: tuple[pl.Expr, ...] = ()
    keeps: Callable[[pl.DataFrame], pl.Series] | None = None  # It is given every column.
    order: FlowOrder = "newest"

    @classmethod
    def of_stories(cls, stories: Sequence[Story]) -> Self:
        """The stories' flows: by their contact keys or, without those, by their selectors."""
        keys = joined_keys(story.contacts for story in stories)
        unkeyed = [story.incident for story in stories if not story.contacts]
        periods = [(it.start, it.end) for it in unkeyed] + ([period_of(keys)] if keys else [])
        is_picked = pl.any_horizontal(
            pl.repeat(False, pl.len()),
            *(
                it.selector.flows() & (end >= it.start) & (pl.col("start") <= it.end)
                for it in unkeyed
            ),
        )

        def keeps(flows: pl.DataFrame) -> pl.Series:
            picked = flows.select(is_picked).to_series()
            return picked | are_counted(flows, keys) if keys else picked

        return cls(
            reduce(Selector.widened, (_hosts_and_ports(it.incident.selector) for it in stories)),
            min(first for first, _ in periods),
            max(last for _, last in periods),
            keeps=keeps,
        )

    def narrowed(
        self, *where: pl.Expr, since: datetime | None = None, until: datetime | None = None
    ) -> Self:
        return replace(
            self,
            since=max(filter(None, (self.since, since)), default=None),
            until=min(filter(None, (self.until, until)), default=None),
            where=(*self.where, *where),
        )


def _hosts_and_ports(selector: Selector) -> Selector:
    return Selector(selector.sources, selector.targets, ports=selector.ports)
