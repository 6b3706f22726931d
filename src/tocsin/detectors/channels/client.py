"""What else a channel's client does."""

import polars as pl

from tocsin.detectors.channels import traffic
from tocsin.features.contacts import of_hosts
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
_hour = pl.col("since") // HOUR * HOUR

_Facts = tuple[list[str], pl.LazyFrame]  # A table about clients, with its other keys.


def with_client(
    channels: pl.DataFrame, every: pl.DataFrame, shard: Shard, site: Site
) -> pl.LazyFrame:
    """Add what the client's look-ups show, and `every` channel of its, measured or not.

    Whatever accuses is counted near the channel's start: given days, any host does everything.
    """
    clients = channels["src_ip"].unique()
    others = of_hosts(every.lazy(), clients).with_columns(minute=_hour).collect().lazy()
    is_dead = _outward & _name.is_null() & is_tcp & pl.col("dead") & is_ipv4(_server)
    is_timed = traffic.timer >= _MIN_TIMER

    def lately(trait: pl.Expr) -> pl.Expr:
        return trait.cast(pl.Int32).rolling_sum_by("since", f"{_FALLBACK_MINUTES}i").over("src_ip")

    rows = channels.lazy().with_columns(
        timers=(_outward & is_timed).sum().over("src_ip"),
        inner_timers=(~_outward & is_timed).sum().over("src_ip"),
        dead_servers=lately(is_dead),
        dead_odd_servers=lately(is_dead & pl.col("odd_port")),
        minute=_hour,
    )
    for keys, facts in (*_habits(others), *_lookups(others, clients, shard, site)):
        rows = rows.join(facts, on=["src_ip", *keys], how="left")
    return rows.drop("minute")


def _habits(channels: pl.LazyFrame) -> list[_Facts]:
    bare = channels.filter(_name.is_null(), pl.col("dialogues") > 0, ~pl.col("mail_port"))
    peers = bare.filter(_outward, _port >= 1024).group_by("src_ip").agg(peer_ports=_port.n_unique())
    uses = channels.group_by("src_ip").agg(
        shares_files=pl.col("sharing_port").any(), handles_mail=pl.col("mailbox_port").any()
    )
    hosts = uses.join(peers, on="src_ip", how="left").with_columns(
        pl.col("peer_ports").fill_null(0)
    )
    return [
        ([], hosts),
        (["minute"], bare.group_by("src_ip", "minute").agg(servers_an_hour=_server.n_unique())),
        (["since"], channels.filter(_outward, "web_port").group_by("src_ip", "since").len("crowd")),
    ]


def _lookups(channels: pl.LazyFrame, clients: pl.Series, shard: Shard, site: Site) -> list[_Facts]:
    known = site.tuning.known
    asked = shard.unmerged(QUERIES).filter(pl.col("dst_port") == 53, pl.col("answered") > 0)
    asked = of_hosts(asked, clients).select("src_ip", "dst_ip", "name", "minute").collect().lazy()
    names = pl.concat(it.select("src_ip", "name", "minute") for it in (asked, channels))
    distinct = names.select(_name.drop_nulls().unique()).collect()

    def naming(domains: str) -> pl.LazyFrame:
        wanted = distinct.filter(under(_name, known(domains)))["name"]
        return names.filter(_name.is_in(wanted.implode())).drop("name")

    echoes = naming("address_echo_domains").collect().lazy()
    echoes = pl.concat(echoes.with_columns(pl.col("minute") + later) for later in (0, HOUR))
    resolvers = asked.group_by("src_ip", "dst_ip").agg(answers=_name.hash().n_unique())
    is_own = site.home.holds("dst_ip") | is_group(_server)
    is_low_prevalence = ~is_own & ~within(_server, parse_networks(known("public_resolvers")))
    used = asked.select("src_ip", "minute", "dst_ip").unique()
    counts = used.with_columns(own=is_own, obscure=is_low_prevalence).group_by("src_ip", "minute")
    # A resolver of the site's asks a great many others.
    has_both = pl.col("own").any() & pl.sum("obscure").is_between(1, _MAX_RESOLVERS)
    return [
        (["minute"], counts.agg(past_resolver=has_both)),
        (["minute"], echoes.unique().with_columns(asked_address=True)),
        ([], naming("phone_domains").select(pl.col("src_ip").unique(), phone=True)),
        (["dst_ip", "port"], resolvers.with_columns(port=pl.lit(53, pl.UInt16))),
    ]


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
        -4.5,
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
