"""The names that DHCP and DNS gave to hosts."""

from collections.abc import Iterable

import polars as pl

from tocsin.features.messages import HOST_NAMES
from tocsin.features.summary import Store, gather
from tocsin.records.address import ADDRESS, to_number, to_text

# Responses to queries for services and for reverse names carry addresses too, as extra records.
IS_HOST_NAME = ~pl.col("name").str.contains(r"^$|(^|\.)_|(^|\.)(in-addr|ip6)\.arpa$|^[\d.]+$")


def given_names(store: Store, addresses: pl.Series) -> pl.DataFrame:
    """All names of each `address`, ordered: DHCP's first, then the most often resolved."""
    wanted = addresses.drop_nulls().unique().implode()
    given = gather(
        store,
        lambda shard: (
            shard.unmerged(HOST_NAMES)
            .filter(pl.col("address").is_in(wanted), IS_HOST_NAME)
            .group_by("address", "name", "origin")
            .agg(pl.sum("count"))
        ),
    )
    return given.sort("origin", -pl.col("count"), "name").select("address", "name")


def names_of(store: Store, hosts: Iterable[str]) -> dict[str, str]:
    addresses = pl.Series([to_number(host) for host in hosts], dtype=ADDRESS)
    if addresses.is_empty():
        return {}
    best = given_names(store, addresses).unique("address", keep="first")
    return {to_text(address): name for address, name in best.rows()}
