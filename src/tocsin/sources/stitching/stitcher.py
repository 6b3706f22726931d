"""Turns one-way records into oriented two-way flows, in bounded memory.

A record is a row with any of Flow's columns in which `src` is simply the sender. It needs `start`,
`src_ip`, `dst_ip` and `protocol`, none of them null. Behind NAT, `src` is the sender before
translation and `dst` the receiver after it, so that both directions name the same two hosts.
These further columns are understood:

- `opened`: True if the sender is known to have opened the connection, False if the receiver did.
- `vantage`: an integer that tells apart places where one sensor may see a packet again.
- `running_total`: True if the counts include those of earlier records with the same start.
- `final_total`: True if they may be the sum of those records, as a firewall's teardown has it.
- `serial`: an integer that tells apart like records, which otherwise count once.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime

import polars as pl

from tocsin.parallel import in_parallel
from tocsin.records.batch import Batch
from tocsin.sources.format import Reading
from tocsin.sources.stitching.connections import Connections, with_connection_key
from tocsin.sources.stitching.two_way import join_sides
from tocsin.sources.temporary.frames import FrameFile, FrameLocation

HELD_RECORDS = 1_500_000  # More than these go to a temporary file.
_GROUP_RECORDS = 1 << 18  # Stitched at once. Arrays of this size stay in the processor's cache.
_PARTS = 32  # Of a temporary file. One that is too large to hold is split again,
_LEVELS = 3  # up to this many times in all.
# Equal ports are oriented by comparing hosts, so one port's records stay together.
_PARTITION_KEY = pl.coalesce(
    pl.when(pl.col("src_port") == pl.col("dst_port")).then(pl.col("src_port").hash()), "key"
)


def stitch(records: Iterable[pl.DataFrame], reading: Reading) -> Iterator[Batch]:
    """Stitch all the records of a run. Their order does not matter."""
    stitcher = Stitcher()
    for frame in records:
        stitcher.add(frame)
    for flows in stitcher.drain(reading.threads):
        for piece in flows.iter_slices(reading.batch_rows):
            yield Batch(flows=piece)


class Stitcher:
    """Collects records. Files end with `drain`; a collector calls `release` as time passes."""

    def __init__(self, limit: int = HELD_RECORDS) -> None:
        self._limit = limit
        self._frames: list[pl.DataFrame] = []
        self._rows = 0
        self._overflow: _Overflow | None = None

    def add(self, records: pl.DataFrame) -> None:
        if records.height:
            self._frames.append(with_connection_key(records))
            self._rows += records.height
        if self._rows > (_GROUP_RECORDS if self._overflow else self._limit):
            self._overflow = self._overflow or _Overflow()
            self._overflow.write(self._take())

    def drain(self, threads: int = 1) -> Iterator[pl.DataFrame]:
        """Yield every flow, and empty the stitcher."""
        return in_parallel(lambda it: join_sides(Connections(it)), self._groups(), threads)

    def release(self, complete_until: datetime) -> Iterator[pl.DataFrame]:
        """Give the flows that no record starting at or after `complete_until` could extend."""
        for records in self._groups():
            connections = Connections(records)
            flows = join_sides(connections)
            finished = connections.finished(complete_until)
            self.add(connections.remainder(finished, flows))
            yield flows.filter(finished)

    def held(self) -> Iterator[pl.DataFrame]:
        """The records that still wait. Adding them to a new stitcher restores this one."""
        if self._overflow:
            yield from self._overflow.read()
        if self._frames:
            yield _concatenate(self._frames)

    def _take(self) -> pl.DataFrame:
        frames, self._frames, self._rows = self._frames, [], 0
        return _concatenate(frames)

    def _groups(self) -> Iterator[pl.DataFrame]:
        """Hand over all records, with those of one connection in one frame."""
        overflow, self._overflow = self._overflow, None
        if overflow:
            with closing(overflow.file):
                if self._frames:
                    overflow.write(self._take())
                for records in overflow.read():
                    yield from _in_groups(records)
        elif self._frames:
            yield from _in_groups(self._take())


def _in_groups(records: pl.DataFrame) -> Iterator[pl.DataFrame]:
    if records.height < _GROUP_RECORDS // 8:
        yield records
        return
    count = 2 * -(-records.height // (2 * _GROUP_RECORDS))  # Even, to keep two threads busy.
    # The low bits chose the part of the temporary file, so they are alike here.
    group = records.select(_PARTITION_KEY // (1 << 32) % count).to_series()
    for number in group.unique().sort():
        yield records.filter(group == number)


class _Overflow:
    """Records in a temporary file, in parts that can be stitched one by one."""

    def __init__(self, level: int = 0) -> None:
        self.file = FrameFile("flow records")
        self._level = level
        self._parts: list[list[FrameLocation]] = [[] for _ in range(_PARTS)]

    def write(self, records: pl.DataFrame) -> None:
        part = _PARTITION_KEY // _PARTS**self._level % _PARTS
        for some in records.iter_slices(2 * _GROUP_RECORDS):
            parts = (
                some.rechunk()
                .with_columns(part=part)
                .partition_by("part", as_dict=True, include_key=False)
            )
            for (number,), frame in parts.items():
                self._parts[number].append(self.file.append(frame))

    def read(self) -> Iterator[pl.DataFrame]:
        for extents in filter(None, self._parts):
            frames = map(self.file.read, extents)
            if sum(it.rows for it in extents) <= HELD_RECORDS or self._level + 1 == _LEVELS:
                yield _concatenate(list(frames))
                continue
            finer = _Overflow(self._level + 1)
            with closing(finer.file):
                for frame in frames:
                    finer.write(frame)
                yield from finer.read()


def _concatenate(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal")
