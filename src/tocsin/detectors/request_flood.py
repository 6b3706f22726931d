"""Floods of complete requests: clients that ask a web server for the same thing without pause."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SIZES, NO_SUSPECTS, is_host
from tocsin.detectors.scored import ScoredDetector, raised_if, worst
from tocsin.detectors.tracing import Trace, into_stories, trace
from tocsin.features.contacts import CHANNEL, CONTACTS, size_spread, totals
from tocsin.features.grouping import frequent
from tocsin.features.outcomes import is_tcp
from tocsin.features.roles import SLOT, slot, slots_seen, web_servers
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import counted, duration_text, service, volume
from tocsin.verdict.scorecard import Scorecard, Signal, exceeding, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_EACH = Option(
    "request_flood.min_each",
    30,
    "Connections that a client must open to a web server in a minute. A browser opens 6.",
    is_first_cut=True,
)
MIN_CONNECTIONS = Option(
    "request_flood.min_connections", 500, "Connections of fast clients in one burst."
)
MIN_RATE = Option("request_flood.min_rate", 25, "Connections a second of fast clients.")
MIN_REQUESTS = Option(
    "request_flood.min_requests", 20_000, "Request-sized packets of fast clients to a home server."
)
MIN_REQUEST_RATE = Option(
    "request_flood.min_request_rate", 1_000, "Request-sized packets a second."
)
MIN_OUTAGE_RATE = Option(
    "request_flood.min_outage_rate", 1_000, "Connections a second that make it `high`."
)

_REQUEST_BYTES = (100, 700)  # Too large for an acknowledgement, and too small for an upload.
_MIN_STEADY_MINUTES, _MIN_RISE = 30, 5
_LULL = 2  # Minutes that part one burst from the next.
_SUMS = ("dialogues", "size_sum", "size_squares", "src_packets", "src_bytes")
_TARGET = ("dst_ip", "protocol", "port")
_CALLERS = ("at_home", "is_proxy", "is_steady")  # Each sort of caller is a subject of its own.
_connections, _packets = pl.col("dialogues"), pl.col("src_packets")


def _by_connections(tuning: Tuning) -> pl.Expr:
    rate = _connections / pl.col("opening")
    return pl.min_horizontal(_connections / tuning[MIN_CONNECTIONS], rate / tuning[MIN_RATE])


def _by_requests(tuning: Tuning) -> pl.Expr:
    needed = pl.max_horizontal(tuning[MIN_REQUESTS], tuning[MIN_REQUEST_RATE] * pl.col("seconds"))
    return pl.col("requests") / needed


def _multiple(tuning: Tuning) -> pl.Expr:
    return pl.max_horizontal(_by_connections(tuning), _by_requests(tuning))


REQUEST_FLOOD = Scorecard(
    "request_flood",
    -8,
    (
        Signal(
            "fast",
            9,
            lambda tuning: reaching(_multiple(tuning)),
            "{dialogues:,} connections and {src_packets:,} packets in {seconds:,} s",
        ),
        Signal(
            "very_fast",
            8,
            lambda tuning: exceeding(_multiple(tuning)),
            "far faster than a script that waits for its answers",
        ),
        Signal(
            "varied",
            -7,
            lambda tuning: ramp(pl.col("spread"), 0.45, 0.75) * (_by_requests(tuning) < 1),
            "what is fetched varies in size, as for a proxy or a crawler",
        ),
        Signal(
            "many_names",
            -5,
            pl.col("named_share"),
            "it asks one address for many sites, as through a proxy",
        ),
        Signal("from_home", -2, pl.col("at_home"), "scripts and services at home are often fast"),
        Signal(
            "proxy", -5, pl.col("is_proxy"), "the caller serves the web, as a load balancer does"
        ),
        Signal("steady", -5, pl.col("is_steady"), "this is the server's load for most of its time"),
    ),
)


class RequestFlood(ScoredDetector):
    name = "request flood"
    kinds = ("flood",)
    reads = (CONTACTS,)
    scorecard = REQUEST_FLOOD

    def lacks(self, site: Site) -> str | None:
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        is_web = is_tcp & pl.col("port").is_in(site.tuning.known("web_server_ports"))
        dialogues = (
            shard.unmerged(CONTACTS)
            .filter(is_web, _connections > 0)
            .select(*CHANNEL, "name", "minute", "first", "last", "seconds", *_SUMS)
            .collect()
        )
        min_each = int(site.tuning[MIN_EACH])
        busy = frequent(dialogues, ["src_ip", "dst_ip", "minute"], "dialogues", min_each)
        if busy.is_empty():
            return NO_SUSPECTS
        names = pl.col("name").drop_nulls().n_unique()
        minutes = busy.lazy().group_by(*CHANNEL, "minute")
        sums = totals(*_SUMS, "first", "last", "seconds")
        return minutes.agg(*sums, names=names).filter(_connections >= min_each)

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        minutes = _with_callers(suspects, site, store).with_columns(since="minute", until="minute")
        bursts = into_stories(minutes, (*_TARGET, *_CALLERS), _LULL).rename({"story": "burst"})
        busy_seconds = pl.col("seconds").bitwise_or().bitwise_count_ones()
        opening = bursts.group_by("burst", "minute").agg(opening=busy_seconds)
        sums = bursts.group_by("burst").agg(
            pl.first(*_TARGET, *_CALLERS),
            *totals(*_SUMS, "first", "last"),
            pl.min("since"),
            pl.max("until"),
            pl.col("src_ip").sort_by(-_connections.cast(pl.Int64), "src_ip").first(),
            clients=pl.col("src_ip").unique(),
            named_share=_connections.filter(pl.col("names") > 1).sum() / _connections.sum(),
        )
        are_requests = (
            site.home.holds("dst_ip")  # Towards the outside, a speed test looks the same.
            & (pl.col("src_bytes") / _packets).is_between(*_REQUEST_BYTES)
            & (_packets >= 50 * _connections.cast(pl.Int64))
        )
        return sums.join(opening.group_by("burst").agg(pl.sum("opening")), on="burst").with_columns(
            seconds=(pl.col("last") - pl.col("first")).dt.total_seconds(),
            spread=size_spread(),
            requests=_packets * are_requests,
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"requests to {to_text(row['dst_ip'])} on {service('tcp', row['port'])}"

    def concerns(self, host: int) -> pl.Expr:
        return pl.col("clients").list.eval(is_host(host, "")).list.any()

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(scored, _TARGET)
        by_story = stories.partition_by("story", as_dict=True)
        members = stories.with_columns(src_ip="clients").drop("clients").explode("src_ip")
        for story, traced in trace(store, [members]).items():
            yield _finding(traced, worst(by_story[story,], "burst"), site.tuning)


def _with_callers(minutes: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
    """A load balancer calls its servers for as long as they are seen. Only a rise stands out."""
    at_home, client = site.home.holds("src_ip"), pl.col("src_ip")
    ports = site.tuning.known("web_server_ports")
    proxies = web_servers(store, minutes.filter(at_home)["src_ip"].unique(), ports)
    is_long = slot.n_unique() * SLOT >= _MIN_STEADY_MINUTES
    seen = slots_seen(store, minutes.filter(is_long.over(CHANNEL))["dst_ip"])
    is_usual = is_long & (2 * slot.n_unique() >= pl.col("seen_slots"))
    is_steady = is_usual & (_connections < _MIN_RISE * _connections.median())
    return minutes.join(seen, on="dst_ip", how="left").with_columns(
        at_home=at_home, is_proxy=client.is_in(proxies.implode()), is_steady=is_steady.over(CHANNEL)
    )


def _finding(traced: Trace, row: Mapping[str, Any], tuning: Tuning) -> Finding:
    connections, packets = traced.totals["flows"], traced.totals["src_packets"]
    peak = max(minute["flows"] for minute in traced.minutes)
    is_outage = peak >= tuning[MIN_OUTAGE_RATE] * min(max(traced.seconds, 1), 60)
    facts = (
        Evidence("busiest minute", peak, "connections"),
        Evidence("answers", volume(traced.totals["dst_bytes"])),
        Evidence("sources", traced.sources.count),
    )
    return traced.finding(
        kind="flood",
        subject=f"{traced.targets} tcp",  # As for the connections that fail: one incident.
        summary=f"{traced.sources} sent a flood of requests to {traced.targets} on "
        f"{traced.port_names()}: {counted(connections, 'connection')} and "
        f"{counted(packets, 'packet')} in {duration_text(traced.seconds)}.",
        techniques=("T1499.002",),
        packets=packets,
        chart=traced.timeline("flows", "connections"),
        **raised_if(is_outage, REQUEST_FLOOD.verdict(row, tuning, *facts)),
    )
