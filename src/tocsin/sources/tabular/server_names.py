"""Gives flows the server names that a sensor logged apart from them."""

import polars as pl

from tocsin.records import flow
from tocsin.sources.temporary.ledger import Ledger


class ServerNames:
    """A name and its flow have the same `link`. The name must be added first."""

    def __init__(self) -> None:
        self._ledger = Ledger()

    def add(self, names: pl.DataFrame) -> None:
        time = pl.col("start").to_physical()
        named = names.select("link", "start", "server_name").drop_nulls()
        self._ledger.add(named.select("server_name", key=_key(), first=time, last=time))

    def attach(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Set `server_name` to the earliest name of each flow."""
        if not self._ledger:
            return flows.with_columns(server_name=pl.lit(None, pl.String))
        start, end = pl.col("start").to_physical(), flow.end.to_physical()
        wanted = flows.select(key=_key(), first=start - _SLACK, last=end + _SLACK)
        none = pl.DataFrame(schema={"key": pl.UInt64, "server_name": pl.String, "first": pl.Int64})
        names = pl.concat([none, *self._ledger.matching(wanted)], how="diagonal")
        earliest = names.sort("first", maintain_order=True).unique("key", keep="first")
        named = wanted.join(earliest, on="key", how="left", maintain_order="left")
        return flows.with_columns(named["server_name"])


_SLACK = 3600 * 10**6  # A name may be logged when its flow times out.


def _key() -> pl.Expr:
    return pl.col("link").hash()
