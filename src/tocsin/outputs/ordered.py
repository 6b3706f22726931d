"""Flows or events in order of time, for a file or a terminal. Time is their first column."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import polars as pl

from tocsin.files import is_special
from tocsin.outputs.tables import table_writer
from tocsin.outputs.text import printable
from tocsin.parallel import in_parallel, in_turn
from tocsin.records.address_text import format_addresses
from tocsin.records.schema import Record

SORTED_ROWS = 600_000  # A longer file is written as it is read, which bounds memory.
_PIECE_ROWS = 1 << 16


def in_order(frames: Iterable[pl.DataFrame], record: Record) -> pl.DataFrame:
    """One frame, by time. Every column breaks ties, so the order of reading cannot show."""
    return pl.concat([record.empty(), *frames]).sort(record.schema.names())


def earliest(
    frames: Iterable[pl.DataFrame], record: Record, count: int
) -> tuple[pl.DataFrame, int]:
    """The first `count` rows by time, and how many there were in all."""
    first, total = record.empty(), 0
    for frame in frames:
        contenders = frame.filter(pl.first() <= pl.first().bottom_k(count).max())
        first, total = in_order([first, contenders], record).head(count), total + len(frame)
    return first, total


def write_in_order(
    frames: Iterable[pl.DataFrame],
    record: Record,
    present: Callable[[pl.DataFrame], pl.DataFrame],
    meanings: Mapping[str, str],
    path: Path | None,
    threads: int,
) -> None:
    """Write to a file or standard output."""
    pieces = (
        frame.slice(offset, _PIECE_ROWS)
        for frame in _in_order_if_short(iter(frames), record)
        for offset in range(0, max(len(frame), 1), _PIECE_ROWS)
    )
    # A pipe's reader may stall, and Ctrl-C can only stop a write that is on the main thread.
    is_pipe = is_special(path or Path("/dev/stdout"))
    with table_writer(path, meanings) as write:
        in_turn(write, in_parallel(present, pieces, threads), 1 if is_pipe else threads)


def _in_order_if_short(frames: Iterator[pl.DataFrame], record: Record) -> Iterator[pl.DataFrame]:
    held, rows = [], 0
    for frame in frames:
        held.append(frame)
        rows += len(frame)
        if rows > SORTED_ROWS:
            while held:
                yield held.pop(0)
            yield from frames
            return
    yield in_order(held, record)


def endpoint(rows: pl.DataFrame, side: str) -> pl.Series:
    """One side's address and port, as in `[::1]:53`."""
    address, port = pl.lit(format_addresses(rows[f"{side}_ip"])), pl.col(f"{side}_port")
    host = pl.when(address.str.contains(":")).then("[" + address + "]").otherwise(address)
    return rows.select(pl.format("{}:{}", host, port).fill_null(address)).to_series()


def aligned(cells: pl.DataFrame) -> Iterator[str]:
    """A line of headings and one for each row."""
    texts = cells.cast(pl.String).fill_null("-").iter_rows()
    rows = [[printable(cell) for cell in row] for row in chain([cells.columns], texts)]
    layout = [
        f"{'>' if dtype.is_numeric() else '<'}{max(map(len, column))}"
        for dtype, column in zip(cells.dtypes, zip(*rows, strict=True), strict=True)
    ]
    for row in rows:
        yield "  ".join(map(format, row, layout)).rstrip()
