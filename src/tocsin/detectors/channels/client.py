"""What else a channel's client does."""

import numpy as np
import polars as pl

from tocsin.detectors.channels import traffic
from tocsin.features.contacts import of_hosts
from tocsin.features.grouping import Grouping, count_by, distinct, left_join
from tocsin.features.home import is_group, is_ipv4
from tocsin.features.merging import MAX, SUM, merge_by_key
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
_HABITS = (
    "src_ip", "dst_ip", "name", "port", "since", "dialogues", "outward", "web_port", "mail_port",
    "sharing_port", "mailbox_port",
)  # fmt: skip

_Facts = tuple[list[str], pl.DataFrame]  # A table about clients, with its other keys.


def with_client(
    channels: pl.DataFrame, every: pl.DataFrame, shard: Shard, site: Site
) -> pl.DataFrame:
    """Add what the client's look-ups show, and `every` channel of its, measured or not.

    Whatever accuses is counted near the channel's start: given days, any host does everything.
    """
    clients = Grouping.by(channels, "src_ip")
    addresses = channels["src_ip"].gather(clients.first_rows)
    others = every[_HABITS].with_columns(minute=_hour)
    is_dead = _outward & _name.is_null() & is_tcp & pl.col("dead") & is_ipv4(_server)
    is_timed = (traffic.timer >= _MIN_TIMER).fill_null(False)
    timed = channels.select(timers=_outward & is_timed, inner_timers=~_outward & is_timed)
    dead = channels.select(dead_servers=is_dead, dead_odd_servers=is_dead & pl.col("odd_port"))
    rows = channels.with_columns(
        *(pl.Series(it.name, clients.spread(clients.sum(it)), pl.UInt32) for it in timed),
        *(_lately(it, clients, channels["since"]) for it in dead),
        minute=_hour,
    )
    for keys, facts in (*_habits(others), *_lookups(others, addresses, shard, site)):
        rows = left_join(rows, facts, ["src_ip", *keys])
    return rows.drop("minute")


def _lately(trait: pl.Series, clients: Grouping, minutes: pl.Series) -> pl.Series:
    """For each channel, how many of its client's with the trait began in the minutes up to it."""
    counts = np.zeros(len(trait), np.int32)
    if trait.any():
        starts = (clients.of_row.astype(np.int64) << 33) + minutes.to_numpy()
        having = np.sort(starts[trait.to_numpy()])
        asked = clients.spread(clients.sum(trait) > 0)
        since, until = (
            having.searchsorted(starts[asked] - it, "right") for it in (_FALLBACK_MINUTES, 0)
        )
        counts[asked] = until - since
    return pl.Series(trait.name, counts)


def _habits(channels: pl.DataFrame) -> list[_Facts]:
    bare = channels.filter(_name.is_null(), pl.col("dialogues") > 0, ~pl.col("mail_port"))
    peers = count_by(bare.filter(_outward, _port >= 1024), ["src_ip"], "peer_ports", of="port")
    uses = channels.select("src_ip", shares_files="sharing_port", handles_mail="mailbox_port")
    hosts = merge_by_key(uses, ["src_ip"], {"shares_files": MAX, "handles_mail": MAX})
    to_web = channels["src_ip", "since"].filter(channels["outward"] & channels["web_port"])
    return [
        ([], left_join(hosts, peers, ["src_ip"]).with_columns(pl.col("peer_ports").fill_null(0))),
        (["minute"], count_by(bare, ["src_ip", "minute"], "servers_an_hour", of="dst_ip")),
        (["since"], count_by(to_web, ["src_ip", "since"], "crowd")),
    ]


def _lookups(channels: pl.DataFrame, clients: pl.Series, shard: Shard, site: Site) -> list[_Facts]:
    known = site.tuning.known
    queries = shard.unmerged(QUERIES).filter(pl.col("dst_port") == 53, pl.col("answered") > 0)
    asked = of_hosts(queries, clients).select("src_ip", "dst_ip", "name", "minute").collect()
    names = pl.concat(it["src_ip", "name", "minute"] for it in (asked, channels))
    echo_domains, phone_domains = known("address_echo_domains"), known("phone_domains")
    wanted = distinct(names[["name"]]).filter(under(_name, echo_domains + phone_domains))
    names = names.filter(_name.is_in(wanted["name"].implode()))
    echoes = names.filter(under(_name, echo_domains)).drop("name")
    echoes = echoes.vstack(echoes.with_columns(pl.col("minute") + HOUR))
    phones = distinct(names.filter(under(_name, phone_domains))[["src_ip"]])
    resolvers = count_by(asked, ["src_ip", "dst_ip"], "answers", of="name")
    is_own = site.home.holds("dst_ip") | is_group(_server)
    is_unusual = ~is_own & ~within(_server, parse_networks(known("public_resolvers")))
    used = distinct(asked.drop("name")).with_columns(own=is_own, unusual=is_unusual)
    hours = merge_by_key(used, ["src_ip", "minute"], {"own": MAX, "unusual": SUM})
    # A resolver of the site's asks a great many others.
    has_both = pl.col("own") & pl.col("unusual").is_between(1, _MAX_RESOLVERS)
    return [
        (["minute"], hours.select("src_ip", "minute", past_resolver=has_both)),
        (["minute"], distinct(echoes).with_columns(asked_address=True)),
        ([], phones.with_columns(phone=True)),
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
