"""The order of hosts in which stored flows and events are listed."""

from collections.abc import Sequence

import polars as pl

from tocsin.records.address import Prefix, literal, to_number

_ABOVE_IPV4 = 1 << 48


def place(address: pl.Expr) -> pl.Expr:
    """A 64-bit sort key for an address, since Parquet keeps no statistics of 128-bit integers."""
    network = (address // literal(1 << 64)).cast(pl.UInt64).clip(_ABOVE_IPV4)
    host = address.cast(pl.UInt64, wrap_numerical=True)
    return pl.when(address < literal(_ABOVE_IPV4)).then(host).otherwise(network)


def near(networks: Sequence[Prefix]) -> pl.Expr:
    """A range of `place` that holds these networks, which lets Parquet skip row groups."""
    bounds = [to_number(network[edge]) for network in networks for edge in (0, -1)]
    least, most = place(literal(min(bounds))), place(literal(max(bounds)))
    return pl.col("place").is_between(*pl.select(least=least, most=most).row(0))
