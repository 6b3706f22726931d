"""Skips records that an earlier run has already summarised.

The checkpoint keeps a fingerprint of each record for as long as it keeps the record's summaries.
"""

from collections.abc import Sequence
from dataclasses import replace
from zlib import crc32

import polars as pl

from tocsin.features.summary import minute_of
from tocsin.records.address import ADDRESS
from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.records.tally import Tally
from tocsin.state.checkpoint import Piece
from tocsin.state.directory import State
from tocsin.state.flows import IDENTITY

# A flow that was still open when a file was last read is new if its bytes have about quadrupled.
MIN_LOG2_GROWTH = 2


def fingerprints(batch: Batch) -> pl.DataFrame:
    events = (_fingerprints(rows, type) for type, rows in batch.events.items() if rows.height)
    return pl.concat([_fingerprints(batch.flows, None), *events])


def scheme() -> str:
    """Identifies the hash function, which Polars may change from one version to the next."""
    probe = pl.DataFrame({"time": [1], "name": ["a"], "host": pl.Series([2], dtype=ADDRESS)})
    return str(probe.hash_rows(0).item())


class Duplicates:
    """Recognises the records in the checkpoint as of this run's start, or in some `pieces`."""

    def __init__(self, state: State, pieces: Sequence[Piece] | None = None) -> None:
        pieces = state.checkpoint.pieces() if pieces is None else pieces
        numbers = {piece.number for piece in pieces}
        self._checkpoint, self._flows = state.checkpoint, state.flows
        self._segments = state.flows.segments()
        self._tables = [it for it in state.checkpoint.fingerprinted(scheme()) if it[1] in numbers]
        self._last = max((last for *_, last in self._tables), default=None)
        known = {piece for _, piece, *_ in self._tables}
        unknown = [piece for piece in pieces if piece.number not in known]
        self._unknown_minutes = [minute for piece in unknown for minute in piece.minutes]

    def unsummarised(self, batch: Batch, tally: Tally) -> Batch:
        events = {type: self._without_known(rows, type) for type, rows in batch.events.items()}
        new = Batch(self._without_known(batch.flows, None), events)
        if self._unknown_minutes:  # For pieces without fingerprints, the stored flows stand in.
            is_doubtful = minute_of(pl.col("start")).is_in(self._unknown_minutes)
            unstored = self.unstored(new.flows.filter(is_doubtful))
            new = replace(new, flows=new.flows.remove(is_doubtful).vstack(unstored))
        tally.skip("repeated_flow", batch.flows.height - new.flows.height)
        for type, rows in batch.traffic.items():
            tally.skip(type.duplicates_as, rows.height - new[type].height)
        return new

    def unstored(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Flows outlast their summaries, so some that are summarised anew are stored already."""
        newest = max((segment.newest for segment in self._segments), default=None)
        if newest is None:
            return flows
        may_be_duplicate = pl.col("start").dt.epoch("s") <= newest
        if (suspects := flows.filter(may_be_duplicate)).is_empty():
            return flows
        return flows.remove(may_be_duplicate).vstack(
            self._flows.absent_from(self._flows.segments(), suspects)
        )

    def _without_known(self, rows: pl.DataFrame, type: EventType | None) -> pl.DataFrame:
        if self._last is None or rows.is_empty():
            return rows
        first, last = rows.select(first=_second(type).min(), last=_second(type).max()).row(0)
        if first is None or first > self._last:
            return rows
        prints, is_known = _fingerprints(rows, type), pl.repeat(False, rows.height, eager=True)
        near = [
            number for number, _, since, until in self._tables if since <= last and until >= first
        ]
        wanted = pl.col("key").is_in(prints["key"].implode())
        if found := [it.filter(wanted) for it in self._checkpoint.fingerprints(near)]:
            known = pl.concat(found).group_by("key").agg(known=pl.max("log2_bytes"))
            both = prints.join(known, on="key", how="left", maintain_order="left")
            is_known = (both["log2_bytes"] < both["known"] + MIN_LOG2_GROWTH).fill_null(False)
        return rows.filter(~is_known)


def _fingerprints(rows: pl.DataFrame, type: EventType | None) -> pl.DataFrame:
    """Fingerprint events of a type or, if `type` is None, flows."""
    identity = ["time", *(type.identity or rows.columns)] if type else IDENTITY
    columns = (pl.col(it) if isinstance(it, str) else it for it in identity)
    named = rows.select(it.alias(str(place)) for place, it in enumerate(columns))
    # The codes of categories differ from one process to the next.
    keys = named.with_columns(pl.col(pl.Categorical).cast(pl.String)).hash_rows(0)
    size = pl.lit(0) if type else pl.sum_horizontal("src_bytes", "dst_bytes").clip(0)
    return rows.select(
        second=_second(type),
        key=keys ^ (crc32(type.name.encode()) if type else 0),
        log2_bytes=(size + 1).log(2).cast(pl.UInt8),
    )


def _second(type: EventType | None) -> pl.Expr:
    return pl.col("time" if type else "start").dt.epoch("s")
