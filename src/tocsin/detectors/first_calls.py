"""The time of each host's first TCP connection to each of its peers."""

import polars as pl

from tocsin.features.contacts import CONTACTS, of_hosts
from tocsin.features.outcomes import is_tcp
from tocsin.features.summary import Shard, Store


def first_calls(store: Store, hosts: pl.Series) -> pl.DataFrame:
    """One row for each `src_ip`, `dst_ip` and TCP `port`, with the time it was first `called`."""

    def calls(shard: Shard) -> pl.DataFrame:
        rows = of_hosts(shard.unmerged(CONTACTS), hosts).filter(is_tcp, pl.col("midstream") == 0)
        return rows.group_by("src_ip", "dst_ip", "port").agg(called=pl.min("first")).collect()

    return pl.concat(store.map(calls, only=hosts))
