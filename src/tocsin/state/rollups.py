"""Small tables that are made once from each segment, so that no view has to read every row.

They are only a cache: any process makes one that is missing.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import cast

import polars as pl

from tocsin.records import flow
from tocsin.records.address import Prefix
from tocsin.records.events.event_type import EventType
from tocsin.state.database import StorageError
from tocsin.state.events import Events, EventSegment
from tocsin.state.file_store import FileStore
from tocsin.state.flows import Flows, Segment

MIN_ROWS = 10_000  # Smaller segments are read as they are.
_ROW_GROUP = 8_192
_FORMAT = 4  # Raise it whenever a rollup's rows change.
# Rollups hold Polars' hashes, which an upgrade of Polars may change.
_HASHED = pl.DataFrame([["a"], [1], [1]], {"a": pl.String, "b": pl.UInt16, "c": pl.UInt128})
_VERSION = f"{_FORMAT}-{sum(it.hash(1).item() for it in _HASHED) % 2**32:x}"

AnySegment = Segment | EventSegment


@dataclass(frozen=True)
class Rollup:
    """A pre-aggregation of one segment. Readers merge its rows across segments."""

    name: str
    source: EventType | None  # None for flows.
    make: Callable[[pl.LazyFrame], pl.LazyFrame] = field(compare=False)


class Rollups:
    def __init__(self, flows: Flows, events: Events, folder: Path) -> None:
        self._flows, self._events, self.folder = flows, events, folder
        self._drafts = FileStore(folder, ".draft")

    def scan(
        self, rollup: Rollup, since: datetime | None = None, until: datetime | None = None
    ) -> pl.LazyFrame:
        """The rows for all that was under way in a period. Segments that it cuts are read anew."""
        first, last = since.timestamp() if since else -1e18, until.timestamp() if until else 1e18
        saved, loose = [], []
        for segment in self.segments(rollup.source, since, until):
            is_whole = _is_large(segment) and first <= segment.first and segment.last < last
            if is_whole and self._is_saved(rollup, segment):
                saved.append(self._path(rollup, segment))
            else:
                loose.append(segment)
        parts = [pl.scan_parquet(saved, glob=False, hive_partitioning=False)] if saved else []
        small = [it for it in loose if not _is_large(it)]
        groups = [[it] for it in loose if _is_large(it)] + [small] * bool(small or not saved)
        for group in groups:
            rows = self.rows(rollup.source, group).filter(_during(rollup.source, since, until))
            parts.append(rollup.make(rows))
        return pl.concat(parts)

    def rows(
        self, source: EventType | None, segments: Sequence[AnySegment], hosts: Sequence[Prefix] = ()
    ) -> pl.LazyFrame:
        if source:
            return self._events.scan(source, cast(Sequence[EventSegment], segments), hosts)
        return self._flows.scan(cast(Sequence[Segment], segments), hosts)

    def keep_up(self, rollups: Sequence[Rollup], max_seconds: float = float("inf")) -> None:
        """Build missing rollups, newest first, and delete orphaned ones. For the writer."""
        deadline = time.monotonic() + max_seconds
        stored: list[AnySegment] = [*self._flows.segments(), *self._events.segments()]
        stems = {Path(it.file).stem for it in stored}
        with suppress(OSError):  # A reader's draft may be renamed at this moment.
            self._drafts.keep_only(())
        for path in self.folder.glob("*.*.*.parquet"):
            stem, *_, version, _ = path.name.split(".")
            if stem not in stems or version != _VERSION:
                with suppress(OSError):  # Windows keeps a file until its readers let go.
                    path.unlink()
        for source in dict.fromkeys(it.source for it in rollups):
            own = [it for it in rollups if it.source == source]
            for segment in filter(_is_large, self.segments(source)):
                missing = [it for it in own if not self._path(it, segment).exists()]
                if missing and time.monotonic() < deadline:
                    rows = self.rows(source, [segment]).collect().lazy()
                    for rollup in missing:
                        self.save(self._path(rollup, segment), rollup.make(rows).collect())

    def sizes(self) -> Counter[str]:
        """The total size of each segment's rollups, by the segment's file name."""
        sizes: Counter[str] = Counter()
        for path in self.folder.glob("*.*.*.parquet"):
            with suppress(FileNotFoundError):
                sizes[f"{path.name.partition('.')[0]}.parquet"] += path.stat().st_size
        return sizes

    def save(self, path: Path, rows: pl.DataFrame) -> bool:
        """Return whether it was written. A full disk only makes the views slower."""
        content = BytesIO()
        rows.write_parquet(content, row_group_size=_ROW_GROUP, compression_level=1)
        with suppress(OSError, StorageError):
            (self.folder / self._drafts.put(content.getbuffer())).replace(path)
            return True
        return False

    def _is_saved(self, rollup: Rollup, segment: AnySegment) -> bool:
        if (path := self._path(rollup, segment)).exists():
            return True
        return self.save(path, rollup.make(self.rows(rollup.source, [segment])).collect())

    def _path(self, rollup: Rollup, segment: AnySegment) -> Path:
        return self.folder / f"{Path(segment.file).stem}.{rollup.name}.{_VERSION}.parquet"

    def segments(
        self, source: EventType | None, since: datetime | None = None, until: datetime | None = None
    ) -> Sequence[AnySegment]:
        if source:
            return self._events.segments(source, since, until)
        return self._flows.segments(since, until)


def _is_large(segment: AnySegment) -> bool:
    return (segment.flows if isinstance(segment, Segment) else segment.events) >= MIN_ROWS


def _during(source: EventType | None, since: datetime | None, until: datetime | None) -> pl.Expr:
    start, end = (pl.col("time"), pl.col("time")) if source else (pl.col("start"), flow.end)
    return (end >= since if since else pl.lit(True)) & (start < until if until else pl.lit(True))
