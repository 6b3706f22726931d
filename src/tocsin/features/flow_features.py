"""The flows of some traffic with their features, in memory that does not grow with the input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import polars as pl

from tocsin.features.flow_view import FlowView
from tocsin.features.home import BLOCKS, find_home
from tocsin.features.summary import SHARDS, Summary
from tocsin.features.summary_store import LocalStore
from tocsin.records.address import Prefix
from tocsin.records.batch import Batch


def flow_features(
    view: FlowView, batches: Iterable[Batch], home: Sequence[Prefix]
) -> Iterator[pl.DataFrame]:
    """Yield unordered parts. Each flow has its `label`, and its position in the input as `row`."""
    count = 0

    def numbered(batch: Batch) -> pl.LazyFrame:
        nonlocal count
        first, count = count, count + batch.flows.height
        rows = view.summary.rows(batch).collect()
        return rows.with_columns(batch.flows["label"], row=pl.int_range(first, count)).lazy()

    with LocalStore([BLOCKS, replace(view.summary, rows=numbered)]) as store:
        for batch in batches:
            store.add(batch)
        found = find_home(store, home)
        yield from store.map(
            lambda shard: view.add_features(shard.unmerged(view.summary).collect(), found)
        )


def in_order(parts: Iterator[pl.DataFrame], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Sort parts as one table, out of core: partition by range of the first key, then sort each."""
    first = next(parts)
    # The first part holds some hosts' flows, and so shows roughly how all flows are spread.
    bounds = first[keys[0]].sort().gather_every(first.height // (SHARDS - 1) + 1)

    def placed(part: pl.DataFrame) -> pl.DataFrame:
        return part.with_columns(place=bounds.search_sorted(part[keys[0]]))

    ranges = Summary("ranges", lambda _: placed(first.clear()).lazy(), (), {}, shard_by="place")
    with LocalStore([ranges]) as store:
        for part in chain([first], parts):
            store.add_rows(ranges, placed(part))
        yield from store.map(
            lambda shard: shard.unmerged(ranges).sort(keys).drop("place").collect()
        )
