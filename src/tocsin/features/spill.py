"""A summary's rows in a temporary file, from which any range of shards can be read."""

from collections import defaultdict
from threading import Lock
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.summary import SHARDS
from tocsin.sources.temporary.frames import Extent, FrameFile

# Each piece costs time to open. A small input is read in a few large groups of shards, so the
# first writes put several shards in a piece. Later writes give each shard its own.
_EARLY_WRITES, SHARDS_IN_EARLY_PIECE = 24, 4


def by_shard(
    rows: pl.DataFrame, shards: NDArray[np.uint8]
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """The rows in order of their `shards`, and where each shard begins and the last one ends."""
    bounds = np.append(0, np.bincount(shards, minlength=SHARDS).cumsum())
    return rows[shards.argsort(kind="stable")], bounds


class _Piece(NamedTuple):
    shards: range
    extent: Extent

    def holds_any(self, shards: range) -> bool:
        return self.shards.start < shards.stop and shards.start < self.shards.stop


class Spill:
    """Threads may write at once, or read at once."""

    def __init__(self, schema: pl.Schema) -> None:
        self._file = FrameFile("summaries of the traffic")
        self._lock = Lock()
        self._schema = schema
        self._widest: list[pl.DataFrame] = []  # No rows, in types that hold all values so far.
        # By their types, since one scan can only read pieces that share them.
        self._pieces: dict[tuple[pl.DataType, ...], list[_Piece]] = defaultdict(list)
        self._writes = 0
        self.sizes = np.zeros(SHARDS, np.int64)  # The rows in each shard.

    def close(self) -> None:
        self._file.close()

    def write(self, rows: pl.DataFrame, shards: NDArray[np.uint8]) -> None:
        """Write rows that have been `narrowed`. `shards` has the shard of each."""
        rows, bounds = by_shard(rows, shards)
        width = SHARDS_IN_EARLY_PIECE if self._writes < _EARLY_WRITES else 1
        spans = (range(first, min(first + width, SHARDS)) for first in range(0, SHARDS, width))
        pieces = [
            _Piece(span, self._file.append(part))
            for span in spans
            if (part := rows[bounds[span.start] : bounds[span.stop]]).height
        ]
        with self._lock:
            self._pieces[tuple(rows.dtypes)] += pieces
            self.sizes += np.diff(bounds)
            self._writes += 1

    def read(self, shards: range, shard: pl.Expr) -> list[pl.LazyFrame]:
        """The rows of these shards. `shard` gives a row's."""
        parts = []
        for alike in self._pieces.values():
            if pieces := [piece for piece in alike if piece.holds_any(shards)]:
                rows = pl.scan_ipc([self._file.read(it.extent) for it in pieces]).cast(self._schema)
                is_exact = all(set(it.shards).issubset(shards) for it in pieces)
                parts.append(rows if is_exact else rows.filter(shard.is_in(shards)))
        return parts

    def narrowed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Most counts fit in a byte. Types only widen, so that most pieces share theirs."""
        narrow = pl.DataFrame([_narrowest(column) for column in rows])
        narrow = pl.concat([narrow, *self._widest], how="vertical_relaxed")
        self._widest = [narrow.clear()]
        return narrow.rechunk()


def _narrowest(column: pl.Series) -> pl.Series:
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=pl.Null).clear(len(column))
    return column.shrink_dtype() if column.dtype.is_integer() else column
