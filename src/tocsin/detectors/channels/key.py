"""What makes contacts, requests and handshakes one channel."""

import numpy as np
import polars as pl

from tocsin.detectors.server_context import is_address_literal
from tocsin.features.grouping import Grouping, take, where
from tocsin.features.summary import Shard, Summary

_name = pl.col("name")


def with_channel(rows: pl.DataFrame) -> pl.DataFrame:
    """A server with a name is one server on all its addresses, and behind a proxy.

    A hash stands for the `channel`, since one narrow key groups several times as fast as five.
    """
    server = pl.when(_name.is_null()).then(pl.col("dst_ip").hash()).otherwise(_name.hash())
    channel = server ^ pl.col("src_ip").hash(1) ^ pl.col("port").hash(2)
    named = rows.with_columns(name=pl.when(~is_address_literal & (_name != "")).then(_name))
    return named.with_columns(channel=channel + pl.col("protocol").to_physical())


def rows_on_channels(channels: pl.DataFrame, shard: Shard, summary: Summary) -> pl.DataFrame:
    """The rows of a summary of conversations that belong to the channels.

    Each has its `channel`, and whether it gave an address `literal` for a name.
    """
    rows = shard.unmerged(summary).drop("minute").collect(engine="in-memory")
    # Two look-ups take a third of the time of `with_channel`, which tests every name.
    way = np.zeros(rows.height, np.uint64)
    is_found = {}
    for server, is_named in (("name", True), ("dst_ip", False)):
        key = ("src_ip", "protocol", "port", server)
        some = where(channels["way", *key], channels["name"].is_not_null().to_numpy() == is_named)
        groups = Grouping.by(some, *key)
        found = groups.find(*map(rows.get_column, key))
        is_found[server] = found < groups.count
        ways = np.append(take(some["way"].to_numpy(), groups.first_rows), np.uint64(0))
        way = np.where(way == 0, take(ways, found), way)
    by_address = is_found["dst_ip"] & ~is_found["name"]
    names = where(rows[["name"]], by_address).select(
        literal=is_address_literal.fill_null(False), is_empty=_name.fill_null("") == ""
    )
    literal = np.zeros(rows.height, np.bool_)
    literal[by_address] = names["literal"].to_numpy()
    by_address[by_address] = (names["literal"] | names["is_empty"]).to_numpy()
    said = rows[[it for it in rows.columns if it not in ("dst_ip", "protocol", "port", "name")]]
    said = said.hstack([pl.Series("channel", way), pl.Series("literal", literal)])
    return where(said, is_found["name"] | by_address)


def share(channels: Grouping, trait: pl.Series, counts: pl.Series) -> pl.Series:
    """For each channel, the share of its counts whose rows have a trait."""
    has_trait = trait.fill_null(False).to_numpy()
    return pl.Series(trait.name, channels.sum(has_trait * counts.to_numpy()) / channels.sum(counts))
