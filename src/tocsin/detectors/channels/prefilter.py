"""Leaves out the brief, everyday channels that are most of any traffic."""

import polars as pl

from tocsin.detectors.channels.key import with_channel
from tocsin.detectors.channels.traffic import MIN_CALLS
from tocsin.features.contacts import CHANNEL
from tocsin.features.conversations import ALERTS, HANDSHAKES
from tocsin.features.grouping import of_each_value
from tocsin.features.outcomes import is_udp
from tocsin.features.summary import Shard
from tocsin.records.selector import under
from tocsin.verdict.tuning import Tuning

_MAX_SECONDS = 120
_APEX = r"^(www\.)?[^.]+(\.[a-z]{2,3})?\.[^.]+$"


def worth_measuring(channels: pl.DataFrame, shard: Shard, tuning: Tuning) -> pl.DataFrame:
    """Not a few datagrams, the tail of a web connection, or HTTPS to a name like any other.

    An odd certificate, or an alert about the client, keeps even those.
    """
    if not tuning.has_first_cut:
        return channels
    name = pl.col("name")
    suspect_domains = [*map(tuning.known, ("cheap_suffixes", "dynamic_domains", "drop_domains"))]
    is_ordinary = ~name.str.contains(_APEX) & ~under(
        name, [it for some in suspect_domains for it in some]
    )
    https_names = channels.select(pl.when(pl.col("port") == 443).then(name))
    is_odd = pl.col("self_signed") | ~pl.col("covers_name")
    odd = shard.unmerged(HANDSHAKES).filter(is_odd).select(*CHANNEL, "name").collect()
    alerted = shard.unmerged(ALERTS).select("src_ip").collect()
    is_everyday = pl.any_horizontal(
        is_udp,
        pl.col("web_port") & ~pl.col("opened"),
        of_each_value(https_names, ["name"], ordinary=is_ordinary.fill_null(False))["ordinary"],
    )
    return channels.filter(
        ~is_everyday
        | (pl.col("flows") > MIN_CALLS)
        | (pl.col("longest") > _MAX_SECONDS)
        | pl.col("way").is_in(with_channel(odd)["channel"].implode())
        | pl.col("src_ip").is_in(alerted["src_ip"].implode())
    )
