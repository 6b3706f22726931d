"""Floods of complete requests: clients that ask a web server for the same thing without pause."""

from collections.abc import Iterator

import polars as pl

from tocsin.detectors.detector import NO_SIZES, NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.tracing import Trace, into_stories, trace
from tocsin.features.contacts import CHANNEL, CONTACTS, size_spread, totals
from tocsin.features.outcomes import is_tcp
from tocsin.features.roles import WEB_PORTS, web_servers
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, frequent
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.wording import counted, lasting, volume

_LEAST_EACH = 30  # Connections from one client in a minute. Browsers open 6 and keep them.
# Of such clients together. Tools that guess passwords wait for each answer, and stay below this.
_LEAST_CONNECTIONS, _LEAST_RATE = 500, 25
_WIDEST_SPREAD = 0.6  # In doublings. What a proxy or a crawler fetches varies more.
# On connections that are kept: packets too large for acknowledgements and too small for uploads.
_REQUEST_BYTES, _LEAST_REQUESTS, _LEAST_REQUEST_RATE = (100, 700), 20_000, 1_000
_SURE_AT_HOME = 4  # Times those figures. A script or a service at home may well reach them.
_LONG_INPUT = 30 * 60  # Seconds. What goes on through most of one is the server's ordinary load.
_OUTAGE_RATE = 1_000  # Connections a second.
_LULL = 2  # Minutes that part one burst from the next.

_SUMS = ("dialogues", "size_sum", "size_squares", "src_packets", "src_bytes")
_TARGET = ("dst_ip", "protocol", "port")
_connections, _packets = pl.col("dialogues"), pl.col("src_packets")


class RequestFlood(Detector):
    name = "request flood"
    kinds = ("flood",)
    reads = (CONTACTS,)

    def lacks(self, site: Site) -> str | None:
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        label = "connections to one web server in a minute"
        minutes = _minutes(_web_dialogues(shard).filter(is_host(host)))
        return closest(minutes, {label: (_connections, _LEAST_CONNECTIONS)})

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        dialogues = _web_dialogues(shard).collect()
        busy = frequent(dialogues, ["src_ip", "dst_ip", "minute"], "dialogues", _LEAST_EACH)
        if busy.is_empty():
            return NO_SUSPECTS
        # Through a proxy, a client reaches many servers at one address.
        return _minutes(busy.lazy()).filter(_connections >= _LEAST_EACH, pl.col("names") <= 1)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        if suspects.is_empty():
            return
        callers = _without_steady_callers(suspects, site).with_columns(
            since="minute", until="minute"
        )
        bursts = into_stories(callers, _TARGET, _LULL).rename({"story": "burst"})
        floods = bursts.join(_flooding(bursts, site), on="burst", how="semi")
        if floods.is_empty():
            return
        stories = into_stories(floods, _TARGET)
        sure = _sure_stories(stories, site, store)
        for story, traced in trace(store, [stories]).items():
            yield _finding(traced, story in sure)


def _web_dialogues(shard: Shard) -> pl.LazyFrame:
    return (
        shard.unmerged(CONTACTS)
        .filter(is_tcp, pl.col("port").is_in(WEB_PORTS), _connections > 0)
        .select(*CHANNEL, "name", "minute", "first", "last", "seconds", *_SUMS)
    )


def _minutes(dialogues: pl.LazyFrame) -> pl.LazyFrame:
    return dialogues.group_by(*CHANNEL, "minute").agg(
        *totals(*_SUMS, "first", "last", "seconds"), names=pl.col("name").drop_nulls().n_unique()
    )


def _without_steady_callers(minutes: pl.DataFrame, site: Site) -> pl.DataFrame:
    """A load balancer calls its servers all day. Only a fivefold rise in that counts."""
    if site.observed_seconds < _LONG_INPUT:
        return minutes
    is_steady = pl.len() * 60 >= site.observed_seconds / 2
    return minutes.filter((~is_steady | (_connections >= 5 * _connections.median())).over(CHANNEL))


def _sure_stories(stories: pl.DataFrame, site: Site, store: Store) -> set[int]:
    """Those that outsiders keep up, or hosts at home that are very fast and are no proxies."""
    at_home = site.home.holds("src_ip")
    proxies = web_servers(store, stories.filter(at_home)["src_ip"].unique())
    clients = stories.filter(~pl.col("src_ip").is_in(proxies.implode()))
    sure = [_flooding(clients.filter(~at_home), site), _flooding(clients, site, _SURE_AT_HOME)]
    return set(stories.join(pl.concat(sure), on="burst", how="semi")["story"])


def _flooding(bursts: pl.DataFrame, site: Site, times: int = 1) -> pl.DataFrame:
    """The bursts that are fast enough, in new connections or in requests on those that are kept."""
    minutes = bursts.group_by("burst", "dst_ip", "minute").agg(
        totals(*_SUMS, "first", "last", "seconds")
    )
    sums = minutes.group_by("burst", "dst_ip").agg(
        *totals(*_SUMS, "first", "last"), opening=pl.col("seconds").bitwise_count_ones().sum()
    )
    by_connections = (
        (_connections >= times * _LEAST_CONNECTIONS)
        & (_connections >= times * _LEAST_RATE * pl.col("opening"))
        & (size_spread() <= _WIDEST_SPREAD)
    )
    seconds = (pl.col("last") - pl.col("first")).dt.total_seconds()
    by_requests = (
        site.home.holds("dst_ip")  # Towards the outside, a speed test looks the same.
        & (pl.col("src_bytes") / _packets).is_between(*_REQUEST_BYTES)
        & (_packets >= times * pl.max_horizontal(_LEAST_REQUESTS, _LEAST_REQUEST_RATE * seconds))
        & (_packets >= 50 * _connections)
    )
    return sums.filter(by_connections | by_requests)


def _finding(traced: Trace, sure: bool) -> Finding:
    connections, packets = traced.totals["flows"], traced.totals["src_packets"]
    peak = max(minute["flows"] for minute in traced.minutes)
    is_outage = peak >= _OUTAGE_RATE * min(max(traced.seconds, 1), 60)
    if_sure = Severity.HIGH if is_outage else Severity.MEDIUM
    return traced.finding(
        kind="flood",
        subject=f"{traced.targets} tcp",  # As for the connections that fail: one incident.
        severity=if_sure if sure else Severity.LOW,
        strength=strength(connections, _LEAST_CONNECTIONS),
        summary=f"{traced.sources} sent a flood of requests to {traced.targets} on "
        f"{traced.port_names()}: {counted(connections, 'connection')} and "
        f"{counted(packets, 'packet')} in {lasting(traced.seconds)}.",
        evidence=(
            Evidence("busiest minute", peak, "connections", f"under {_LEAST_EACH} for a client"),
            Evidence("answers", volume(traced.totals["dst_bytes"])),
            Evidence("sources", traced.sources.count),
        ),
        techniques=("T1499.002",),
        packets=packets,
        chart=traced.timeline("flows", "connections"),
    )
