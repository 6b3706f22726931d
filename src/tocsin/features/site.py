"""What is known of the network and of the input as a whole, before any host is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.actions import ACTION_EVENTS
from tocsin.features.home import BLOCKS, Home, find_home
from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.outcomes import classified
from tocsin.features.summary import Store, Summary, gather
from tocsin.records import flow
from tocsin.records.address import Prefix
from tocsin.records.batch import Batch
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.arp import ARP
from tocsin.records.events.dns import DNS
from tocsin.records.events.http import HTTP
from tocsin.records.text_arrays import read_only
from tocsin.verdict.tuning import Tuning

_MAX_LULL = 15 * 60  # Seconds. In a longer silence the sensor is taken to have been off.
_COUNTS = (
    "flows", "queries", "responses", "arp", "sized", "with_state", "sampled", "two_way", "one_way",
    "actions", "announcements", "requests",
)  # fmt: skip
_COUNTED_EVENTS = {
    DNS: "queries",
    ARP: "arp",
    HTTP: "requests",
    ANNOUNCEMENT: "announcements",
    **dict.fromkeys(ACTION_EVENTS, "actions"),
}
_CACHED_MINUTES = 1 << 12


def _coverage_rows(batch: Batch) -> pl.LazyFrame:
    parts = [np.empty((0, 3 + len(_COUNTS)), np.int64)]
    if batch.flows.height:
        from tocsin.features.coverage_kernels import FLOW_COUNTS, mark_flows

        flows, marks = classified(batch), np.empty(batch.flows.height, np.uint8)
        mark_flows(flows.arrays, flows.outcomes, marks)
        parts.append(_by_minute(flows.arrays.start, flows.ends, marks, FLOW_COUNTS))
    for type in filter(batch.count, _COUNTED_EVENTS):
        times, marks = _microseconds(batch[type]["time"]), np.ones(batch.count(type), np.uint8)
        names = [_COUNTED_EVENTS[type]]
        if type == DNS:
            marks[batch[type]["response_code"].is_not_null().to_numpy()] = 0b11
            names.append("responses")
        parts.append(_by_minute(times, times, marks, names))
    minutes, firsts, lasts, *counts = map(pl.Series, np.concatenate(parts).T.copy())
    columns = minutes.cast(pl.Int32), firsts.cast(flow.TIME), lasts.cast(flow.TIME), *counts
    return pl.LazyFrame(dict(zip(("minute", "first", "last", *_COUNTS), columns, strict=True)))


def _microseconds(times: pl.Series) -> NDArray[np.int64]:
    return read_only(times.to_physical().fill_null(0) if times.has_nulls() else times.to_physical())


def _by_minute(
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    marks: NDArray[np.uint8],
    names: Sequence[str],
) -> NDArray[np.int64]:
    """Rows of the summary as a matrix. `names` are the counts that the bits of `marks` add to."""
    from tocsin.features.coverage_kernels import count_by_minute

    totals = np.empty((len(starts), 3 + len(names)), np.int64)
    filled = count_by_minute(starts, ends, marks, np.full(_CACHED_MINUTES, -1), totals)
    rows = np.zeros((filled, 3 + len(_COUNTS)), np.int64)
    rows[:, [0, 1, 2, *(3 + _COUNTS.index(name) for name in names)]] = totals[:filled]
    return rows


COVERAGE = Summary(
    "coverage",
    _coverage_rows,
    keys=("minute",),
    values={"first": MIN, "last": MAX, **dict.fromkeys(_COUNTS, SUM)},
    shard_by="minute",
)
SITE_SUMMARIES = (COVERAGE, BLOCKS)


@dataclass(frozen=True)
class Site:
    home: Home
    start: datetime | None
    end: datetime | None
    observed_seconds: float
    flows: int
    has_sizes: bool
    has_connection_states: bool  # Whether it shows which flows were answered.
    has_queries: bool
    has_responses: bool
    has_arp: bool
    has_requests: bool  # HTTP.
    has_actions: bool  # Logins, remote calls, SMB or LDAP.
    has_announcements: bool
    is_sampled: bool  # Most flows come from sampled packets.
    hears_replies: bool  # False where the sensor sees one direction, so silence means nothing.
    tuning: Tuning


def survey(store: Store, home: Sequence[Prefix] = (), tuning: Tuning | None = None) -> Site:
    minutes = gather(store, lambda shard: shard[COVERAGE]).sort("minute")
    reach = pl.col("last").cum_max()
    lulls = (pl.col("first") - reach.shift()).dt.total_seconds(fractional=True)
    span = (pl.col("last").max() - pl.col("first").min()).dt.total_seconds(fractional=True)
    total = minutes.select(
        pl.col(_COUNTS).sum(),
        start=pl.col("first").min(),
        end=pl.col("last").max(),
        observed=span - lulls.filter(lulls > _MAX_LULL).sum(),
    ).row(0, named=True)
    is_sampled = 2 * total["sampled"] > total["flows"]
    return Site(
        home=find_home(store, home, total["flows"]),
        start=total["start"],
        end=total["end"],
        observed_seconds=total["observed"] or 0.0,
        flows=total["flows"],
        has_sizes=total["sized"] > 0,
        has_connection_states=total["with_state"] > 0,
        has_queries=total["queries"] > 0,
        has_responses=total["responses"] > 0,
        has_arp=total["arp"] > 0,
        has_requests=total["requests"] > 0,
        has_actions=total["actions"] > 0,
        has_announcements=total["announcements"] > 0,
        is_sampled=is_sampled,
        hears_replies=not is_sampled and total["one_way"] <= 10 + total["two_way"],
        tuning=tuning or Tuning(),
    )
