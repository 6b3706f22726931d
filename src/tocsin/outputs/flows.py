"""Flows as users get them: with addresses as text, a Community ID, and in order of time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from tocsin.capture.community_id import with_community_ids
from tocsin.outputs.ordered import aligned, endpoint, write_in_order
from tocsin.records.address_text import format_addresses
from tocsin.records.flow import FLOW


def format_flows(flows: pl.DataFrame) -> pl.DataFrame:
    return with_community_ids(flows).with_columns(
        format_addresses(flows["src_ip"]), format_addresses(flows["dst_ip"])
    )


def write_flows(frames: Iterable[pl.DataFrame], path: Path | None, threads: int) -> None:
    """Write flows to a file or standard output."""
    meanings = {column.name: column.meaning for column in FLOW.columns}
    write_in_order(frames, FLOW, format_flows, meanings, path, threads)


def listing(flows: pl.DataFrame) -> Iterator[str]:
    """The main columns, aligned for a terminal."""
    cells = flows.select(
        pl.col("start").dt.to_string("%F %T%.3f").alias("start (UTC)"),
        pl.col("duration").round(3).cast(pl.Decimal(scale=3), strict=False).alias("seconds"),
        endpoint(flows, "src").alias("source"),
        endpoint(flows, "dst").alias("destination"),
        *("protocol", "service", "state", "packets", "src_bytes", "dst_bytes", "server_name"),
    )
    return aligned(cells)
