"""Commands over one connection that stays open, to a rare server, with little said on it."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.servers import (
    HOUSEKEEPING_PORTS,
    MOST_CALLERS,
    by_server,
    is_odd_port,
    with_server_facts,
)
from tocsin.detectors.tracing import Trace, into_stories, trace
from tocsin.features.channels import SERVER, server
from tocsin.features.contacts import CONTACTS, of_hosts
from tocsin.features.messages import QUERIES
from tocsin.features.roles import peer_to_peer
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard, Store, minute_of
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.wording import lasting, volume

_LEAST_PIECE = 10  # Minutes. A sensor cuts a long connection into flows of at least this length.
_LEAST_OPEN = 30  # Minutes.
_MOST_RATE = 2_000  # Bytes a second. More is a stream or a transfer.
_MOST_SERVERS = 2  # A host with more is a game, a messenger or a peer of some network.
# Remote desktops, VPNs, Tor, games and music, which stay connected by design.
_STAYING_PORTS = (1119, 1194, 1723, 3389, 4070, 5938, 6568, 9001, *range(27015, 27051))

_open, _end = pl.col("open"), minute_of(pl.col("last"))


class LongConnection(Detector):
    name = "long connection"
    kinds = ("beacon",)
    reads = (CONTACTS, QUERIES)

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        label = "minutes connected to one outside server on an odd port"
        held = _held(_long_flows(shard).filter(is_host(host)), site)
        return closest(held, {label: (_open, _LEAST_OPEN)})

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        flows = _long_flows(shard).collect()
        if flows.is_empty():
            return NO_SUSPECTS
        held = _held(flows.lazy(), site).filter(_open >= _LEAST_OPEN).collect()
        sharers = peer_to_peer(of_hosts(shard.unmerged(CONTACTS), held["src_ip"]))
        return held.lazy().join(sharers, on="src_ip", how="anti")

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        suspects = suspects.filter(pl.struct(SERVER).n_unique().over("src_ip") <= _MOST_SERVERS)
        if suspects.is_empty():
            return
        # The look-up for a connection that was open already came before the input's start.
        is_unnamed = pl.col("unnamed") & pl.col("opened")
        channels = (
            with_server_facts(suspects, site, store)
            .filter("obscure", ~pl.col("vendor"), pl.col("callers") <= MOST_CALLERS)
            .with_columns(unnamed=is_unnamed)
            .filter(pl.col("unnamed") | (pl.col("src_ip").n_unique() <= MOST_CALLERS))
        )
        stories = into_stories(channels, ("src_ip", *SERVER))
        traces = trace(store, by_server(stories))
        for channel in stories.sort("open", "port").unique("story", keep="last").rows(named=True):
            traced = traces[channel["story"]]
            if _bytes(traced) <= _MOST_RATE * traced.seconds:
                yield _finding(traced, channel)


def _long_flows(shard: Shard) -> pl.LazyFrame:
    is_long = _end - pl.col("minute") >= _LEAST_PIECE
    return shard.unmerged(CONTACTS).filter(is_long, pl.col("failed") == 0)


def _held(flows: pl.LazyFrame, site: Site) -> pl.LazyFrame:
    """Each channel to the outside with long flows, and the minutes for which it was `open`."""
    minute = pl.col("minute")
    channel = ("src_ip", *SERVER, "protocol", "port")
    return (
        flows.filter(is_odd_port, ~pl.col("port").is_in(HOUSEKEEPING_PORTS + _STAYING_PORTS))
        .filter(site.home.holds("src_ip"), ~site.home.holds("dst_ip"))
        .with_columns(server)
        .group_by(*channel, "minute")
        .agg(pl.min("dst_ip"), until=_end.max(), opened=(pl.col("midstream") == 0).any())
        .group_by(channel)
        .agg(
            pl.min("dst_ip"),
            pl.max("until", "opened"),
            since=minute.min(),
            open=(pl.col("until") - minute).sum(),
        )
        .with_columns(_open.clip(upper_bound=pl.col("until") - pl.col("since")))
    )


def _bytes(traced: Trace) -> int:
    return int(traced.totals["src_bytes"] + traced.totals["dst_bytes"])


def _finding(traced: Trace, channel: dict[str, Any]) -> Finding:
    called = channel["name"] or to_text(channel["dst_ip"])
    oddity = (
        "without ever looking up its name"
        if channel["unnamed"]
        else "a port that ordinary programs seldom use"
    )
    return traced.finding(
        kind="beacon",
        subject=f"{traced.sources} {called}",  # A beacon's too, so that the two are one incident.
        severity=Severity.LOW,  # Devices, games and relays stay connected in just this way.
        strength=strength(channel["open"], 4 * HOUR),
        summary=f"{traced.sources} stayed connected to {called} for "
        f"{lasting(60 * channel['open'])} on {traced.port_names()}, {oddity}.",
        evidence=(
            Evidence("passed both ways", volume(_bytes(traced))),
            Evidence("hosts here that call it", channel["callers"]),
            Evidence("its name", channel["known_as"] or "none seen"),
        ),
        techniques=("T1571",),
        chart=traced.timeline("flows", "connections opened"),
    )
