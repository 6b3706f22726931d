"""Finds the contacts that lie in the spans of stories: some keys, and a range of minutes."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.grouping import Grouping, take
from tocsin.features.merging import MAX, MIN, merge_by_key, take_rows
from tocsin.features.outcomes import family
from tocsin.records.address import ADDRESS

_MAX_HOSTS_TESTED = 2_000
_MEMBER_KEYS = ("src_ip", "dst_ip", "family", "port", "name")
SPAN = {"since": MIN, "until": MAX}  # How the first and last minutes of suspects merge.
_Places = NDArray[np.uint32]


def spans_of(members: pl.DataFrame) -> pl.DataFrame:
    """A story's rows are taken as one span, unless they are numbered as separate bursts."""
    if "protocol" in members.columns:
        members = members.with_columns(family=family)
    keys = [key for key in ("story", "burst", *_MEMBER_KEYS) if key in members.columns]
    return merge_by_key(members, keys, SPAN)


def sources_of(spans: Sequence[pl.DataFrame]) -> pl.Series | None:
    """None if some story takes in contacts from any source."""
    if all("src_ip" in frame.columns for frame in spans):
        return pl.concat(frame["src_ip"].cast(pl.UInt128) for frame in spans)
    return None


def may_match(spans: Sequence[pl.DataFrame]) -> pl.Expr:
    """A test of one address, which spares most contacts from being read in full."""
    tests = []
    for frame in spans:
        side = next((it for it in ("src_ip", "dst_ip") if it in frame.columns), None)
        if not side or frame[side].has_nulls():
            return pl.lit(True)
        if len(hosts := frame[side].cast(ADDRESS).unique()) > _MAX_HOSTS_TESTED:
            return pl.lit(True)
        tests.append(pl.col(side).is_in(hosts.implode()))
    return pl.any_horizontal(tests)


def contacts_in(
    spans: Sequence[pl.DataFrame],
    contacts: pl.LazyFrame,
    where: pl.Expr | None,
    columns: Iterable[str],
) -> pl.DataFrame:
    """The contacts that match a span's keys between its `since` and `until`, with its `story`."""
    wanted = {*columns, *(key for it in spans for key in _MEMBER_KEYS if key in it.columns)}
    wanted |= set(() if where is None else where.meta.root_names())
    rows = contacts.select(wanted - {"story", "family"}).collect(engine="in-memory")
    if rows.is_empty():
        return rows
    rows = rows.with_columns(family=family).rechunk()
    places, stories = map(np.concatenate, zip(*(_matches(it, rows) for it in spans), strict=True))
    if len(spans) > 1:
        once = Grouping(places, stories).first_rows
        places, stories = places[once], stories[once]
    if len(places) != rows.height or (places[1:] <= places[:-1]).any():
        rows = take_rows(rows, places)
    rows = rows.hstack([pl.Series("story", stories, spans[0]["story"].dtype)])
    return rows if where is None else rows.filter(where)


def _matches(spans: pl.DataFrame, contacts: pl.DataFrame) -> tuple[_Places, _Places]:
    """A contact's row and a span's story, for each pair of them that match."""
    keys = [key for key in _MEMBER_KEYS if key in spans.columns]
    by_key = Grouping(*(spans[key].cast(contacts[key].dtype) for key in keys))
    span = by_key.find(*map(contacts.get_column, keys))
    rows = np.arange(len(span), dtype=np.uint32)
    if not (is_found := span < by_key.count).all():
        rows, span = rows[is_found], span[is_found]
    if by_key.count < spans.height:  # A contact is paired with each of its key's spans.
        order, bounds = by_key.order()
        counts = np.diff(bounds)[span]
        shifts = np.repeat(bounds[span] - (counts.cumsum() - counts), counts)
        rows, span = np.repeat(rows, counts), order[np.arange(len(shifts)) + shifts]
    minute = take(contacts["minute"].to_numpy(), rows)
    since, until, story = (take(spans[it].to_numpy(), span) for it in (*SPAN, "story"))
    is_within = (since <= minute) & (minute <= until)
    return (rows, story) if is_within.all() else (rows[is_within], story[is_within])
