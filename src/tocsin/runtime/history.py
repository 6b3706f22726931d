"""The summaries within the horizon: pieces in the checkpoint, and rows yet to be saved."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from tocsin.features.merging import SUM
from tocsin.features.site import COVERAGE
from tocsin.features.summary import DAY, HOUR, Rows, Store, Summary
from tocsin.features.summary_store import LocalStore, schemas
from tocsin.runtime.duplicates import scheme
from tocsin.state.checkpoint import Checkpoint, Piece, Tables
from tocsin.state.directory import State

# The horizon is counted in minutes that had traffic, so odd timestamps cannot sweep it clean.
HORIZON_MINUTES, HORIZON_ROWS = 2 * DAY, 20_000_000
_RECENT_MINUTES, _RECENT_ROWS = 15, 100_000
_ROWS_IN_MEMORY = 150_000  # Less than for files, since several judgements may run at once.
_PIECE_MINUTES, _PIECE_ROWS = HOUR, 100_000


@dataclass(frozen=True)
class HistorySnapshot:
    """Some of the history as it stood at one moment. Any thread may read it."""

    checkpoint: Checkpoint
    pieces: list[Piece]
    loose: list[Tables] = field(default_factory=list)

    def tables(self) -> Iterator[Tables]:
        return chain(map(self.checkpoint.tables, self.pieces), self.loose)

    @contextmanager
    def store(self, summaries: Sequence[Summary]) -> Iterator[Store]:
        with LocalStore(summaries, _ROWS_IN_MEMORY) as store:
            for summary, rows in self.rows(summaries):
                store.add_rows(summary, rows)
            yield store

    def rows(self, summaries: Sequence[Summary]) -> Iterator[Rows]:
        """A table that another version wrote with other keys is left out, and only that one."""
        wanted = schemas(summaries).items()
        for tables in self.tables():
            for summary, schema in wanted:
                if (rows := tables.get(summary.name)) is not None and fits(
                    rows.schema, summary, schema
                ):
                    yield summary, _conform(rows, summary, schema)

    def recent(self) -> "HistorySnapshot":
        count = max(_newest_within(self.pieces, _RECENT_MINUTES, _RECENT_ROWS), 1)
        return HistorySnapshot(self.checkpoint, self.pieces[-count:], self.loose)


@contextmanager
def stored_summaries(state: State, summaries: Sequence[Summary]) -> Iterator[Store]:
    """The whole horizon, for a thread or process that reads it while the sensor goes on."""
    with ExitStack() as reading:
        with state.database.snapshot():
            view = HistorySnapshot(state.checkpoint, state.checkpoint.pieces())
            store = reading.enter_context(view.store(summaries))
        yield store


class History:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.unsaved: list[Tables] = []
        self.unsaved_fingerprints: list[pl.DataFrame] = []

    def view(self, provisional: Iterable[Tables] = ()) -> HistorySnapshot:
        return HistorySnapshot(
            self._checkpoint, self._checkpoint.pieces(), [*self.unsaved, *provisional]
        )

    @property
    def is_overfull(self) -> bool:
        """Whether traffic has come so fast that it must wait for a judgement."""
        pieces = self._checkpoint.pieces()
        fitting = _newest_within(pieces, HORIZON_MINUTES * 1.25, HORIZON_ROWS * 1.25)
        return fitting < len(pieces)

    def save(self, summaries: Sequence[Summary], in_use: Sequence[Piece]) -> None:
        """Write the unsaved rows as a piece, which swallows the small pieces before it.

        Call it in a transaction, and `clear` once that is committed.
        """
        pieces, parts = self._checkpoint.pieces(), list(self.unsaved)
        if not (rows := sum(len(table) for tables in parts for table in tables.values())):
            return
        minutes, swallowed = new_minutes(parts, pieces), []
        layout = {name: table.schema for tables in parts for name, table in tables.items()}
        for piece in reversed(pieces):
            is_full = (
                rows + piece.rows > _PIECE_ROWS or len(minutes | piece.minutes) > _PIECE_MINUTES
            )
            if is_full or piece.rows > 4 * rows or piece in in_use:
                break
            tables = self._checkpoint.tables(piece)
            if any(layout.get(name) != table.schema for name, table in tables.items()):
                break  # It was written for other detectors, or by another version.
            parts.append(tables)
            swallowed.append(piece)
            rows, minutes = rows + piece.rows, minutes | piece.minutes
        number = self._checkpoint.add(_merge_tables(summaries, parts), minutes, swallowed)
        if self.unsaved_fingerprints:
            prints = pl.concat(self.unsaved_fingerprints)
            self._checkpoint.add_fingerprints(number, scheme(), prints)

    def clear(self) -> None:
        self.unsaved, self.unsaved_fingerprints = [], []

    def forget(self, pieces: Sequence[Piece]) -> int | None:
        """Drop pieces. Return the last minute lost, if any."""
        self._checkpoint.remove(pieces)
        return max(chain([0], *(piece.minutes for piece in pieces))) if pieces else None

    def outdated(self, stored_before: float) -> list[Piece]:
        """The pieces that lie past the horizon, or past retention."""
        pieces = self._checkpoint.pieces()
        beyond = set(past_horizon(pieces))
        return [it for it in pieces if it in beyond or (it.stored or 0) < stored_before]

    def holds(self, summaries: Sequence[Summary]) -> bool:
        """Whether there is a piece, and the newest has all these summaries as they now are."""
        if not (pieces := self._checkpoint.pieces()):
            return False
        layout = self._checkpoint.layout(pieces[-1])
        return all(layout.get(it.name) == schema for it, schema in schemas(summaries).items())


def past_horizon(pieces: list[Piece]) -> list[Piece]:
    return pieces[: len(pieces) - _newest_within(pieces, HORIZON_MINUTES, HORIZON_ROWS)]


def new_minutes(parts: Iterable[Tables], earlier: Iterable[Piece]) -> set[int]:
    covered = (tables[COVERAGE.name] for tables in parts if COVERAGE.name in tables)
    minutes = {minute for rows in covered for minute in rows["minute"]}
    return minutes.difference(*(piece.minutes for piece in earlier))


def fits(stored: pl.Schema, summary: Summary, schema: pl.Schema) -> bool:
    """Whether stored rows can serve as today's: they may lack values, but no key."""
    return all(
        stored[name].base_type() == dtype.base_type()
        or (stored[name].is_numeric() and dtype.is_numeric())
        if name in stored
        else name in summary.values
        for name, dtype in schema.items()
    )


def _conform(rows: pl.DataFrame, summary: Summary, schema: pl.Schema) -> pl.DataFrame:
    """A value that was not yet measured is 0 if it is a sum, and otherwise null."""
    if rows.schema == schema:
        return rows
    missing = (name for name in schema if name not in rows.columns)
    filled = {name: pl.lit(0 if summary.values[name] is SUM else None) for name in missing}
    return rows.with_columns(**filled).select(schema.names()).cast(schema, strict=False)


def _newest_within(pieces: Sequence[Piece], minutes: float, rows: float) -> int:
    """How many of the newest pieces it takes to reach either amount."""
    for count, piece in enumerate(reversed(pieces)):
        if minutes <= 0 or rows <= 0:
            return count
        minutes, rows = minutes - len(piece.minutes), rows - piece.rows
    return len(pieces)


def _merge_tables(summaries: Sequence[Summary], parts: list[Tables]) -> Tables:
    return {
        summary.name: summary.merge(pl.concat(tables))
        for summary in summaries
        if (tables := [part[summary.name] for part in parts if summary.name in part])
    }
