"""Takes a run's input into a store, and writes it to the state directory as a draft.

Nothing counts until `commit`. So a run that fails leaves no trace, and can simply be run again.
"""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from tocsin.features.site import COVERAGE, SITE_SUMMARIES, Site, survey
from tocsin.features.summary import Summary
from tocsin.features.summary_store import LocalStore
from tocsin.parallel import in_parallel
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW
from tocsin.records.tally import Tally
from tocsin.runtime.duplicates import Duplicates, fingerprints, scheme
from tocsin.runtime.history import new_minutes, past_horizon
from tocsin.state.checkpoint import Tables
from tocsin.state.directory import State
from tocsin.state.events import SEGMENT_EVENTS, EventDraft
from tocsin.state.flows import SEGMENT_FLOWS, Segment

MAX_THREADS = 2  # As in `summarised`.


class Draft:
    def __init__(
        self, state: State, store: LocalStore, summaries: Sequence[Summary], tally: Tally
    ) -> None:
        self._state, self._store, self._summaries, self._tally = state, store, summaries, tally
        self._duplicates, self._earlier = Duplicates(state), state.checkpoint.pieces()
        self._segments: list[Segment] = []
        self._events = EventDraft(state.events)
        self._lost_minutes: list[int] = []
        self._coverage: list[pl.DataFrame] = []

    def take(self, batches: Iterable[Batch], threads: int) -> None:
        threads = min(threads, MAX_THREADS)
        for tables, prints in in_parallel(self._summarise, self._new(batches), threads):
            if prints.height:
                self._add_piece(tables, prints)

    def site(self) -> Site:
        """For the period of this input alone, with the records that earlier runs had too."""
        with LocalStore(SITE_SUMMARIES) as store:
            for rows in self._coverage:
                store.add_rows(COVERAGE, rows)
            return survey(store)

    def commit(self) -> list[int]:
        """Call it in a transaction. Return the last minute of each piece that did not fit."""
        self._state.checkpoint.commit_drafts()
        self._state.flows.commit(self._segments)
        self._events.commit()
        return self._lost_minutes

    def _new(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Batch]]:
        """Each batch, with the part of it that is new."""
        waiting = FLOW.empty()
        for batch in batches:
            new = self._duplicates.unsummarised(batch, self._tally)
            waiting = pl.concat([waiting, new.flows])
            whole = waiting.height - waiting.height % SEGMENT_FLOWS
            self._keep(waiting.head(whole))
            waiting = waiting.slice(whole)
            self._events.add(new.events)
            self._events.write(at_least=SEGMENT_EVENTS // 2)
            yield batch, batch if new.rows == batch.rows else new
        self._keep(waiting)
        self._events.write()

    def _keep(self, flows: pl.DataFrame) -> None:
        self._segments += self._state.flows.draft(self._duplicates.unstored(flows))

    def _summarise(self, batches: tuple[Batch, Batch]) -> tuple[Tables, pl.DataFrame]:
        whole, new = batches
        tables = {}
        collected = pl.collect_all(summary.rows(new) for summary in self._summaries)
        for summary, rows in zip(self._summaries, collected, strict=True):
            tables[summary.name] = summary.merge(rows).cast(rows.schema)
            self._store.add_rows(summary, tables[summary.name])
        coverage = tables[COVERAGE.name] if new is whole else COVERAGE.rows(whole).collect()
        self._coverage.append(coverage)
        return tables, fingerprints(new)

    def _add_piece(self, tables: Tables, prints: pl.DataFrame) -> None:
        checkpoint = self._state.checkpoint
        with self._state.database.transaction():
            minutes = new_minutes([tables], self._earlier + checkpoint.pieces(drafts=True))
            piece = checkpoint.add(tables, minutes, is_draft=True)
            checkpoint.add_fingerprints(piece, scheme(), prints)
            # All of a long input is judged, but only its end is kept for the next run.
            lost = past_horizon(checkpoint.pieces(drafts=True))
            self._lost_minutes += [max(it.minutes, default=0) for it in lost]
            checkpoint.remove(lost)
