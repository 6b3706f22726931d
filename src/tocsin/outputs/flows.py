"""Flows as users get them: with addresses as text, a Community ID, and in order of time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from tocsin.capture.community_id import with_community_ids
from tocsin.files import is_special
from tocsin.outputs.tables import table_writer
from tocsin.outputs.text import printable
from tocsin.parallel import in_parallel, in_turn
from tocsin.records.address_text import format_addresses
from tocsin.records.flow import FLOW

SORTED_ROWS = 600_000  # A longer file is written as it is read, which bounds memory.
_PIECE_ROWS = 1 << 16


def in_order(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One frame, by start time. Every column breaks ties, so the order of reading cannot show."""
    return pl.concat([FLOW.empty(), *frames]).sort(FLOW.schema.names())


def earliest(frames: Iterable[pl.DataFrame], count: int) -> tuple[pl.DataFrame, int]:
    """The first `count` flows by time, and how many there were in all."""
    first, total = FLOW.empty(), 0
    for frame in frames:
        contenders = frame.filter(pl.col("start") <= pl.col("start").bottom_k(count).max())
        first, total = in_order([first, contenders]).head(count), total + len(frame)
    return first, total


def presented(flows: pl.DataFrame) -> pl.DataFrame:
    return with_community_ids(flows).with_columns(
        format_addresses(flows["src_ip"]), format_addresses(flows["dst_ip"])
    )


def write_flows(frames: Iterable[pl.DataFrame], path: Path | None, threads: int) -> None:
    """Write flows to a file or standard output."""
    pieces = (
        frame.slice(offset, _PIECE_ROWS)
        for frame in _in_order_if_short(iter(frames))
        for offset in range(0, max(len(frame), 1), _PIECE_ROWS)
    )
    # A pipe's reader may stall, and Ctrl-C can only stop a write that is on the main thread.
    is_pipe = is_special(path or Path("/dev/stdout"))
    with table_writer(path, {column.name: column.meaning for column in FLOW.columns}) as write:
        in_turn(write, in_parallel(presented, pieces, threads), 1 if is_pipe else threads)


def _in_order_if_short(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held, rows = [], 0
    for frame in frames:
        held.append(frame)
        rows += len(frame)
        if rows > SORTED_ROWS:
            while held:
                yield held.pop(0)
            yield from frames
            return
    yield in_order(held)


def listing(flows: pl.DataFrame) -> Iterator[str]:
    """The main columns, aligned for a terminal."""

    def endpoint(side: str) -> pl.Expr:
        address, port = pl.lit(format_addresses(flows[f"{side}_ip"])), pl.col(f"{side}_port")
        host = pl.when(address.str.contains(":")).then("[" + address + "]").otherwise(address)
        return pl.format("{}:{}", host, port).fill_null(address)

    cells = flows.select(
        pl.col("start").dt.to_string("%F %T%.3f").alias("start (UTC)"),
        pl.col("duration").round(3).cast(pl.Decimal(scale=3), strict=False).alias("seconds"),
        endpoint("src").alias("source"),
        endpoint("dst").alias("destination"),
        *("protocol", "service", "state", "packets", "src_bytes", "dst_bytes", "server_name"),
    )
    texts = cells.cast(pl.String).fill_null("-").iter_rows()
    rows = [[printable(cell) for cell in row] for row in chain([cells.columns], texts)]
    layout = [
        f"{'>' if dtype.is_numeric() else '<'}{max(map(len, column))}"
        for dtype, column in zip(cells.dtypes, zip(*rows, strict=True), strict=True)
    ]
    for row in rows:
        yield "  ".join(map(format, row, layout)).rstrip()
