"""Delays the events that a later row may complete, such as a handshake before its certificate.

Zeek flushes each log on its own, about once a second, so related rows can appear in either order.
"""

import time
from collections import defaultdict, deque
from typing import NamedTuple

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.events.known import event_types
from tocsin.sources.tabular.layout import Records

HOLD_SECONDS = 5
MAX_HELD_EVENTS = 1 << 15  # They are written again with each checkpoint.
_SAVED = {"type": pl.String, "rows": pl.Binary}


class _Held(NamedTuple):
    since: float
    type: EventType
    rows: pl.DataFrame


class HeldEvents:
    def __init__(self, saved: pl.DataFrame | None) -> None:
        self._queue: deque[_Held] = deque()
        for name, rows in () if saved is None else saved.rows():
            if type := event_types().get(name):  # Its plug-in may have been removed.
                self.add(type, pl.read_ipc_stream(rows))

    def add(self, type: EventType, rows: pl.DataFrame) -> None:
        if rows.height:
            self._queue.append(_Held(time.monotonic(), type, rows))

    def release(self, everything: bool = False) -> list[Records]:
        """Those that have waited long enough or are over the limit, oldest first."""
        queue, released, due = self._queue, [], time.monotonic() - HOLD_SECONDS
        count = sum(it.rows.height for it in queue)
        while queue and (everything or count > MAX_HELD_EVENTS or queue[0].since <= due):
            _, type, rows = queue.popleft()
            released.append(Records(events={type: rows}))
            count -= rows.height
        return released

    def peek(self) -> list[Records]:
        """All of them, in as few frames as their columns allow. They stay held."""
        alike: defaultdict[tuple[EventType, str], list[pl.DataFrame]] = defaultdict(list)
        for _, type, rows in self._queue:
            alike[type, str(rows.schema)].append(rows)
        return [Records(events={type: pl.concat(frames)}) for (type, _), frames in alike.items()]

    def saved(self) -> pl.DataFrame:
        """One row for each frame, since their columns differ from log to log."""
        rows = [(it.type.name, it.rows.write_ipc_stream(None).getvalue()) for it in self._queue]
        return pl.DataFrame(rows, _SAVED, orient="row")
