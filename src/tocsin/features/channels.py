"""Channels: all the calls from one client to one server and port, with their rhythm."""

import polars as pl

from tocsin.features.contacts import size_spread, totals, typical_size
from tocsin.features.rhythm import rhythms
from tocsin.features.summary import frequent

# A server with a name is one server on all its addresses, and behind a proxy.
SERVER = ("server", "name")
NAMED_CHANNEL = ("src_ip", *SERVER, "protocol", "port")
_SUMS = ("flows", "failed", "midstream", "dialogues", "size_sum", "size_squares")
_SAME_SIZE = 0.4  # In doublings.

# For contacts: the address of a server, where no name stands for it.
server = pl.when(pl.col("name").is_null()).then("dst_ip").alias("server")


def repeated_calls(contacts: pl.LazyFrame, least_calls: int) -> pl.DataFrame:
    """The contacts of the channels that have enough flows, and of a few others."""
    name = pl.col("name")
    called = pl.when(name.is_null()).then(pl.col("dst_ip").hash()).otherwise(name.hash())
    # A hash stands for the channel, since one narrow key groups several times as fast as five.
    channel = called ^ pl.col("src_ip").hash(1) ^ pl.col("port").hash(2)
    columns = ("src_ip", "dst_ip", "name", "protocol", "port", "minute", "seconds", *_SUMS)
    calls = contacts.select(*columns, channel=channel + pl.col("protocol").to_physical()).collect()
    return frequent(calls, ["channel"], "flows", least_calls)


def channels(calls: pl.DataFrame, least_calls: int) -> pl.LazyFrame:
    """From `repeated_calls`, each channel's totals, its rhythm and its share of `same_size`."""
    keys = pl.first("src_ip", "name", "protocol", "port"), pl.min("dst_ip")
    # Judged minute by minute, so that the odd large download does not hide the rest.
    size, talks = typical_size().log(2), pl.col("dialogues")
    is_near = (size - size.filter(talks > 0).median()).abs() <= _SAME_SIZE
    beats = rhythms(calls, least_calls).collect().lazy()
    return (
        calls.lazy()
        .join(beats, on="channel", how="semi")
        .group_by("channel", "minute")
        .agg(*keys, *totals(*_SUMS))
        .group_by("channel")
        .agg(
            *keys,
            *totals(*_SUMS),
            since=pl.min("minute"),
            until=pl.max("minute"),
            same_size=talks.filter(is_near, size_spread() <= _SAME_SIZE).sum()
            / talks.sum().clip(1),
        )
        # The keep-alives of one long connection are no calls.
        .filter(pl.col("midstream") * 2 < pl.col("flows"))
        .join(beats, on="channel")
        .select(pl.exclude("channel"), server)
    )
