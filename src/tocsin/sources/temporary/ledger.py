"""Rows kept for look-up by key and time, on disk once they are many."""

import shutil
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.sources.temporary.files import room_to_keep

RUN_ROWS = 1 << 19


@dataclass(frozen=True)
class _Run:
    """Rows on disk in order of key. Most look-ups find nothing, and touch only the keys."""

    folder: Path
    first: int
    last: int

    def matching(self, keys: pl.Series) -> pl.DataFrame | None:
        stored, wanted = np.load(self.folder / "keys.npy", mmap_mode="r"), keys.sort().to_numpy()
        found = stored[np.minimum(np.searchsorted(stored, wanted), len(stored) - 1)] == wanted
        if not found.any():
            return None
        rows = pl.scan_parquet(self.folder / "rows.parquet", glob=False)
        return rows.filter(pl.col("key").is_in(pl.Series(wanted[found]).implode())).collect()


class Ledger:
    """Rows have a 64-bit `key`, and matter from microsecond `first` to `last`."""

    def __init__(self) -> None:
        self._recent: list[pl.DataFrame] = []
        self._runs: list[_Run] = []
        self._folder: Path | None = None

    def __bool__(self) -> bool:
        return bool(self._recent or self._runs)

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._recent.append(rows)
        if sum(map(len, self._recent)) >= RUN_ROWS:
            with room_to_keep("what was read so far"):
                self._spill(pl.concat(self._recent).sort("key"))
            self._recent = []

    def matching(self, wanted: pl.DataFrame) -> list[pl.DataFrame]:
        """At least the rows that share a key, and some of their time, with a wanted row."""
        found = []
        for run in self._runs:
            keys = wanted.filter(pl.col("first") <= run.last, pl.col("last") >= run.first)["key"]
            if len(keys) and (rows := run.matching(keys)) is not None:
                found.append(rows)
        if self._recent:
            found.append(pl.concat(self._recent).join(wanted.select("key"), on="key", how="semi"))
        return found

    def _spill(self, rows: pl.DataFrame) -> None:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="tocsin-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        folder = self._folder / str(len(self._runs))
        folder.mkdir()
        np.save(folder / "keys.npy", rows["key"].to_numpy())
        rows.write_parquet(folder / "rows.parquet", compression="lz4", row_group_size=1 << 14)
        first, last = rows.select(pl.min("first"), pl.max("last")).row(0)
        self._runs.append(_Run(folder, first, last))
