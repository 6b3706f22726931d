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
        rows = rows[shards.argsort(kind="stable")]
        counts = np.bincount(shards, minlength=SHARDS)
        bounds = [0, *counts.cumsum().tolist()]
        width = SHARDS_IN_EARLY_PIECE if self._writes < _EARLY_WRITES else 1
        spans = (range(first, min(first + width, SHARDS)) for first in range(0, SHARDS, width))
        pieces = [
            _Piece(span, self._file.append(part))
            for span in spans
            if (part := rows[bounds[span.start] : bounds[span.stop]]).height
        ]
        with self._lock:
            self._pieces[tuple(rows.dtypes)] += pieces
            self.sizes += counts
            self._writes += 1

    def read(self, shards: range) -> list[pl.LazyFrame]:
        """All the rows of these shards, and some of their neighbours'."""
        groups = (
            [self._file.read(piece.extent) for piece in pieces if piece.holds_any(shards)]
            for pieces in self._pieces.values()
        )
        return [pl.scan_ipc(group).cast(self._schema) for group in groups if group]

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
