"""Recent events, in Parquet segments of one type each.

As with flows, a segment lists each event under each of its hosts, in order of host. A search for a
host reads a row group or two of each segment, and one for a period only that period's segments.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from io import BytesIO
from itertools import groupby, takewhile
from pathlib import Path

import polars as pl

from tocsin.records.address import Prefix, within
from tocsin.records.events.event_type import EventType
from tocsin.state.database import Database
from tocsin.state.file_store import FileStore
from tocsin.state.host_order import near, place

SEGMENT_EVENTS = 250_000
_ROW_GROUP = 8_192
_MERGED_AT_ONCE = 8
_side = pl.col("side")  # The position of the host under which an event is listed.


@dataclass(frozen=True)
class EventSegment:
    file: str
    type: str
    first: float  # Seconds since 1970.
    last: float
    events: int
    bytes: int
    stored: float

    @property
    def may_be_merged(self) -> bool:
        return _is_small(self)


class Events:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._shelf = FileStore(folder, ".parquet")

    def find(
        self,
        type: EventType,
        hosts: Sequence[Prefix] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        where: pl.Expr | None = None,
        limit: int = 1000,
    ) -> pl.DataFrame:
        """The newest events of some hosts in a period, newest first."""
        found, time = type.empty(), pl.col("time")

        def is_too_old(segment: EventSegment) -> bool:
            is_full = found.height >= limit
            return is_full and (not limit or segment.last < found["time"][-1].timestamp())

        for rows in self._each(type, hosts, since, until, where, is_too_old):
            newest = found.vstack(rows).filter(time >= time.top_k(limit).min())
            found = newest.sort(type.schema.names(), descending=True).head(limit)
        return found

    def frames(
        self,
        type: EventType,
        hosts: Sequence[Prefix] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        where: pl.Expr | None = None,
    ) -> Iterator[pl.DataFrame]:
        """All the events of some hosts in a period, a segment at a time, newest segment first."""
        return (rows for rows in self._each(type, hosts, since, until, where) if rows.height)

    def scan(
        self, type: EventType, segments: Sequence[EventSegment], hosts: Sequence[Prefix] = ()
    ) -> pl.LazyFrame:
        """For a query that reads few columns. It fails if a segment is merged away meanwhile."""
        if not segments:
            return type.empty().lazy()
        rows = pl.scan_parquet(
            [self._shelf.folder / segment.file for segment in segments],
            schema={**type.schema, "place": pl.UInt64(), "side": pl.UInt8()},
            missing_columns="insert",
            extra_columns="ignore",
            glob=False,
            hive_partitioning=False,
        )
        return rows.filter(_listings_of(type, hosts)).drop("place", "side")

    def segments(
        self,
        type: EventType | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[EventSegment]:
        """The segments that overlap a period, newest first."""
        query = (
            "SELECT * FROM event_segments WHERE type = coalesce(?, type) AND last >= ? "
            "AND first <= ? ORDER BY last DESC"
        )
        period = since.timestamp() if since else -1e18, until.timestamp() if until else 1e18
        return [
            EventSegment(*row) for row in self._database.rows(query, type and type.name, *period)
        ]

    def add(self, events: Mapping[EventType, pl.DataFrame]) -> None:
        self.commit([it for type, rows in events.items() for it in self.draft(type, rows)])

    def draft(self, type: EventType, events: pl.DataFrame) -> list[EventSegment]:
        """Write segment files, which stay invisible until `commit`."""
        parts = events.iter_slices(SEGMENT_EVENTS)
        return [self._written(type.name, _listed(type, part), time.time()) for part in parts]

    def commit(self, segments: Sequence[EventSegment]) -> None:
        insert = "INSERT INTO event_segments VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._database.for_each(insert, [astuple(segment) for segment in segments])

    def absent(self, type: EventType, events: pl.DataFrame) -> pl.DataFrame:
        """The events that are not stored."""
        identity = type.key if type.identity else pl.struct(type.schema.names()).hash()
        key = identity ^ pl.col("time").hash()
        since, until = events.select(first=pl.min("time"), last=pl.max("time")).row(0)
        for held in self.frames(type, (), since, until) if events.height else ():
            events = events.remove(key.is_in(held.select(key).to_series().implode()))
        return events

    def compact(self) -> None:
        """Merge small segments of like size, so that an event is rewritten only a few times."""

        def tier(segment: EventSegment) -> tuple[str, int]:
            return segment.type, segment.events.bit_length() // 3

        for (name, _), alike in groupby(sorted(filter(_is_small, self.segments()), key=tier), tier):
            merged, total = [], 0
            for segment in alike:
                if total < SEGMENT_EVENTS // 2:
                    merged.append(segment)
                    total += segment.events
            if len(merged) >= _MERGED_AT_ONCE or total >= SEGMENT_EVENTS // 2:
                # Without the type's declaration, since its plug-in may have been removed.
                rows = pl.concat(map(self._scan, merged), how="diagonal_relaxed")
                stored = max(segment.stored for segment in merged)
                whole = self._written(name, rows.sort("place").collect(), stored)
                with self._database.transaction():
                    self.commit([whole])
                    delete = "DELETE FROM event_segments WHERE file = ?"
                    self._database.for_each(delete, [[it.file] for it in merged])
        self._sweep()

    def expire(self, before: float) -> None:
        self._database.rows("DELETE FROM event_segments WHERE stored < ?", before)
        self._sweep()

    def _sweep(self) -> None:
        self._shelf.keep_only(segment.file for segment in self.segments())

    def _written(self, name: str, listings: pl.DataFrame, stored: float) -> EventSegment:
        content = BytesIO()
        listings.write_parquet(content, row_group_size=_ROW_GROUP, compression_level=1)
        first, last, count = listings.select(
            first=pl.min("time"), last=pl.max("time"), count=(_side == 0).sum()
        ).row(0)
        file, size = self._shelf.put(content.getbuffer()), len(content.getbuffer())
        return EventSegment(file, name, first.timestamp(), last.timestamp(), count, size, stored)

    def _scan(self, segment: EventSegment) -> pl.LazyFrame:
        path = self._shelf.folder / segment.file
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)

    def _each(
        self,
        type: EventType,
        hosts: Sequence[Prefix],
        since: datetime | None,
        until: datetime | None,
        where: pl.Expr | None = None,
        stops_at: Callable[[EventSegment], bool] = lambda _: False,
    ) -> Iterator[pl.DataFrame]:
        wanted = _listings_of(type, hosts)
        wanted += [pl.col("time") >= since.astimezone(UTC)] if since else []
        wanted += [pl.col("time") <= until.astimezone(UTC)] if until else []

        def read(segment: EventSegment) -> pl.DataFrame:
            # A type may have gained columns since the segment was written.
            rows = type.conform(self._scan(segment).filter(wanted).collect())
            return rows if where is None else rows.filter(where)

        while True:
            segments = self.segments(type, since, until)
            try:  # Only small segments are merged away, so they are read before the caller dawdles.
                early = {segment: read(segment) for segment in segments if _is_small(segment)}
                break
            except FileNotFoundError:
                if segments == self.segments(type, since, until):
                    raise
        for segment in takewhile(lambda it: not stops_at(it), segments):
            with suppress(FileNotFoundError):  # It has just passed retention.
                yield early[segment] if segment in early else read(segment)


class EventDraft:
    """Gathers a run's events into whole segments, without those that earlier runs stored."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._waiting: defaultdict[EventType, list[pl.DataFrame]] = defaultdict(list)
        self._segments: list[EventSegment] = []
        # Only events up to these times can be among those of earlier runs.
        self._newest = {segment.type: segment.last for segment in reversed(events.segments())}

    def add(self, events: Mapping[EventType, pl.DataFrame]) -> None:
        for type, rows in events.items():
            if rows.height:
                self._waiting[type].append(rows)

    def write(self, at_least: int = 1) -> None:
        """Write the events of each type that has this many."""
        for type, frames in self._waiting.items():
            if sum(map(len, frames)) >= at_least:
                self._segments += self._events.draft(type, self._unstored(type, pl.concat(frames)))
                frames.clear()

    def commit(self) -> None:
        """Call it in a transaction. If that fails, it can be called again."""
        self._events.commit(self._segments)
        waiting = ((type, pl.concat(frames)) for type, frames in self._waiting.items() if frames)
        self._events.add({type: self._unstored(type, rows) for type, rows in waiting})

    def clear(self) -> None:
        """Call it once that transaction has ended well."""
        self._waiting.clear()
        self._segments = []

    def _unstored(self, type: EventType, events: pl.DataFrame) -> pl.DataFrame:
        if type.name not in self._newest:
            return events
        may_be_duplicate = pl.col("time").dt.epoch("s") <= self._newest[type.name]
        new = self._events.absent(type, events.filter(may_be_duplicate))
        return events.remove(may_be_duplicate).vstack(new)


def _listed(type: EventType, events: pl.DataFrame) -> pl.DataFrame:
    sides = (
        events.select(place=place(pl.col(host)), side=pl.lit(side, pl.UInt8)).with_row_index()
        for side, host in enumerate(type.hosts)
    )
    listings = pl.concat(sides).filter(pl.col("place").is_not_null() | (_side == 0))
    listings = listings.sort("place", maintain_order=True)
    return events[listings["index"]].hstack(listings.drop("index"))


def _listings_of(type: EventType, hosts: Sequence[Prefix]) -> list[pl.Expr]:
    """Conditions for one row of each event of the hosts or, with none, of every event."""
    if not hosts:
        return [_side == 0]
    sides = (pl.when(within(pl.col(it), hosts)).then(side) for side, it in enumerate(type.hosts))
    return [near(hosts), _side == pl.coalesce(sides)]


def _is_small(segment: EventSegment) -> bool:
    return segment.events < SEGMENT_EVENTS // 2
