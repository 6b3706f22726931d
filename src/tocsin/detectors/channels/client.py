"""What else a channel's client does."""

import polars as pl

from tocsin.detectors.channels import traffic
from tocsin.features.home import is_group, is_ipv4
from tocsin.features.messages import QUERIES
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard
from tocsin.records.address import parse_networks, within
from tocsin.records.selector import under
from tocsin.verdict.scorecard import Signal, log_ramp, ramp

_MIN_TIMER = 0.7
_FALLBACK_MINUTES, _MAX_RESOLVERS = 10, 5
_server = pl.col("dst_ip")
_port, _name, _outward = pl.col("port"), pl.col("name"), pl.col("outward")


def with_client(channels: pl.LazyFrame, shard: Shard, site: Site) -> pl.LazyFrame:
    """Add what the client's other channels and its look-ups show.

    Whatever accuses is counted near the channel's start: given days, any host does everything.
    """
    known = site.tuning.known
    is_bare = _outward & _name.is_null()
    is_dead = is_bare & is_tcp & pl.col("dead") & is_ipv4(_server)
    peer_port = pl.when(is_bare, _port >= 1024, pl.col("dialogues") > 0).then(_port)

    def lately(trait: pl.Expr, minutes: int) -> pl.Expr:
        return trait.cast(pl.Int32).rolling_sum_by("since", f"{minutes}i").over("src_ip")

    channels = channels.with_columns(
        peer_ports=peer_port.drop_nulls().n_unique().over("src_ip"),
        servers_an_hour=_server.filter(
            _name.is_null(), pl.col("dialogues") > 0, ~pl.col("mail_port")
        )
        .n_unique()
        .over("src_ip", pl.col("since") // HOUR),
        timers=(_outward & (traffic.timer >= _MIN_TIMER)).sum().over("src_ip"),
        inner_timers=(~_outward & (traffic.timer >= _MIN_TIMER)).sum().over("src_ip"),
        shares_files=pl.col("sharing_port").any().over("src_ip"),
        handles_mail=pl.col("mailbox_port").any().over("src_ip"),
        dead_servers=lately(is_dead, _FALLBACK_MINUTES),
        dead_odd_servers=lately(is_dead & pl.col("odd_port"), _FALLBACK_MINUTES),
        crowd=(_outward & pl.col("web_port")).sum().over("src_ip", "since"),
        minute=pl.col("since") // HOUR * HOUR,
    )
    asked = (
        shard.unmerged(QUERIES)
        .filter(pl.col("dst_port") == 53, pl.col("answered") > 0)
        .select("src_ip", "dst_ip", "name", "minute")
        .join(channels, on="src_ip", how="semi")
        .collect()
        .lazy()
    )
    names = pl.concat(it.select("src_ip", "name", "minute") for it in (asked, channels))
    echoes = names.filter(under(_name, known("address_echo_domains"))).select("src_ip", "minute")
    echoes = pl.concat(echoes.with_columns(pl.col("minute") + later) for later in (0, HOUR))
    phones = names.filter(under(_name, known("phone_domains"))).select("src_ip")
    resolvers = asked.group_by("src_ip", "dst_ip").agg(answers=_name.hash().n_unique())
    is_own = site.home.holds("dst_ip") | is_group(_server)
    is_obscure = ~is_own & ~within(_server, parse_networks(known("public_resolvers")))
    # A resolver of the site's asks a great many others.
    has_both = is_own.any() & _server.filter(is_obscure).n_unique().is_between(1, _MAX_RESOLVERS)
    bypasses = asked.group_by("src_ip", "minute").agg(past_resolver=has_both)
    return (
        channels.join(bypasses, on=["src_ip", "minute"], how="left")
        .join(echoes.unique().with_columns(asked_address=True), ["src_ip", "minute"], "left")
        .join(phones.unique().with_columns(phone=True), on="src_ip", how="left")
        .join(
            resolvers.with_columns(port=pl.lit(53, pl.UInt16)), ["src_ip", "dst_ip", "port"], "left"
        )
        .drop("minute")
    )


SIGNALS = (
    Signal(
        "asked_own_address",
        1.5,
        pl.col("asked_address") & _outward,
        "the host asked a public service for its own address",
    ),
    Signal(
        "fallback",
        1.5,
        (_outward & is_tcp & pl.col("opened") & _name.is_null())
        * ramp(pl.col("dead_servers"), 2, 6)
        * ramp(pl.col("peer_ports"), 8, 4),
        "the host tried {dead_servers} servers that were dead",
    ),
    Signal(
        "odd_fallback",
        1.5,
        (_outward & is_tcp & pl.col("opened") & _name.is_null())
        * ramp(pl.col("dead_odd_servers"), 0, 3)
        * ramp(pl.col("peer_ports"), 8, 4),
        "{dead_odd_servers} of the host's dead servers were on odd ports",
    ),
    Signal(
        "page_load",
        -1.5,
        (pl.col("web_port") & (pl.col("flows") < 10)) * log_ramp(pl.col("crowd"), 5, 30),
        "{crowd} web servers were first called in that minute, as when a page loads",
    ),
    Signal(
        "past_resolver",
        0.7,
        pl.col("past_resolver") & _outward,
        "the host sends some look-ups past the site's resolver",
    ),
    Signal(
        "resolver",
        -6.0,
        log_ramp(pl.col("answers"), 0.5, 3),
        "the server answers the host's look-ups",
    ),
    Signal(
        "phone",
        -1.0,
        pl.col("phone") & _outward,
        "the host is a phone, whose apps call servers in all sorts of ways",
    ),
    Signal(
        "gateway",
        -3.0,
        log_ramp(pl.col("servers_an_hour"), 300, 1_500),
        "the host called {servers_an_hour:,} new servers in that hour, as a NAT gateway does",
    ),
    Signal(
        "many_timers",
        -3.0,
        traffic.timer * log_ramp(pl.col("timers"), 3, 10) * ~pl.col("resolves"),
        "the host has {timers} such timers, as a monitor or a file sharer has",
    ),
    Signal(
        "browsing",
        -2.0,
        (pl.col("web_port") & ~pl.col("resolves") & pl.col("payloads").is_null())
        * log_ramp(pl.col("servers_an_hour"), 40, 200),
        "the host browses, and open pages poll their servers",
    ),
    Signal(
        "lost_tracker",
        -3.0,
        pl.col("shares_files") & pl.col("odd_port") & pl.col("dead"),
        "the host shares files, and such programs retry dead servers for ever",
    ),
    Signal(
        "file_sharer",
        -5.0,
        ((_port >= 1024) & _name.is_null()) * log_ramp(pl.col("peer_ports"), 5, 20),
        "the host talks to peers on {peer_ports} ports, as file sharers and games do",
    ),
)
