"""The summary of who answered for names, and who offered leases and routes."""

import polars as pl

from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.summary import Summary, has_events, minute_of
from tocsin.records.batch import Batch
from tocsin.records.events.announcement import ANNOUNCEMENT

_KEYS = ("src_ip", "dst_ip", "protocol", "name", "address", "mac", "router", "resolver", "server")


def _rows(batch: Batch) -> pl.LazyFrame:
    time, said = pl.col("time"), pl.col("message").is_in(["answer", "offer", "ack", "router"])
    return (
        batch[ANNOUNCEMENT]
        .lazy()
        .filter(said, pl.col("src_ip").is_not_null())
        .select(*_KEYS, minute=minute_of(time), first=time, last=time, count=pl.lit(1, pl.Int64))
    )


ANNOUNCEMENTS = Summary(
    "announcements",
    _rows,
    keys=(*_KEYS, "minute"),
    values={"first": MIN, "last": MAX, "count": SUM},
    shard_by="src_ip",
    applies=has_events(ANNOUNCEMENT),
)
