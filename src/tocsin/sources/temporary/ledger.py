"""Rows kept for look-up by key and time, on disk once they are many."""

import io
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.sources.temporary.files import room_to_keep

RUN_ROWS = 1 << 19  # Held in memory, at most.
RECENT_ROWS = 1 << 17
_MAX_PIECES = 16
_SPAN = pl.min("first"), pl.max("last")


@dataclass(frozen=True)
class _Run:
    """Rows, and their keys in order. Most look-ups find nothing, and touch only the keys."""

    rows: pl.LazyFrame
    keys: Callable[[], NDArray[np.uint64]]
    first: int
    last: int

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "_Run":
        keys = np.sort(rows["key"].to_numpy())
        return cls(rows.lazy(), lambda: keys, *rows.select(_SPAN).row(0))

    def stored(self, folder: Path) -> "_Run":
        folder.mkdir()
        np.save(folder / "keys.npy", self.keys())
        encoded = io.BytesIO()  # Writing to a path, Polars would not raise OSError on a full disk.
        self.rows.sink_parquet(encoded, compression="lz4", row_group_size=1 << 16)
        (folder / "rows.parquet").write_bytes(encoded.getbuffer())
        rows = pl.scan_parquet(folder / "rows.parquet", glob=False)
        return replace(self, rows=rows, keys=partial(np.load, folder / "keys.npy", mmap_mode="r"))

    def matching(
        self, keys: NDArray[np.uint64], first: NDArray[np.int64], last: NDArray[np.int64]
    ) -> pl.DataFrame | None:
        if not (in_time := (first <= self.last) & (last >= self.first)).any():
            return None
        own, keys = self.keys(), np.sort(keys[in_time])
        if not len(found := keys[own.take(np.searchsorted(own, keys), mode="clip") == keys]):
            return None
        is_near = (pl.col("first") <= last[in_time].max()) & (
            pl.col("last") >= first[in_time].min()
        )
        return self.rows.filter(is_near, pl.col("key").is_in(pl.Series(found).implode())).collect()


class Ledger:
    """Rows have a 64-bit `key`, and matter from microsecond `first` to `last`."""

    def __init__(self, recent_only: bool = False) -> None:
        """With `recent_only`, for an input without an end, old rows are forgotten, not stored."""
        self._recent_only = recent_only
        self._stored: list[_Run] = []
        self._held: list[_Run] = []
        self._folder: Path | None = None

    def __bool__(self) -> bool:
        return bool(self._held or self._stored)

    def add(self, rows: pl.DataFrame) -> bool:
        """Returns whether the keys of these rows all differ."""
        if rows.is_empty():
            return True
        self._held.append(_Run.of(rows))
        keys = self._held[-1].keys()
        max_rows = RECENT_ROWS if self._recent_only else RUN_ROWS
        is_full = sum(len(run.keys()) for run in self._held) >= max_rows
        if is_full or len(self._held) > _MAX_PIECES:
            self._held = [_Run.of(pl.concat(run.rows for run in self._held).collect())]
        if is_full and self._recent_only:
            self._stored = [self._held.pop()]
        elif is_full:
            with room_to_keep("what was read so far"):
                self._stored.append(self._held.pop().stored(self._new_folder()))
        return bool((keys[1:] != keys[:-1]).all())

    def matching(self, wanted: pl.DataFrame) -> list[pl.DataFrame]:
        """At least the rows that share a key, and some of their time, with a wanted row."""
        columns = [wanted[name].to_numpy() for name in ("key", "first", "last")]
        found = (run.matching(*columns) for run in (*self._stored, *self._held))
        return [rows for rows in found if rows is not None]

    def _new_folder(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="tocsin-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        return self._folder / str(len(self._stored))
