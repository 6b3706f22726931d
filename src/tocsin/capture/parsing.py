"""Hands the messages that the shards have spooled to the parsers of their protocols."""

from collections.abc import Iterable
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from tocsin.capture import catalog
from tocsin.capture.messages import Events, Messages, Parser
from tocsin.capture.protocols.registry import PARSERS, QUIC
from tocsin.capture.spools import UNNAMED, Wanted
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally

if TYPE_CHECKING:
    from tocsin.capture.protocols.quic import QuicParser

# Each call of a parser has a fixed cost, so messages wait until there are this many.
_ROUND_ROWS, _ROUND_BYTES = 1 << 15, 1 << 24


class Parsing:
    """The parsers of one meter. Use it from one thread at a time."""

    def __init__(self, tally: Tally, wanted: Wanted) -> None:
        self._tally, self._wanted = tally, wanted
        self.origin = 0  # Of the messages that wait, where origins are wanted.
        self._parsers: dict[str, Parser] = {}
        self._waiting: list[Messages] = []
        self._rows = self._bytes = 0

    @property
    def protocols(self) -> frozenset[str]:
        """Those whose messages are wanted."""
        names = (name for protocols in PARSERS.values() for name in protocols)
        return frozenset(PARSERS[QUIC] if self._wanted.flows_only else names)

    def add(self, messages: Messages) -> list[Batch]:
        self._waiting.append(messages)
        self._rows += len(messages.rows)
        self._bytes += len(messages.data)
        return self.flush() if self._rows >= _ROUND_ROWS or self._bytes >= _ROUND_BYTES else []

    def flush(self) -> list[Batch]:
        """The events of all messages so far."""
        if not self._waiting:
            return []
        messages = Messages.joined(self._waiting)
        self._waiting, self._rows, self._bytes = [], 0, 0
        protocols = np.ascontiguousarray(messages.rows["protocol"])
        present = {catalog.PROTOCOL_NAMES[it] for it in np.flatnonzero(np.bincount(protocols))}
        found = []
        for path, names in PARSERS.items():
            if present.intersection(names):
                if path not in self._parsers:
                    self._parsers[path] = resolve_name(path)()
                is_its = np.array([name in names for name in catalog.PROTOCOL_NAMES])[protocols]
                found.append(self._parsers[path].parse(messages.where(is_its), self._tally))
        batches = [] if self._wanted.flows_only else _batches(found)
        if not self._wanted.origins:
            return batches
        origin = pl.lit(self.origin, pl.UInt32).alias("origin")
        return [batch.map(lambda frame: frame.with_columns(origin)) for batch in batches]

    def named(self, batch: Batch) -> list[Batch]:
        """The batch with the names of its QUIC flows, after any events that this made ready."""
        flows = batch.flows
        if UNNAMED not in flows:
            return [batch]
        ready = self.flush()
        if QUIC in self._parsers:
            rows = (flows[UNNAMED] != 0).arg_true()
            goes_on = flows["end_reason"].gather(rows).is_in(["active", "open"])
            parser = cast("QuicParser", self._parsers[QUIC])
            names = map(parser.name_of, flows[UNNAMED].gather(rows), goes_on)
            named = flows["server_name"].clone().scatter(rows, pl.Series(names, dtype=pl.String))
            flows = flows.with_columns(named)
        return [*ready, replace(batch, flows=flows.drop(UNNAMED))]

    def pending(self) -> list[Batch]:
        """The events that still wait for an answer, as they stand. They will be given again."""
        parsers = () if self._wanted.flows_only else self._parsers.values()
        return _batches(parser.pending() for parser in parsers)


def _batches(found: Iterable[Events]) -> list[Batch]:
    events: Events = {}
    for each in found:
        for type, frame in each.items():
            if frame.height:
                whole = type.conform(frame)
                events[type] = pl.concat([events[type], whole]) if type in events else whole
    return [Batch(events=events)] if events else []
