"""The flows that each sort order puts first in each segment, so that a first page needs no scan."""

from datetime import timedelta

import polars as pl

from tocsin.state.flow_search import SORT_KEYS, FlowFilter
from tocsin.state.flows import PAGE_COLUMNS, sorted_by_key
from tocsin.state.rollups import Rollup, Rollups

MAX_LEADING = 1_000  # Flows of one segment in one order.
_key, _start = pl.col("key"), pl.col("start")


def _leading(flows: pl.LazyFrame) -> pl.LazyFrame:
    """Where flows are left out, the last row `is_bound`: none of them comes before it."""
    rows, parts = flows.select(PAGE_COLUMNS).collect(), []
    for order, key in SORT_KEYS.items():
        ranks = rows.select(key.alias("key"), "start").with_row_index()
        if order != "size":  # Only the first few values matter, and text is slow to rank.
            counts = ranks["key"].value_counts().sort("key")
            needed = counts.filter(pl.col("count").cum_sum() - pl.col("count") < MAX_LEADING)
            ranks = ranks.filter(_key.is_in(needed["key"].implode()))
        first = ranks.top_k(MAX_LEADING, by=[_key, _start], reverse=[True, False])
        first = first.sort(_key, _start, descending=[False, True])
        is_bound = (pl.int_range(pl.len()) == pl.len() - 1) & (len(first) < len(rows))
        parts.append(rows[first["index"]].with_columns(order=pl.lit(order), is_bound=is_bound))
    return pl.concat(parts).lazy()


LEADING = Rollup("leading", None, _leading)


def leading_page(
    rollups: Rollups, search: FlowFilter, limit: int, offset: int = 0
) -> pl.DataFrame | None:
    """What `Flows.page` gives for `PAGE_COLUMNS`, or None if it lies past the leading flows."""
    if search.order not in SORT_KEYS or search.keeps:
        return None
    until = search.until and search.until + timedelta(microseconds=1)  # A rollup's is exclusive.
    try:
        rows = rollups.scan(LEADING, search.since, until).filter(order=search.order).collect()
    except FileNotFoundError:  # The writer merged segments meanwhile.
        return None
    rows = rows.with_columns(key=SORT_KEYS[search.order])
    bounds = rows.filter("is_bound").sort(_key, _start, descending=[False, True])
    if bounds.height:
        key, start = bounds.select(_key, _start).row(0)
        rows = rows.filter((_key < key) | ((_key == key) & (_start > start)))
    rows = rows.filter(search.selector.flows(), *search.where)
    if bounds.height and rows.height < offset + limit:
        return None
    return sorted_by_key(rows.select("key", *PAGE_COLUMNS)).slice(offset, limit)
