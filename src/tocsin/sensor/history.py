"""The summaries within the sensor's horizon: pieces in the checkpoint, and rows yet to be saved."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from tocsin.features.site import COVERAGE
from tocsin.features.summary import DAY, HOUR, Store, Summary
from tocsin.features.summary_store import LocalStore
from tocsin.state.checkpoint import Checkpoint, Piece, Tables
from tocsin.state.directory import State

# The horizon is counted in minutes that had traffic, so odd timestamps cannot sweep it clean.
HORIZON_MINUTES, HORIZON_ROWS = 2 * DAY, 20_000_000
_RECENT_MINUTES, _RECENT_ROWS = 15, 100_000
_ROWS_IN_MEMORY = 150_000  # Less than for files, since several judgements may run at once.
_PIECE_MINUTES, _PIECE_ROWS = HOUR, 100_000


@dataclass(frozen=True)
class View:
    """Some of the history as it stood at one moment. Any thread may read it."""

    checkpoint: Checkpoint
    pieces: list[Piece]
    loose: list[Tables] = field(default_factory=list)

    def tables(self) -> Iterator[Tables]:
        return chain(map(self.checkpoint.tables, self.pieces), self.loose)

    @contextmanager
    def store(self, summaries: Sequence[Summary]) -> Iterator[Store]:
        with LocalStore(summaries, _ROWS_IN_MEMORY) as store:
            for tables in self.tables():
                for summary in summaries:
                    if summary.name in tables:
                        store.add_rows(summary, tables[summary.name])
            yield store

    def recent(self) -> "View":
        count = max(_newest_within(self.pieces, _RECENT_MINUTES, _RECENT_ROWS), 1)
        return View(self.checkpoint, self.pieces[-count:], self.loose)


@contextmanager
def stored_summaries(state: State, summaries: Sequence[Summary]) -> Iterator[Store]:
    """The whole horizon, for a thread or process that reads it while the sensor goes on."""
    with ExitStack() as reading:
        with state.database.snapshot():
            view = View(state.checkpoint, state.checkpoint.pieces())
            store = reading.enter_context(view.store(summaries))
        yield store


class History:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.unsaved: list[Tables] = []

    def view(self, provisional: Iterable[Tables] = ()) -> View:
        return View(self._checkpoint, self._checkpoint.pieces(), [*self.unsaved, *provisional])

    @property
    def is_overfull(self) -> bool:
        """Whether traffic has come so fast that it must wait for a judgement."""
        pieces = self._checkpoint.pieces()
        fitting = _newest_within(pieces, HORIZON_MINUTES * 1.25, HORIZON_ROWS * 1.25)
        return fitting < len(pieces)

    def save(self, summaries: Sequence[Summary], in_use: Sequence[Piece]) -> None:
        """Write the unsaved rows as a piece, which swallows the small pieces before it.

        Call it in a transaction, and empty `unsaved` once that is committed.
        """
        pieces, parts = self._checkpoint.pieces(), list(self.unsaved)
        if not (rows := sum(len(table) for tables in parts for table in tables.values())):
            return
        minutes = {minute for tables in parts for minute in tables[COVERAGE.name]["minute"]}
        minutes = minutes.difference(*(piece.minutes for piece in pieces))
        for piece in reversed(pieces):
            is_full = (
                rows + piece.rows > _PIECE_ROWS or len(minutes | piece.minutes) > _PIECE_MINUTES
            )
            if is_full or piece.rows > 4 * rows or piece in in_use:
                break
            parts.append(self._checkpoint.tables(piece))
            rows, minutes = rows + piece.rows, minutes | piece.minutes
            self._checkpoint.remove([piece])
        self._checkpoint.add(_merged(summaries, parts), minutes)

    def forget(self, judged: View) -> int | None:
        """Drop judged pieces that lie past the horizon. Return the last minute lost, if any."""
        pieces = self._checkpoint.pieces()
        kept = _newest_within(pieces, HORIZON_MINUTES, HORIZON_ROWS)
        old = [piece for piece in pieces[: len(pieces) - kept] if piece in judged.pieces]
        self._checkpoint.remove(old)
        return max(chain([0], *(piece.minutes for piece in old))) if old else None

    def drop_unlike(self, empty: Tables) -> None:
        """Start afresh if another version of Tocsin wrote the summaries with other columns."""
        pieces = self._checkpoint.pieces()
        for piece in pieces[-1:]:
            stored = self._checkpoint.tables(piece)
            if any(stored.get(name, table).schema != table.schema for name, table in empty.items()):
                self._checkpoint.remove(pieces)


def _newest_within(pieces: Sequence[Piece], minutes: float, rows: float) -> int:
    """How many of the newest pieces it takes to reach either amount."""
    for count, piece in enumerate(reversed(pieces)):
        if minutes <= 0 or rows <= 0:
            return count
        minutes, rows = minutes - len(piece.minutes), rows - piece.rows
    return len(pieces)


def _merged(summaries: Sequence[Summary], parts: list[Tables]) -> Tables:
    return {
        summary.name: summary.merge(pl.concat(tables))
        for summary in summaries
        if (tables := [part[summary.name] for part in parts if summary.name in part])
    }
