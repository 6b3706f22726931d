"""Judges every channel by one scorecard, and reports those that look like command and control."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from operator import call
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tocsin.detectors import server_context, signatures
from tocsin.detectors.channels import client, history, payload, prefilter, server, tls, traffic, web
from tocsin.detectors.channels.first_cut import ORDER, most_suspect
from tocsin.detectors.channels.key import ChannelIndex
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
from tocsin.features.grouping import Grouping, hashed, left_join
from tocsin.features.merging import take_rows
from tocsin.features.messages import QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard, Store
from tocsin.learning.baseline import Baseline
from tocsin.parallel import all_in_parallel
from tocsin.records.finding import Finding
from tocsin.records.wording import service
from tocsin.verdict.scorecard import LOG_ODDS, LOW_FROM, Scorecard, Signal, ramp
from tocsin.verdict.tuning import Option, Tuning

MAX_EXCUSED = Option(
    "channel.max_excused", 3.0, "The log-odds from which no baseline makes a channel routine."
)
_MAX_LOW, _MAX_LOW_IN_ALL = 2, 100  # Reported of the `low` ones. `hunt` shows the rest.
_MAX_CALLERS = 3  # More hosts with one server are one incident.
_ROUNDING = 1e-5  # More than rounding can move a log-odds.

_log_odds = pl.col(LOG_ODDS)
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
        """The most suspect channels by what the shard shows, whose sum is their `evidence`."""
        if (measured := _measure_shard(shard, site)) is None:
            return NO_SUSPECTS
        channels, tuning = measured.channels, site.tuning
        evidence = SCORECARD.sum_of(_signals_of(tuple(channels.columns)), channels, tuning)
        for table, signals in ((measured.tls, tls.SIGNALS), (measured.web, web.SIGNALS)):
            if table.height:
                rows = np.flatnonzero(channels["way"].is_in(table["channel"].implode()).to_numpy())
                needed = {it for signal in signals for it in signal.measurements} - {*table.columns}
                theirs = _with_tables(take_rows(channels[["way", *needed]], rows), table)
                evidence[rows] += SCORECARD.sum_of(signals, theirs, tuning)
        bias = SCORECARD.weights(tuning)["channel.bias"]
        kept = most_suspect(channels, SCORECARD.log_odds(evidence, tuning), bias, tuning)
        suspects = _with_tables(take_rows(channels, kept), measured.tls, measured.web)
        return suspects.hstack([pl.Series("evidence", evidence[kept])]).lazy()

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        return self._add_measurements(suspects, site, store).sort(ORDER)

    def _add_measurements(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        """The screen's `evidence` is added to, and not computed again."""
        evidence, channels = suspects["evidence"].to_numpy(), suspects.drop("evidence")
        counted = {*_signals_of(tuple(channels.columns)), _COMPANY}
        channels = history.with_history(server.with_server(channels, site, store), self.baseline)
        others = (signal for signal in SCORECARD.signals if signal not in counted)
        evidence = evidence + SCORECARD.sum_of(others, channels, site.tuning)
        return with_company(channels, SCORECARD.log_odds(evidence, site.tuning))

    def scored(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        return self._with_levels(self.measure(suspects, site, store), site.tuning)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterable[Finding]:
        """Only the channels that are about to be reported get a column for each signal."""
        if suspects.is_empty():
            return ()
        channels, tuning = self._add_measurements(suspects, site, store), site.tuning
        log_odds = channels["own_log_odds"] + SCORECARD.sum_of([_COMPANY], channels, tuning)
        minimum = tuning[LOW_FROM] + self._threshold(tuning) - _ROUNDING
        notable = channels.filter(log_odds >= minimum)
        return self.findings_in(self._with_levels(notable, tuning), site, store)

    def _with_levels(self, channels: pl.DataFrame, tuning: Tuning) -> pl.DataFrame:
        return SCORECARD.scored(channels, tuning).with_columns(_log_odds - self._threshold(tuning))

    def _threshold(self, tuning: Tuning) -> float:
        return history.threshold(self.budget, self.baseline, tuning[MAX_EXCUSED])

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"{server_of(row)} on {service(row['protocol'], row['port'])}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        is_reported = (_log_odds >= 0) | (_place() < _MAX_LOW)
        # A spambot's mail goes to servers without number. The worst stands for them all.
        is_more_mail = pl.col("mail_port") & ~pl.struct("src_ip", "port").is_first_distinct()
        reported = scored.sort(-_log_odds, *ORDER).filter(~is_more_mail).filter(is_reported)
        reported = reported.filter((_log_odds < 0).cum_sum() <= _MAX_LOW_IN_ALL).with_columns(
            server_context.server,
            host=pl.when(pl.col("callers") <= _MAX_CALLERS).then("src_ip"),
            timer=traffic.timer.fill_null(0),
        )
        stories = into_stories(reported, ("host", *server_context.SERVER))
        traces = trace(store, server_context.by_server(stories), totals=())
        worst = stories.sort(-_log_odds, *ORDER).unique("story", keep="first", maintain_order=True)
        for row in worst.iter_rows(named=True):
            yield finding(traces[row["story"]], row, SCORECARD.verdict(row, site.tuning))


class _ShardChannels(NamedTuple):
    """The many columns about TLS and HTTP are kept apart until few channels are left."""

    channels: pl.DataFrame
    tls: pl.DataFrame
    web: pl.DataFrame


def measured_in(shard: Shard, site: Site) -> pl.DataFrame | None:
    """The channels of a shard's clients, with all that the shard itself shows of them."""
    measured = _measure_shard(shard, site)
    return _with_tables(*measured) if measured else None


def _measure_shard(shard: Shard, site: Site) -> _ShardChannels | None:
    if (calls := traffic.calls_of(shard, site)).is_empty():
        return None
    every, tuning = traffic.channel_totals(calls, site), site.tuning
    if (kept := prefilter.worth_measuring(every, shard, tuning)).is_empty():
        return None
    index = ChannelIndex(kept)
    parts: tuple[Callable[[], pl.DataFrame], ...] = (
        lambda: client.with_client(traffic.with_timing(kept, calls, shard), every, shard, site),
        lambda: web.measure(index, shard, tuning),
        lambda: payload.measure(index, shard),
        lambda: tls.measure(index, shard, tuning),
        lambda: signatures.on_channels(shard, calls, tuning),
    )
    channels, requests, payloads, handshakes, alarms = all_in_parallel(call, parts, shard.threads)
    return _ShardChannels(_with_tables(channels, payloads, alarms), handshakes, requests)


def _with_tables(channels: pl.DataFrame, *tables: pl.DataFrame) -> pl.DataFrame:
    for table in tables:
        channels = left_join(channels, table, ["way"], ["channel"])
    return channels


@cache
def _signals_of(columns: tuple[str, ...]) -> tuple[Signal, ...]:
    """Those that need no other measurements."""
    known = set(columns)
    return tuple(it for it in SCORECARD.signals if known.issuperset(it.measurements))


def with_company(channels: pl.DataFrame, log_odds: pl.Series) -> pl.DataFrame:
    """Add `own_log_odds`, and the highest that the host reaches with another party in that hour.

    One program's calls to its many servers are a single sign, so they are all one party.
    """
    is_bare = pl.col("known_as").is_null() & pl.col("requests").is_null()
    party = pl.coalesce(
        "ja4", pl.when(is_bare).then(pl.lit("")), "domain", pl.col("dst_ip").cast(pl.String)
    )
    rows = channels.select("src_ip", log_odds, party=party, minute="since").with_row_index()
    # Best first, so that the first row of each group is its highest.
    rows = in_windows(rows.sort(LOG_ODDS, descending=True).lazy(), HOUR).collect(engine="in-memory")
    near, scores = Grouping.by(rows, "src_ip", "window"), rows[LOG_ODDS].to_numpy()
    parties = hashed(rows["party"])
    leads = parties == near.spread(parties[near.first_rows])
    second = np.full(near.count, -np.inf)
    np.maximum.at(second, near.of_row[~leads], scores[~leads])
    others = np.where(leads, near.spread(second), near.spread(scores[near.first_rows]))
    other = np.full(channels.height, -np.inf)
    np.maximum.at(other, rows["index"].to_numpy(), others)
    highest = pl.Series(np.where(np.isinf(other), np.nan, other), nan_to_null=True)
    return channels.with_columns(own_log_odds=log_odds, other_log_odds=highest)


def _place() -> pl.Expr:
    return pl.int_range(pl.len()).over("src_ip")
