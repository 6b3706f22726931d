"""Judges every channel by one scorecard, and tells those that look like command and control."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from tocsin.detectors import server_context, signatures
from tocsin.detectors.channels import client, history, payload, prefilter, server, tls, traffic, web
from tocsin.detectors.channels.wording import finding, server_of
from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.scored import ScoredDetector
from tocsin.detectors.tracing import in_windows, into_stories, trace
from tocsin.features.contacts import CONTACTS
from tocsin.features.conversations import (
    ALERTS,
    FTP_LOGINS,
    HANDSHAKES,
    PAYLOADS,
    REQUESTS,
    WINDOWS,
)
from tocsin.features.messages import QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard, Store
from tocsin.features.summary_store import shards_of
from tocsin.learning.baseline import Baseline
from tocsin.records.finding import Finding
from tocsin.records.wording import service
from tocsin.verdict.scorecard import LOG_ODDS, Scorecard, Signal, ramp
from tocsin.verdict.tuning import Option

MIN_EVIDENCE = Option(
    "channel.min_evidence",
    0.0,
    "The log-odds that a channel's own traffic must add before its server is looked into.",
    is_first_cut=True,
)
MAX_EXCUSED = Option(
    "channel.max_excused", 3.0, "The log-odds from which no baseline makes a channel routine."
)
MAX_CHANNELS = 200  # Of one host, the most suspect,
_MAX_IN_SHARD = 600  # and of a shard's hosts together, so that memory has a bound.
_MAX_LOW, _MAX_LOW_IN_ALL = 2, 100  # Told of those that are only `low`. `hunt` shows the rest.
_MAX_CALLERS = 3  # More hosts with one server are told as one incident.

_log_odds = pl.col(LOG_ODDS)
_ORDER = ("src_ip", "dst_ip", "name", "protocol", "port", "since")
_COMPANY = Signal(
    "company",
    2.0,
    ramp(pl.col("other_log_odds"), -3, 1) * ramp(pl.col("own_log_odds"), -4, -2),
    "another of the host's channels is suspect too",
)
_ALERTED = Signal("alerted", 4.0, pl.col("alarm"), "another tool raised an alarm: {signature}")
_SIDES = (traffic, payload, tls, web, server, client, history)
SCORECARD = Scorecard(
    "channel", -6.0, (*(it for side in _SIDES for it in side.SIGNALS), _ALERTED, _COMPANY)
)


@dataclass(frozen=True)
class ChannelDetector(ScoredDetector):
    """A channel on a timer is a `beacon`, and any other is `malware`."""

    budget: float = history.DEFAULT_BUDGET
    baseline: Baseline | None = None

    name = "malware"
    kinds = ("malware", "beacon")
    scorecard = SCORECARD
    reads = (CONTACTS, QUERIES, REQUESTS, HANDSHAKES, PAYLOADS, FTP_LOGINS, WINDOWS, ALERTS)

    def lacks(self, site: Site) -> str | None:
        if site.is_sampled:
            return "sampled packets do not show every connection"
        return super().lacks(site)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        if (channels := measured_in(shard, site)) is None:
            return NO_SUSPECTS
        own = SCORECARD.partial_log_odds(channels, site.tuning)
        least = SCORECARD.weights(site.tuning)["channel.bias"] + site.tuning[MIN_EVIDENCE]
        least = least if site.tuning.has_first_cut else -math.inf
        ranked = channels.select(*_ORDER, own).with_row_index().filter(_log_odds >= least)
        kept = ranked.sort(-_log_odds, *_ORDER).filter(_place() < MAX_CHANNELS)
        kept = kept.with_columns(shard=shards_of(kept["src_ip"]))
        kept = kept.filter(_place("shard") < _MAX_IN_SHARD)
        return channels[kept["index"]].lazy()

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        channels = history.with_history(server.with_server(suspects, site, store), self.baseline)
        alone = SCORECARD.partial_log_odds(channels, site.tuning)
        return with_company(channels, alone).sort(_ORDER)

    def scored(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        least = history.threshold(self.budget, self.baseline, site.tuning[MAX_EXCUSED])
        return super().scored(suspects, site, store).with_columns(_log_odds - least)

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"{server_of(row)} on {service(row['protocol'], row['port'])}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        is_told = (_log_odds >= 0) | (_place() < _MAX_LOW)
        # A spambot's mail goes to servers without number. The worst stands for them all.
        is_more_mail = pl.col("mail_port") & ~pl.struct("src_ip", "port").is_first_distinct()
        told = scored.sort(-_log_odds, *_ORDER).filter(~is_more_mail).filter(is_told)
        told = told.filter((_log_odds < 0).cum_sum() <= _MAX_LOW_IN_ALL).with_columns(
            server_context.server,
            host=pl.when(pl.col("callers") <= _MAX_CALLERS).then("src_ip"),
            timer=traffic.timer.fill_null(0),
        )
        stories = into_stories(told, ("host", *server_context.SERVER))
        traces = trace(store, server_context.by_server(stories))
        worst = stories.sort(-_log_odds, *_ORDER).unique("story", keep="first", maintain_order=True)
        for row in worst.iter_rows(named=True):
            yield finding(traces[row["story"]], row, SCORECARD.verdict(row, site.tuning))


def measured_in(shard: Shard, site: Site) -> pl.DataFrame | None:
    """The channels of a shard's clients, with all that the shard itself shows of them."""
    if (calls := traffic.calls_of(shard, site)).is_empty():
        return None
    every = traffic.channel_totals(calls, site)
    if (kept := prefilter.worth_measuring(every, shard, site.tuning)).is_empty():
        return None
    timed = traffic.with_timing(kept, calls, shard).collect()
    channels = client.with_client(timed, every, shard, site)
    for said in (
        payload.measure(kept, shard),
        tls.measure(kept, shard, site.tuning),
        web.measure(kept, shard, site.tuning),
        signatures.on_channels(shard, calls, site.tuning),
    ):
        channels = channels.join(said, left_on="way", right_on="channel", how="left")
    return channels.collect()


def with_company(channels: pl.DataFrame, log_odds: pl.Series) -> pl.DataFrame:
    """Add `own_log_odds`, and the highest that the host reaches with another party in that hour.

    One program's calls to its many servers are a single sign, so they are all one party.
    """
    is_bare = pl.col("known_as").is_null() & pl.col("requests").is_null()
    party = pl.coalesce(
        "ja4", pl.when(is_bare).then(pl.lit("")), "domain", pl.col("dst_ip").cast(pl.String)
    )
    rows = channels.select("src_ip", log_odds, party=party, minute="since").with_row_index()
    near, leads = ("src_ip", "window"), pl.col("leads")
    leader = pl.col("party").sort_by(_log_odds, "party").last().over(near)
    second = pl.when(~leads).then(_log_odds).max().over(near)
    others = (
        in_windows(rows.lazy(), HOUR)
        .with_columns(leads=pl.col("party") == leader)
        .with_columns(other=pl.when(leads).then(second).otherwise(_log_odds.max().over(near)))
        .group_by("index")
        .agg(pl.max("other"))
        .sort("index")
    )
    return channels.with_columns(own_log_odds=log_odds, other_log_odds=others.collect()["other"])


def _place(among: str = "src_ip") -> pl.Expr:
    return pl.int_range(pl.len()).over(among)
