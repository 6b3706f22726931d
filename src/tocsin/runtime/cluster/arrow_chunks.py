"""Tables as compressed Arrow, which Spark moves as a few opaque values instead of row by row."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import polars as pl

Item = TypeVar("Item")

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def pack(frame: pl.DataFrame) -> bytes:
    return frame.write_ipc(None, compression="zstd").getvalue()


def unpack(chunk: bytes) -> pl.LazyFrame:
    """Only the columns that a query reads are decompressed."""
    return pl.scan_ipc(chunk)


def in_bundles(
    items: Iterable[Item], size: Callable[[Item], int], min_size: int
) -> Iterator[list[Item]]:
    """Group items into runs whose sizes add up to `min_size`, and then the rest."""
    bundle, total = [], 0
    for item in items:
        bundle.append(item)
        total += size(item)
        if total >= min_size:
            yield bundle
            bundle, total = [], 0
    if bundle:
        yield bundle


def low_bits(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.UInt64, wrap_numerical=True).fill_null(0)


def split(frame: pl.DataFrame, key: pl.Expr, partitions: int) -> Iterator[tuple[int, bytes]]:
    """A packed chunk for each partition that gets any rows.

    Polars' own hash would not do: it may differ between machines.
    """
    partition = key * pl.lit(_GOLDEN_RATIO, pl.UInt64) // 2**32 % partitions
    parts = frame.with_columns(partition=partition).partition_by(
        "partition", include_key=False, as_dict=True
    )
    for (number,), rows in parts.items():
        yield number, pack(rows)
