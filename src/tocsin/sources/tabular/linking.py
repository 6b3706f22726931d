"""Puts together what lies in several rows of logs. Files, the sensor and Spark all use it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache

import polars as pl

from tocsin.records import flow
from tocsin.records.batch import Batch
from tocsin.records.events.dns import DNS
from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Record
from tocsin.records.tally import Tally
from tocsin.sources.duplicates.within_file import ExactDuplicates
from tocsin.sources.tabular.dns_exchanges import DnsExchanges
from tocsin.sources.tabular.joins import JOINS, SERVER_NAMES, Join, JoinStore
from tocsin.sources.tabular.layout import Records, needed
from tocsin.sources.tabular.running_totals import RunningTotals
from tocsin.sources.temporary.ledger import Ledger

MAX_RECENT_NOTES = 1 << 18  # Of each join, where the input has no end.
_MAX_NOTE_AGE, _MAX_ANSWER_DELAY = timedelta(days=2), timedelta(minutes=1)
_MAX_CHUNKS = 64
_QUESTIONS, _TOTALS = "logs/questions", "logs/totals"


class Linker:
    """Drops doubled rows, joins notes to flows and events, pairs DNS messages, and keeps totals.

    Give records to `add` before `linked`. Its batches keep the `origin` of their rows.
    """

    def __init__(self, tally: Tally, saved: Mapping[str, pl.DataFrame] | None = None) -> None:
        """With `saved`, which `tables` gave, the input has no end and only recent rows are kept."""
        self._duplicates = ExactDuplicates(tally, recent_only=saved is not None)
        self._ledgers = {join: Ledger() for join in JOINS}
        self._recent: dict[Join, _RecentNotes] = {}
        if saved is not None:
            self._recent = {it: _RecentNotes(it, saved.get(f"logs/{it.name}")) for it in JOINS}
        self._exchanges = DnsExchanges(
            saved.get(_QUESTIONS) if saved else None, None if saved is None else _MAX_ANSWER_DELAY
        )
        self.totals = RunningTotals(tally, saved.get(_TOTALS) if saved else None)

    def tables(self) -> dict[str, pl.DataFrame]:
        """All that waits for a later row, so that it can outlast a crash."""
        notes = {f"logs/{join.name}": recent.rows for join, recent in self._recent.items()}
        return notes | {_QUESTIONS: self._exchanges.waiting, _TOTALS: self.totals.rows}

    def add(self, records: Records) -> Records:
        """Keep the notes of the rows that are new, and return those rows."""
        records = self._duplicates.new(records)
        self.note(records)
        return records

    def note(self, records: Records) -> None:
        for join, notes in records.notes.items():
            is_known = pl.any_horizontal(pl.col(join.values).is_not_null())
            notes = notes.select("link", "start", *join.values)
            notes = notes.filter(pl.col("link").is_not_null(), is_known)
            if join in self._recent:
                self._recent[join].add(notes)
            else:
                self._ledgers[join].add(join.keyed(notes))
        if records.running_totals is not None:
            self.totals.add(records.running_totals)

    def linked(self, records: Records) -> Batch:
        flows, events = records.flows, dict(records.events)
        if records.dns_messages is not None and records.dns_messages.height:
            events[DNS] = self._exchanges.add(records.dns_messages)
        if flows is not None and flows.height and "link" in flows:
            self.totals.close(flows)
            links, flows = flows["link"], self._add_server_names(flows)
            if self._recent:
                self._recent[SERVER_NAMES].forget(links)
        return _as_batch(flows, {type: self._fill_events(rows) for type, rows in events.items()})

    def unfinished(self) -> Batch:
        """Queries without an answer and connections without an end. They go on waiting."""
        flows, queries = self.totals.rows, self._exchanges.waiting
        return _as_batch(self._add_server_names(flows) if flows.height else None, {DNS: queries})

    def stale(self) -> Batch:
        """The open connections of which no more is heard."""
        flows = self.totals.take_stale()
        return _as_batch(None if flows is None else self._add_server_names(flows), {})

    def give_up(self) -> Batch:
        """What is `unfinished`, for the last time."""
        batch = self.unfinished()
        self._exchanges.waiting = self.totals.rows = pl.DataFrame()
        return batch

    def preview(self, records: Records) -> Batch:
        """For records that will come again, so nothing is remembered of them."""
        events = {type: self._fill_events(rows) for type, rows in records.events.items()}
        return _as_batch(records.flows, events)

    def _notes(self, join: Join) -> JoinStore:
        return self._recent[join] if self._recent else self._ledgers[join]

    def _add_server_names(self, flows: pl.DataFrame) -> pl.DataFrame:
        flows = flows.rename({"link": SERVER_NAMES.column})
        return SERVER_NAMES.fill(flows, self._notes(SERVER_NAMES), pl.col("start"), flow.end)

    def _fill_events(self, events: pl.DataFrame) -> pl.DataFrame:
        for join in _joins_of(events):
            events = join.fill(events, self._notes(join), pl.col("time"), pl.col("time"))
        return events


def hold_back(records: Records, hold: Callable[[EventType, pl.DataFrame], None]) -> Records:
    """Give `hold` the events that a later row may add to, and return the rest."""
    ready = {}
    for type, events in records.events.items():
        if _joins_of(events):
            hold(type, needed(type, events))
        else:
            ready[type] = events
    return replace(records, events=ready)


def _joins_of(events: pl.DataFrame) -> Iterable[Join]:
    """Those from which the events want something."""
    columns = set(events.columns)
    return [join for join in JOINS if join.column in columns]


class _RecentNotes:
    def __init__(self, join: Join, rows: pl.DataFrame | None) -> None:
        self._join, self.rows = join, pl.DataFrame() if rows is None else rows

    def __bool__(self) -> bool:
        return bool(self.rows.height)

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            too_old = rows.select(pl.col("start").median() - _MAX_NOTE_AGE).item()
            kept = [self.rows.filter(pl.col("start") >= too_old)] if self else []
            both = pl.concat([*kept, rows], how="diagonal_relaxed").tail(MAX_RECENT_NOTES)
            self.rows = both.rechunk() if both.n_chunks() > _MAX_CHUNKS else both

    def forget(self, links: pl.Series) -> None:
        if self:
            self.rows = self.rows.remove(pl.col("link").is_in(links.implode()))

    def matching(self, wanted: pl.DataFrame) -> list[pl.DataFrame]:
        notes = self._join.keyed(self.rows)
        return [notes.filter(pl.col("key").is_in(wanted["key"].implode()))]


def _as_batch(flows: pl.DataFrame | None, events: Mapping[EventType, pl.DataFrame]) -> Batch:
    return Batch(
        flow.FLOW.empty() if flows is None else _with_origin(flows, flow.FLOW),
        {
            type: _with_origin(rows, type) if type.identity else type.conform(rows)
            for type, rows in events.items()
            if rows.height
        },
    )


def _with_origin(rows: pl.DataFrame, record: Record) -> pl.DataFrame:
    absent = _null_columns(record, frozenset(rows.columns))
    return record.conform(rows.with_columns(absent)).hstack([rows["origin"]])


@lru_cache(maxsize=64)  # Making them for each block would hold up the one thread that links.
def _null_columns(record: Record, present: frozenset[str]) -> list[pl.Expr]:
    return [
        pl.lit(None, it.dtype).alias(it.name) for it in record.columns if it.name not in present
    ]
