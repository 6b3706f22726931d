"""What is known of the network and of the input as a whole, before any host is judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from tocsin.features import outcomes
from tocsin.features.actions import ACTION_EVENTS
from tocsin.features.home import BLOCKS, Home, find_home
from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.summary import Store, Summary, gather, minute_of
from tocsin.records import flow
from tocsin.records.address import Prefix
from tocsin.records.batch import Batch
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.http import HTTP
from tocsin.verdict.tuning import Tuning

_LONGEST_LULL = 15 * 60  # Seconds. In a longer silence the sensor is taken to have been off.
_COUNTS = (
    "flows", "queries", "responses", "arp", "sized", "with_state", "sampled", "two_way", "one_way",
    "actions", "announcements", "requests",
)  # fmt: skip
_NO_COVERAGE = pl.DataFrame(
    schema={
        "minute": pl.Int32,
        "first": flow.TIME,
        "last": flow.TIME,
        **dict.fromkeys(_COUNTS, pl.Int64),
    }
)


def _coverage_rows(batch: Batch) -> pl.LazyFrame:
    def count(frame: pl.DataFrame, start: str, end: pl.Expr, **counts: pl.Expr) -> pl.LazyFrame:
        return (
            frame.lazy()
            .group_by(minute=minute_of(pl.col(start)))
            .agg(first=pl.col(start).min(), last=end.max(), **counts)
        )

    time = pl.col("time")
    # A host sends data only once it has been answered, so silence after that is the sensor's.
    talking = outcomes.is_tcp & (pl.col("packets") > 3) & (pl.col("state") != "S0")
    heard_both = outcomes.spoke("src") & outcomes.spoke("dst")
    parts = [
        count(
            outcomes.outcomes_of(batch),
            "start",
            flow.end,
            flows=pl.len(),
            sized=pl.col("src_bytes").count(),
            with_state=outcomes.is_state_known.sum(),
            sampled=(pl.col("sampling_rate") > 1).sum(),
            two_way=(talking & heard_both).sum(),
            one_way=(talking & ~heard_both.fill_null(False) & pl.col("src_data")).sum(),
        ),
        count(batch.queries, "time", time, queries=pl.len(), responses=pl.count("response_code")),
        count(batch.arp, "time", time, arp=pl.len()),
    ]
    counted = {
        **dict.fromkeys(ACTION_EVENTS, "actions"),
        ANNOUNCEMENT: "announcements",
        HTTP: "requests",
    }
    parts += [
        count(batch[type], "time", time, **{name: pl.len()})
        for type, name in counted.items()
        if batch[type].height
    ]
    rows = pl.concat([_NO_COVERAGE.lazy(), *parts], how="diagonal_relaxed")
    return rows.with_columns(pl.col(_COUNTS).fill_null(0))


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
        observed=span - lulls.filter(lulls > _LONGEST_LULL).sum(),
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
