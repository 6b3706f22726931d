"""Summaries of DNS queries, ARP messages and host names."""

import polars as pl

from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.summary import HOUR, Summary, has_events, minute_of
from tocsin.records.batch import Batch
from tocsin.records.events.arp import ARP
from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME

NO_SUCH_NAME = 3

_time = pl.col("time")
_hour = minute_of(_time) // HOUR * HOUR
_SEEN = {"first": _time, "last": _time, "count": pl.lit(1, pl.Int64)}
_SEEN_VALUES = {"first": MIN, "last": MAX, "count": SUM}


def _query_rows(batch: Batch) -> pl.LazyFrame:
    code = pl.col("response_code")
    return (
        batch.queries.lazy()
        .filter(pl.col("name").is_not_null())
        .select(
            "src_ip",
            "dst_ip",
            "dst_port",
            "name",
            "query_type",
            minute=_hour,
            **_SEEN,
            answered=code.is_not_null().cast(pl.Int64),
            nonexistent=(code == NO_SUCH_NAME).fill_null(False).cast(pl.Int64),
            answer_bytes=pl.col("answer_bytes").fill_null(0),
        )
    )


def _arp_rows(batch: Batch) -> pl.LazyFrame:
    return batch.arp.lazy().select(pl.exclude("time"), minute=minute_of(_time), **_SEEN)


def _host_name_rows(batch: Batch) -> pl.LazyFrame:
    return batch.host_names.lazy().select(pl.exclude("time"), minute=_hour, **_SEEN)


QUERIES = Summary(
    "queries",
    _query_rows,
    keys=("src_ip", "dst_ip", "dst_port", "name", "query_type", "minute"),
    values={**_SEEN_VALUES, "answered": SUM, "nonexistent": SUM, "answer_bytes": SUM},
    shard_by="src_ip",
    applies=has_events(DNS),
)
ARP_MESSAGES = Summary(
    "arp",
    _arp_rows,
    keys=("sender_ip", "sender_mac", "target_ip", "is_reply", "minute"),
    values=_SEEN_VALUES,
    shard_by="sender_ip",
    applies=has_events(ARP),
)
HOST_NAMES = Summary(
    "host_names",
    _host_name_rows,
    keys=("address", "name", "origin", "minute"),
    values=_SEEN_VALUES,
    shard_by="address",
    applies=has_events(HOST_NAME),
)
