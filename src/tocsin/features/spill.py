"""A summary's rows in a temporary file, from which any range of shards can be read."""

from collections import defaultdict
from threading import Lock

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.merging import take_rows
from tocsin.features.summary import SHARDS
from tocsin.sources.temporary.frames import FrameFile, FrameLocation


def by_shard(
    rows: pl.DataFrame, shards: NDArray[np.uint8]
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """The rows in order of their `shards`, and where each shard begins and the last one ends."""
    bounds = np.append(0, np.bincount(shards, minlength=SHARDS).cumsum())
    return take_rows(rows, shards.argsort(kind="stable")), bounds


class Spill:
    """Threads may write at once, or read at once."""

    def __init__(self, schema: pl.Schema) -> None:
        self._file = FrameFile("summaries of the traffic")
        self._lock = Lock()
        self._schema = schema
        self._widest: list[pl.DataFrame] = []  # No rows, in types that hold all values so far.
        # Each shard's pieces, by their types, so that those alike are widened together.
        self._pieces: dict[tuple[pl.DataType, ...], list[list[FrameLocation]]] = defaultdict(
            lambda: [[] for _ in range(SHARDS)]
        )
        self.sizes = np.zeros(SHARDS, np.int64)  # The rows in each shard.

    def close(self) -> None:
        self._file.close()

    def write(self, rows: pl.DataFrame, shards: NDArray[np.uint8]) -> None:
        """Write rows that have been `narrowed`. `shards` has the shard of each."""
        rows, bounds = by_shard(rows, shards)
        sizes = np.diff(bounds)
        pieces = {
            shard: self._file.append(rows[bounds[shard] : bounds[shard + 1]])
            for shard in np.flatnonzero(sizes).tolist()
        }
        with self._lock:
            alike = self._pieces[tuple(rows.dtypes)]
            for shard, piece in pieces.items():
                alike[shard].append(piece)
            self.sizes += sizes

    def read(self, shards: range) -> list[pl.LazyFrame]:
        return [
            pl.concat(map(self._file.read, pieces), rechunk=True).lazy().cast(self._schema)
            for alike in self._pieces.values()
            if (pieces := [piece for shard in shards for piece in alike[shard]])
        ]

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
