"""Reverse shells, proxies, and one protocol inside another or on another's port."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.first_calls import first_calls
from tocsin.detectors.scored import ScoredDetector, raised_if, worst
from tocsin.detectors.tracing import active_minutes, into_stories
from tocsin.features.contacts import CONTACTS
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, gather
from tocsin.features.tunnel_flows import SHAPES, TUNNEL_FLOWS
from tocsin.features.web_requests import PAIR, WEB_REQUESTS
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding, Hosts
from tocsin.records.selector import Selector
from tocsin.records.wording import duration_text, service, volume
from tocsin.verdict.scorecard import Scorecard, Signal, log_ramp, ramp

_col, _port = pl.col, pl.col("port")
_PROXY_PORTS = (1080, 9050, 9150)  # SOCKS and Tor.
_ADMIN_PORTS = (22, 135, 445, 1433, 3306, 3389, 5985)
_MADE_UP_PORTS = (
    *(1111 * n for n in (1, 3, 4, 6, 7, 9)), *(11111 * n for n in range(2, 6)),
    1234, 2345, 4321, 12345, 54321, 1337, 31337,
)  # fmt: skip
_LIBRARY_AGENT = r"^(?:$|Go-http-client/)"
_SETTLING = timedelta(seconds=2)
_is_not_outbound = ~_col("outbound")  # An unknown protocol to the outside is judged as a channel.

# Each shape's signal, what a summary calls it, and its technique.
_SHAPES = (
    (Signal("shell", 8.0, _col("shell"), "it opens with a command shell's banner or prompt"),
     "a command shell", "T1059"),
    (Signal("typed", 6.0, _col("typed") & ~_col("shell"),
            "the called side sends short lines at a person's pace, and the caller answers in text"),
     "a command shell", "T1059"),
    (Signal("reverse_socks", 8.0, _col("reverse_socks"), "the caller serves SOCKS to the called"),
     "a reverse proxy", "T1090"),
    (Signal("mux", 5.5, _col("mux"), "it carries many streams in one, as reverse proxies do"),
     "a reverse proxy", "T1090"),
    (Signal("prefixed_tls", 5.5, _col("prefixed_tls"), "TLS follows a few bytes of its own"),
     "a tunnel", "T1572"),
    (Signal("websocket", 5.0, _col("websocket"),
            "a bare library opens a WebSocket at the root of a server that has no name"),
     "a tunnel", "T1572"),
    (Signal("not_dns", 6.5, _col("not_dns"), "it uses the port of DNS for something else"),
     "a tunnel", "T1571"),
    (Signal("misplaced", 4.5, _col("misplaced") & ~_col("not_dns"),
            "it speaks {service} on the web's port"),
     "a tunnel", "T1571"),
    (Signal("socks", 4.5, _col("socks"), "it uses a SOCKS proxy"), "a proxy", "T1090"),
    (Signal("reversed", 3.5, _col("reversed") & _is_not_outbound & ~_col("typed"),
            "in an unknown protocol, the caller sends more than it gets, at an uneven pace"),
     "a reverse connection", "T1095"),
)  # fmt: skip
TUNNEL = Scorecard(
    "tunnel",
    -6.0,
    (
        *(signal for signal, _, _ in _SHAPES),
        Signal(
            "held_open", 1.0, log_ramp(_col("seconds"), 10, 100), "it stayed open for {seconds:,} s"
        ),
        Signal(
            "handpicked_port",
            2.0,
            _port.is_in(_MADE_UP_PORTS),
            "port {port} is one that a person makes up",
        ),
        Signal(
            "hidden_proxy",
            1.5,
            _col("socks") & ~_port.is_in(_PROXY_PORTS),
            "port {port} is not one of SOCKS",
        ),
        Signal(
            "pivot",
            2.0,
            log_ramp(_col("reached"), 0.5, 2),
            "while it was open, the caller first tried {reached:,} services for administrators",
        ),
        Signal(
            "shared_service",
            -4.0,
            ramp(_col("clients"), 2, 5) * ~_col("shell"),
            "{clients:,} hosts use this service",
        ),
        Signal(
            "probe",
            -5.0,
            _col("inbound") & ~(_col("shell") | _col("typed")) & (_col("seconds") < 30),
            "it is a brief call from outside, as the Internet's scanners make",
        ),
    ),
)


class Tunnel(ScoredDetector):
    name = "tunnel"
    reads = (TUNNEL_FLOWS, WEB_REQUESTS, CONTACTS)
    scorecard = TUNNEL

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        rows = shard.unmerged(TUNNEL_FLOWS).collect()
        sockets = shard.unmerged(WEB_REQUESTS).filter(_col("status") == 101).collect()
        if rows.is_empty() and sockets.is_empty():
            return NO_SUSPECTS
        rows = pl.concat([rows, _websockets(sockets, shard)], how="diagonal")
        return (
            rows.lazy()
            .group_by(PAIR)
            .agg(
                *active_minutes(),
                pl.col(*SHAPES, "websocket").any(),
                pl.sum("flows", "sent", "received"),
                pl.min("first", "service"),
                pl.max("last", "seconds"),
            )
        )

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        client, server = site.home.holds("src_ip"), site.home.holds("dst_ip")
        servers = suspects.select("dst_ip", "port").unique()

        def clients(shard: Shard) -> pl.LazyFrame:
            rows = shard.unmerged(CONTACTS).filter(is_tcp, _col("dialogues") > 0, client)
            rows = rows.join(servers.lazy(), on=servers.columns, how="semi")
            return rows.group_by(servers.columns).agg(clients=pl.n_unique("src_ip"))

        calls = first_calls(store, suspects["src_ip"].unique())
        onward = calls.filter(_port.is_in(_ADMIN_PORTS), server)
        reached = (
            suspects.select(*PAIR, "first", "last")
            .join(onward.select("src_ip", "called", peer="dst_ip"), on="src_ip")
            .filter(
                _col("called").is_between(_col("first") + _SETTLING, "last"),
                _col("peer") != _col("dst_ip"),
            )
            .group_by(PAIR)
            .agg(reached=pl.len())
        )
        users = gather(store, clients).group_by(servers.columns).sum()
        return (
            suspects.join(users, on=servers.columns, how="left")
            .join(reached, on=PAIR, how="left")
            .with_columns(inbound=~client & server, outbound=client & ~server)
        )

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for rows in into_stories(scored, ("src_ip", "dst_ip")).partition_by("story"):
            yield _finding(rows, site)


def _websockets(upgrades: pl.DataFrame, shard: Shard) -> pl.DataFrame:
    """WebSockets opened by a bare HTTP library at `/` of an IP address, with their duration."""
    is_bare = _col("agent").str.contains(_LIBRARY_AGENT) & (_col("path") == "/")
    bare = upgrades.filter(is_bare, _col("host").str.contains(r"^[0-9.]+$|^\[")).lazy()
    return (
        shard.unmerged(CONTACTS)
        .filter(is_tcp, _col("dialogues") > 0)
        .join(bare, on=[*PAIR, "minute"], how="semi")
        .group_by(*PAIR, "minute")
        .agg(
            pl.min("first"),
            pl.max("last"),
            flows=pl.sum("flows").cast(pl.Int64),
            sent=pl.sum("src_bytes"),
            received=pl.sum("dst_bytes"),
        )
        .with_columns(seconds=(_col("last") - _col("first")).dt.total_seconds(), websocket=True)
        .collect()
    )


def _finding(rows: pl.DataFrame, site: Site) -> Finding:
    row = worst(rows, "first", "port")
    held = [(what, technique) for it, what, technique in _SHAPES if row[f"tunnel.{it.name}"]]
    what, technique = held[0] if held else ("a tunnel", "T1572")
    source, target = to_text(row["src_ip"]), to_text(row["dst_ip"])
    start, end = rows.select(pl.min("first"), pl.max("last")).row(0)
    facts = (Evidence(side, volume(int(rows[side].sum()))) for side in ("sent", "received"))
    return Finding(
        kind="tunnel",
        subject=f"{source} to {target}",
        start=start,
        end=end,
        sources=Hosts.of(source),
        targets=Hosts.of(target),
        flows=int(rows["flows"].sum()),
        summary=f"{source} opened what looks like {what} with {target} on "
        f"{service('tcp', row['port'])}, for {duration_text((end - start).total_seconds())}.",
        techniques=(technique,),
        selector=Selector((source,), (target,), ("tcp",), tuple(rows["port"].sort())),
        **raised_if(row["shell"], TUNNEL.verdict(row, site.tuning, *facts)),
    )
