"""What makes contacts, requests and handshakes one channel."""

import polars as pl

from tocsin.detectors.server_context import is_address_literal
from tocsin.features.grouping import Grouping
from tocsin.features.summary import Shard, Summary

_name = pl.col("name")


def with_channel(rows: pl.DataFrame) -> pl.DataFrame:
    """A server with a name is one server on all its addresses, and behind a proxy.

    A hash stands for the `channel`, since one narrow key groups several times as fast as five.
    """
    server = pl.when(_name.is_null()).then(pl.col("dst_ip").hash()).otherwise(_name.hash())
    channel = server ^ pl.col("src_ip").hash(1) ^ pl.col("port").hash(2)
    return (
        rows.with_columns(literal=is_address_literal)
        .with_columns(name=pl.when(~pl.col("literal") & (_name != "")).then(_name))
        .with_columns(channel=channel + pl.col("protocol").to_physical())
    )


def rows_on_channels(channels: pl.DataFrame, shard: Shard, summary: Summary) -> pl.DataFrame:
    """The rows of a summary of conversations that belong to the channels."""
    rows = shard.unmerged(summary).drop("minute").collect()
    keyed = with_channel(rows).drop("dst_ip", "protocol", "port", "name")
    return keyed.filter(pl.col("channel").is_in(channels["way"].implode()))


def share(channels: Grouping, trait: pl.Series, counts: pl.Series) -> pl.Series:
    """For each channel, the share of its counts whose rows have a trait."""
    has_trait = trait.fill_null(False).to_numpy()
    return pl.Series(trait.name, channels.sum(has_trait * counts.to_numpy()) / channels.sum(counts))
