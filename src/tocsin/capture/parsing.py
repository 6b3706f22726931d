"""Hands the messages that the shards have spooled to the parsers of their protocols."""

from collections.abc import Iterable
from pkgutil import resolve_name

import numpy as np
import polars as pl

from tocsin.capture import catalog
from tocsin.capture.messages import Events, Messages, Parser
from tocsin.capture.protocols.registry import PARSERS
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally

# Each call of a parser has a fixed cost, so messages wait until there are this many.
_ROUND_ROWS, _ROUND_BYTES = 1 << 15, 1 << 24


class Parsing:
    """The parsers of one meter. Use it from one thread at a time."""

    def __init__(self, tally: Tally, flows_only: bool) -> None:
        self._tally, self._flows_only = tally, flows_only
        self._parsers: dict[str, Parser] = {}
        self._waiting: list[Messages] = []
        self._rows = self._bytes = 0

    @property
    def protocols(self) -> frozenset[str]:
        """Those whose messages are wanted."""
        names = (name for protocols in PARSERS.values() for name in protocols)
        return frozenset(() if self._flows_only else names)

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
        return _batches(found)

    def pending(self) -> list[Batch]:
        """The events that still wait for an answer, as they stand. They will be given again."""
        return _batches(parser.pending() for parser in self._parsers.values())


def _batches(found: Iterable[Events]) -> list[Batch]:
    events: Events = {}
    for each in found:
        for type, frame in each.items():
            if frame.height:
                whole = type.conform(frame)
                events[type] = pl.concat([events[type], whole]) if type in events else whole
    return [Batch(events=events)] if events else []
