"""Recent flows, in Parquet segments.

A segment lists each flow under both of its hosts, in order of host. So a search for a host reads
one or two row groups of each segment, whichever side the host was on.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime, timedelta
from io import BytesIO
from ipaddress import ip_network
from itertools import count, groupby
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from tocsin.records.address import Prefix, within
from tocsin.records.flow import FLOW, end
from tocsin.records.incident import Incident
from tocsin.records.selector import Selector
from tocsin.records.story import Story
from tocsin.state.database import Database, StorageError
from tocsin.state.file_store import FileStore
from tocsin.state.flow_search import SORT_KEYS, FlowFilter
from tocsin.state.host_order import near, place
from tocsin.state.stories import StoryTable

SEGMENT_FLOWS = 250_000
_ROW_GROUP = 16_384
_MERGED_AT_ONCE = 8
_SEARCHED_AT_ONCE = 8
_SHALLOW_OFFSET = 10_000
IDENTITY = ("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")
# What a table of flows shows.
PAGE_COLUMNS = (*IDENTITY, "service", "state", "duration", "src_bytes", "dst_bytes", "server_name")
_is_original = pl.col("under_source")
ANY_TRAFFIC = Selector()
ALL_COLUMNS = tuple(FLOW.schema)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Segment:
    file: str
    first: float  # The earliest start, in seconds since 1970.
    newest: float  # The latest start.
    last: float  # The latest end.
    flows: int
    bytes: int
    stored: float

    @property
    def may_be_merged(self) -> bool:
        return _is_small(self)


class Flows:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._shelf = FileStore(folder, ".parquet")

    def of_incident(self, incident: Incident, limit: int = 1000) -> pl.DataFrame:
        return self.page(self.search_for(incident), limit)

    def search_for(self, incident: Incident) -> FlowFilter:
        stories = StoryTable(self._database).told_as(incident.id, contacts=True)
        return FlowFilter.of_stories(stories or [Story(incident)])

    def find(
        self,
        selector: Selector = ANY_TRAFFIC,
        since: datetime | None = None,
        until: datetime | None = None,
        where: pl.Expr | None = None,
        limit: int = 1000,
    ) -> pl.DataFrame:
        """The newest Flow rows, newest first, that were under way in a period and are selected."""
        return self.page(
            FlowFilter(selector, since, until, () if where is None else (where,)), limit
        )

    def page(
        self, search: FlowFilter, limit: int, offset: int = 0, columns: Sequence[str] = ALL_COLUMNS
    ) -> pl.DataFrame:
        """A page in a total order, so that pages neither skip nor repeat a row.

        `columns` must include those of `IDENTITY`. With few, scattered flows are found faster.
        """
        if search.order != "newest":
            return self._sorted(search, limit, offset, columns)
        if offset > _SHALLOW_OFFSET:  # Only the times of the rows passed over are read.
            starts = self._newest(search, offset + 1, ["start"])["start"]
            if len(starts) <= offset:
                return FLOW.empty().select(columns)
            search = search.narrowed(until=starts[offset])
            offset -= int((starts > starts[offset]).sum())
        return self._newest(search, offset + limit, columns).slice(offset, limit)

    def pages(self, search: FlowFilter) -> Iterator[pl.DataFrame]:
        """All the rows, in that order. There is always a first page."""
        for offset in count(0, SEGMENT_FLOWS):
            if search.order == "newest":
                rows = self._newest(search, SEGMENT_FLOWS, ALL_COLUMNS)
            else:
                rows = self._sorted(search, SEGMENT_FLOWS, offset, ALL_COLUMNS)
            yield rows
            if rows.height < SEGMENT_FLOWS:
                return
            if search.order == "newest":
                search = search.narrowed(until=rows["start"][-1] - timedelta(microseconds=1))

    def count(self, search: FlowFilter) -> int:
        def add_up(segments: list[Segment]) -> int:
            if not search.where and search == FlowFilter(order=search.order):
                return sum(segment.flows for segment in segments)
            steps = range(0, len(segments), _SEARCHED_AT_ONCE)
            parts = (self._matching(segments[n : n + _SEARCHED_AT_ONCE], search) for n in steps)
            return sum(part.select(pl.len()).collect().item() for part in parts)

        return self._on_segments(search, add_up)

    def frames(
        self, since: datetime | None = None, hosts: Sequence[Prefix] = ()
    ) -> Iterator[pl.DataFrame]:
        """The flows since a time, of some hosts or all. A segment at a time, newest first."""

        def read(segment: Segment) -> pl.DataFrame:
            return self.scan([segment], hosts).filter(*_during(since, None)).collect()

        segments = self.segments(since)
        # Only small segments are merged away, so they are read before the caller can dawdle.
        early = {segment: read(segment) for segment in segments if _is_small(segment)}
        for segment in segments:
            with suppress(FileNotFoundError):  # It has just passed retention.
                yield early[segment] if segment in early else read(segment)

    def scan(self, segments: Sequence[Segment], hosts: Sequence[Prefix] = ()) -> pl.LazyFrame:
        """For a query that reads few columns. It fails if a segment is merged away meanwhile."""
        search = FlowFilter(Selector(tuple(map(str, hosts))))
        return self._matching(list(segments), search) if segments else FLOW.empty().lazy()

    def matching(self, search: FlowFilter) -> pl.LazyFrame:
        """Like `scan`, for the flows that a search finds."""
        segments = self.segments(search.since, search.until)
        return self._matching(segments, search) if segments else FLOW.empty().lazy()

    def segments(
        self, since: datetime | None = None, until: datetime | None = None
    ) -> list[Segment]:
        """The segments that overlap a period, newest first."""
        query = "SELECT * FROM segments WHERE last >= ? AND first <= ? ORDER BY newest DESC"
        period = since.timestamp() if since else -1e18, until.timestamp() if until else 1e18
        return [Segment(*row) for row in self._database.rows(query, *period)]

    def add(self, flows: pl.DataFrame, stored: float | None = None) -> None:
        self.commit(self.draft(flows, stored))

    def draft(self, flows: pl.DataFrame, stored: float | None = None) -> list[Segment]:
        """Write segment files, which stay invisible until `commit`."""
        segments = []
        for part in flows.iter_slices(SEGMENT_FLOWS):
            content = BytesIO()
            _listed(part).write_parquet(content, row_group_size=_ROW_GROUP, compression_level=1)
            start = pl.col("start")
            times = part.select(first=start.min(), newest=start.max(), last=end.max()).row(0)
            first, newest, last = (moment.timestamp() for moment in times)
            file, size = self._shelf.put(content.getbuffer()), len(content.getbuffer())
            segments += [Segment(file, first, newest, last, len(part), size, stored or time.time())]
        return segments

    def commit(self, segments: Sequence[Segment]) -> None:
        insert = "INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._database.for_each(insert, [astuple(segment) for segment in segments])

    def absent_from(self, segments: list[Segment], flows: pl.DataFrame) -> pl.DataFrame:
        """The flows that these segments do not hold."""
        if flows.is_empty():
            return flows
        # When an input is read again, the nearest segment leaves nothing to look for in the others.
        newest = flows.select(pl.max("start")).item().timestamp()
        for segment in sorted(segments, key=lambda it: abs(it.newest - newest)):
            starts = flows["start"].dt.epoch("us") / 1e6
            if starts.is_between(segment.first - 1, segment.newest + 1).any():
                held = self._read([segment], _is_original).select(IDENTITY).collect()
                flows = flows.join(held, on=IDENTITY, how="anti", nulls_equal=True)
        return flows

    def compact(self) -> None:
        """Merge small segments of like size, so that a flow is rewritten only a few times."""

        def tier(segment: Segment) -> int:
            return segment.flows.bit_length() // 3

        for _, alike in groupby(sorted(filter(_is_small, self.segments()), key=tier), tier):
            merged, total = [], 0
            for segment in alike:
                if total < SEGMENT_FLOWS // 2:
                    merged.append(segment)
                    total += segment.flows
            if len(merged) >= _MERGED_AT_ONCE or total >= SEGMENT_FLOWS // 2:
                flows = self._read(merged, _is_original).collect()
                with self._database.transaction():
                    self.add(flows, max(segment.stored for segment in merged))
                    self._delete(merged)
        self._sweep()

    def expire(self, before: float) -> None:
        old = [segment for segment in self.segments() if segment.stored < before]
        with self._database.transaction():
            self._delete(old)
        self._sweep()

    def _delete(self, segments: list[Segment]) -> None:
        self._database.for_each("DELETE FROM segments WHERE file = ?", [[s.file] for s in segments])

    def _sweep(self) -> None:
        self._shelf.keep_only(segment.file for segment in self.segments())

    def _read(self, segments: list[Segment], *wanted: pl.Expr) -> pl.LazyFrame:
        paths = [self._shelf.folder / segment.file for segment in segments]
        # Older segments lack the columns that flows have gained since.
        schema = _listed(FLOW.empty()).schema
        rows = pl.scan_parquet(
            paths, schema=schema, missing_columns="insert", glob=False, hive_partitioning=False
        )
        return rows.filter(wanted).drop("place", "under_source")

    def _on_segments(self, search: FlowFilter, work: Callable[[list[Segment]], Result]) -> Result:
        for _ in range(3):
            with suppress(FileNotFoundError):  # The writer merged segments during the search.
                return work(self.segments(search.since, search.until))
        raise StorageError(f"A file is missing from {self._shelf.folder}.")

    def _matching(self, segments: list[Segment], search: FlowFilter) -> pl.LazyFrame:
        exact = search.selector.flows()
        if networks := _narrower_side(search.selector):  # A flow within them is listed there twice.
            exact &= _is_original == within(pl.col("src_ip"), networks)
        if search.keeps is None:
            return self._read(segments, *_pushdown_filters(search), exact)
        parts = (self._read([it], *_pushdown_filters(search), exact).collect() for it in segments)
        return pl.concat(it.filter(search.keeps(it)) if it.height else it for it in parts).lazy()

    def _newest(self, search: FlowFilter, limit: int, columns: Sequence[str]) -> pl.DataFrame:
        """The newest `limit` rows, and any that tie with the last of them."""

        def read(segments: list[Segment]) -> pl.DataFrame:
            """Ever more segments at once, until the rest are older than all that was found."""
            found, wanted, taken, matched = FLOW.empty().select(columns), search, 1, limit
            while segments and limit:
                if found.height >= limit:
                    oldest = found.select(pl.min("start")).item()
                    if segments[0].newest < oldest.timestamp():
                        break
                    wanted = search.narrowed(pl.col("start") >= oldest)
                some, segments = segments[:taken], segments[taken:]
                taken = min(2 * taken, _SEARCHED_AT_ONCE)
                # After a blank, count first: the rough conditions need no addresses decoded.
                if (
                    matched
                    or self._read(some, *_pushdown_filters(wanted))
                    .select(pl.len())
                    .collect()
                    .item()
                ):
                    more = self._matching(some, wanted).select(columns).collect()
                    found, matched = _with_ties(found.vstack(more), limit), more.height
            return found

        found = self._on_segments(search, read)
        rest = [name for name in columns if name not in IDENTITY]
        return found.sort([name for name in IDENTITY if name in columns] + rest, descending=True)

    def _sorted(
        self, search: FlowFilter, limit: int, offset: int, columns: Sequence[str]
    ) -> pl.DataFrame:
        """The keys alone are read first, to find where the page begins and ends."""
        key, start = SORT_KEYS[search.order].alias("key"), pl.col("start")

        def is_before(place: tuple[Any, ...], key: pl.Expr = key) -> pl.Expr:
            return key.lt(place[0]) | (key.eq(place[0]) & start.gt(place[1]))

        def read(segments: list[Segment]) -> pl.DataFrame:
            steps = range(0, len(segments), _SEARCHED_AT_ONCE)
            groups = [segments[n : n + _SEARCHED_AT_ONCE] for n in steps]
            best = FLOW.empty().select(key, start)
            for some in groups:
                more = self._matching(some, search).select(key, start)
                more = pl.concat([best.lazy(), more])
                best = more.top_k(
                    offset + limit, by=["key", start], reverse=[True, False]
                ).collect()
            best = best.sort("key", start, descending=[False, True])
            if best.height <= offset:
                return FLOW.empty().select(columns)
            first, last = best.row(offset), best.row(-1)
            is_after = (key > last[0]) | ((key == last[0]) & (start < last[1]))
            between = search.narrowed(~is_before(first), ~is_after)
            parts = (self._matching(some, between).select(key, *columns) for some in groups)
            rows = sorted_by_key(pl.concat(part.collect() for part in parts))
            skipped = best.filter(is_before(first, pl.col("key"))).height
            return rows.slice(offset - skipped, limit)

        return self._on_segments(search, read)


def sorted_by_key(flows: pl.DataFrame) -> pl.DataFrame:
    """By the column `key`, which is dropped. Ties go newest first, and then by every column."""
    rest = [name for name in flows.columns if name not in (*IDENTITY, "key")]
    return (
        flows.sort([*IDENTITY, *rest], descending=True).sort("key", maintain_order=True).drop("key")
    )


def _with_ties(flows: pl.DataFrame, limit: int) -> pl.DataFrame:
    start = pl.col("start")
    return flows.filter(start >= start.top_k(limit).min())


def _pushdown_filters(search: FlowFilter) -> list[pl.Expr]:
    hostless = replace(search.selector, sources=(), targets=())
    listed = near(networks) if (networks := _narrower_side(search.selector)) else _is_original
    return [listed, hostless.flows(), *_during(search.since, search.until), *search.where]


def _listed(flows: pl.DataFrame) -> pl.DataFrame:
    """Each flow under both hosts, by host. A gather is three times as fast as sorting wide rows."""
    listings = pl.concat(
        flows.select(place=place(pl.col(side)), under_source=side == "src_ip").with_row_index()
        for side in ("src_ip", "dst_ip")
    ).sort("place", maintain_order=True)
    return flows.rechunk()[listings["index"]].hstack(listings.drop("index"))


def _is_small(segment: Segment) -> bool:
    return segment.flows < SEGMENT_FLOWS // 2


def _during(since: datetime | None, until: datetime | None) -> list[pl.Expr]:
    after = [end >= since.astimezone(UTC)] if since else []
    return after + ([pl.col("start") <= until.astimezone(UTC)] if until else [])


def _narrower_side(selector: Selector) -> list[Prefix]:
    sides = [[ip_network(n) for n in side] for side in (selector.sources, selector.targets) if side]
    return min(sides, key=lambda side: sum(n.num_addresses for n in side), default=[])
