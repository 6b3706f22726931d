"""Summarises a run's input, and writes it to the state directory as a draft.

Nothing counts until `commit`. So a run that fails leaves no trace, and can simply be run again.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter

import polars as pl

from tocsin.features.site import SITE_SUMMARIES, Site, survey
from tocsin.features.summary import Rows, Summary
from tocsin.features.summary_store import MAX_THREADS, schemas, store_from_rows
from tocsin.parallel import in_parallel
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW
from tocsin.records.tally import Tally
from tocsin.runtime.duplicates import Duplicates, fingerprints, scheme
from tocsin.runtime.history import HistorySnapshot, fits, new_minutes, past_horizon
from tocsin.runtime.pipeline import Pipeline
from tocsin.state.checkpoint import Piece, Tables
from tocsin.state.directory import State
from tocsin.state.events import SEGMENT_EVENTS, EventDraft
from tocsin.state.flows import SEGMENT_FLOWS, Segment

# Traffic further than this from a run's is another capture, perhaps of another network.
MAX_GAP_SECONDS = 7 * 86_400

_Part = tuple[Tables, pl.DataFrame]  # A piece's tables, and its records' fingerprints.


class Draft:
    def __init__(self, state: State, pipeline: Pipeline, tally: Tally) -> None:
        self._state, self._pipeline, self._tally = state, pipeline, tally
        self._earlier = state.checkpoint.pieces()
        # A record is a duplicate only for the summaries that the earlier run made of it.
        self._groups = [
            (summaries, Duplicates(state, pieces))
            for pieces, summaries in _by_pieces(pipeline.summaries, state, self._earlier).items()
        ]
        self._segments: list[Segment] = []
        self._events = EventDraft(state.events)
        self._lost_minutes: list[int] = []
        self._site_rows: list[Rows] = []
        self.period = 0.0, 0.0  # Of all that `rows` gave, in seconds since 1970.

    def rows(self, batches: Iterable[Batch]) -> Iterator[Rows]:
        """The summaries of what is new in the batches, and then of the traffic around it."""
        by_name = {summary.name: summary for summary in self._pipeline.summaries}
        threads = min(self._pipeline.threads, MAX_THREADS)
        for parts in in_parallel(self._summarise, self._new(batches), threads):
            for tables, prints in parts:
                if prints.height:
                    self._add_piece(tables, prints)
                yield from ((by_name[name], rows) for name, rows in tables.items())
        yield from HistorySnapshot(self._state.checkpoint, self._adjoining_pieces()).rows(
            self._pipeline.summaries
        )

    @cached_property
    def site(self) -> Site:
        """The site as this input alone shows it, duplicates of earlier runs included."""
        settings = self._pipeline.settings
        with store_from_rows(SITE_SUMMARIES, self._site_rows, threads=1) as store:
            return survey(store, settings.home, settings.tuning)

    def commit(self) -> list[int]:
        """Call it in a transaction. Return the last minute of each piece that did not fit."""
        self._state.checkpoint.commit_drafts()
        self._state.flows.commit(self._segments)
        self._events.commit()
        return self._lost_minutes

    def _adjoining_pieces(self) -> list[Piece]:
        """The stored pieces that are within MAX_GAP_SECONDS of this input, or of each other."""
        if not (self.site.start and self.site.end):
            return []
        first, last = self.site.start.timestamp(), self.site.end.timestamp()
        periods = {piece: self._state.checkpoint.period(piece) for piece in self._earlier}
        for since, until in sorted(periods.values()):
            last = max(last, until) if since <= last + MAX_GAP_SECONDS else last
        for since, until in sorted(periods.values(), key=itemgetter(1), reverse=True):
            first = min(first, since) if until >= first - MAX_GAP_SECONDS else first
        self.period = first, last + 60
        return [it for it, (since, until) in periods.items() if first <= since and until <= last]

    def _new(self, batches: Iterable[Batch]) -> Iterator[list[Batch]]:
        """Each batch, and then the part of it that is new to each group of summaries."""
        (_, duplicates), *others = self._groups
        waiting = FLOW.empty()
        for batch in batches:
            new = duplicates.unsummarised(batch, self._tally)
            waiting = pl.concat([waiting, new.flows])
            whole = waiting.height - waiting.height % SEGMENT_FLOWS
            self._keep(waiting.head(whole))
            waiting = waiting.slice(whole)
            self._events.add(new.events)
            self._events.write(at_least=SEGMENT_EVENTS // 2)
            rest = (it.unsummarised(batch, Tally()) for _, it in others)
            yield [batch, *(batch if it.rows == batch.rows else it for it in (new, *rest))]
        self._keep(waiting)
        self._events.write()

    def _keep(self, flows: pl.DataFrame) -> None:
        _, duplicates = self._groups[0]
        self._segments += self._state.flows.draft(duplicates.unstored(flows))

    def _summarise(self, batches: list[Batch]) -> list[_Part]:
        whole, *news = batches
        parts: list[_Part] = []
        complete: Tables = {}
        for (summaries, _), new in zip(self._groups, news, strict=True):
            if new is whole:
                complete |= _tables(summaries, new)
            else:
                parts.append((_tables(summaries, new), fingerprints(new)))
        if complete:
            parts.append((dict(complete), fingerprints(whole)))
        complete |= _tables([it for it in SITE_SUMMARIES if it.name not in complete], whole)
        self._site_rows.extend([(it, complete[it.name]) for it in SITE_SUMMARIES])
        return parts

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


def _by_pieces(
    summaries: Sequence[Summary], state: State, pieces: Sequence[Piece]
) -> dict[tuple[Piece, ...], list[Summary]]:
    """The summaries, grouped by the pieces that have them. Mostly all pieces have all."""
    layouts = {piece: state.checkpoint.layout(piece) for piece in pieces}
    groups: dict[tuple[Piece, ...], list[Summary]] = {}
    for summary, schema in schemas(summaries).items():
        having = tuple(
            piece
            for piece, layout in layouts.items()
            if summary.name in layout and fits(layout[summary.name], summary, schema)
        )
        groups.setdefault(having, []).append(summary)
    return groups


def _tables(summaries: Sequence[Summary], batch: Batch) -> Tables:
    collected = [summary.of(batch) for summary in summaries]
    return {
        summary.name: summary.merge(rows).cast(rows.schema)
        for summary, rows in zip(summaries, collected, strict=True)
    }
