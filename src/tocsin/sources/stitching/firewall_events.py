"""Interprets firewall events: Cisco NSEL, and IPFIX's `firewallEvent`."""

import polars as pl

CREATED, DELETED, DENIED = 1, 2, 3


def with_events(records: pl.LazyFrame) -> pl.LazyFrame:
    """Correct the counts and direction of two-way records by their `event`."""
    event, counts = pl.col("event"), pl.col("src_packets", "src_bytes", "dst_packets", "dst_bytes")
    is_denied = event.eq_missing(DENIED)
    is_uncounted = event.is_in([CREATED, DENIED]) & (pl.sum_horizontal(counts) == 0)
    return records.with_columns(pl.when(~is_uncounted.fill_null(False)).then(counts)).with_columns(
        # The packet that was denied was sent, whether or not it was counted.
        pl.col("src_packets").fill_null(pl.when(is_denied).then(1)),
        opened=pl.when(is_denied).then(True).otherwise("opened"),
    )
