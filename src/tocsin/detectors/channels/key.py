"""What makes contacts, requests and handshakes one channel."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.detectors.server_context import is_address_literal
from tocsin.features.grouping import Grouping, hashed, take, where
from tocsin.features.summary import Shard, Summary

_ENDS = ("src_ip", "protocol", "port")
_DROPPED = ("dst_ip", "protocol", "port", "name", "minute")
_name = pl.col("name")


def with_channel(rows: pl.DataFrame) -> pl.DataFrame:
    """A server with a name is one server on all its addresses, and behind a proxy.

    A hash stands for the `channel`, since one narrow key groups several times as fast as five.
    """
    server = pl.when(_name.is_null()).then(pl.col("dst_ip").hash()).otherwise(_name.hash())
    channel = server ^ pl.col("src_ip").hash(1) ^ pl.col("port").hash(2)
    named = rows.with_columns(name=pl.when(~is_address_literal & (_name != "")).then(_name))
    return named.with_columns(channel=channel ^ pl.col("protocol").to_physical().hash(3))


class ChannelIndex:
    """Finds the requests, handshakes and payloads of some channels."""

    def __init__(self, channels: pl.DataFrame) -> None:
        self._channels = channels["way", *_ENDS, "name", "dst_ip"]

    def rows_of(self, shard: Shard, summary: Summary) -> pl.DataFrame:
        """Each row with its `channel`, and whether it gave an address `literal` for a name."""
        rows = shard.unmerged(summary).collect(engine="in-memory")
        channel, literal = np.zeros(rows.height, np.uint64), np.zeros(rows.height, np.bool_)
        if rows.height:
            ends = hashed(*rows[_ENDS])
            channel, by_address = (
                take(ways, groups.find(ends, rows[server]))
                for server, (groups, ways) in self._by_server.items()
            )
            # Only these few names need the slow test for an address.
            is_open = (channel == 0) & (by_address != 0)
            names = where(rows[["name"]], is_open).select(
                literal=is_address_literal.fill_null(False), is_empty=_name.fill_null("") == ""
            )
            literal[is_open] = names["literal"].to_numpy()
            is_unnamed = (names["literal"] | names["is_empty"]).to_numpy()
            channel[is_open] = by_address[is_open] * is_unnamed
        values = rows[[it for it in rows.columns if it not in _DROPPED]]
        values = values.hstack([pl.Series("channel", channel), pl.Series("literal", literal)])
        return where(values, channel != 0)

    @cached_property
    def _by_server(self) -> dict[str, tuple[Grouping, NDArray[np.uint64]]]:
        """The channels with a name and those without, and their `way`s. A miss finds 0."""
        has_name, found = self._channels["name"].is_not_null().to_numpy(), {}
        for server, is_kept in (("name", has_name), ("dst_ip", ~has_name)):
            some = where(self._channels["way", *_ENDS, server], is_kept)
            groups = Grouping(hashed(*some[_ENDS]), some[server])
            ways = take(some["way"].to_numpy(), groups.first_rows)
            found[server] = groups, np.append(ways, np.uint64(0))
        return found


def share(channels: Grouping, trait: pl.Series, counts: pl.Series) -> pl.Series:
    """For each channel, the share of its counts whose rows have a trait."""
    has_trait = trait.fill_null(False).to_numpy()
    return pl.Series(trait.name, channels.sum(has_trait * counts.to_numpy()) / channels.sum(counts))
