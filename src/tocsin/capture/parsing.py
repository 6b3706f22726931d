"""Hands the messages that the shards have spooled to the parsers of their protocols."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from threading import Lock
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from tocsin.capture import catalog
from tocsin.capture.inbox import Inbox
from tocsin.capture.messages import Events, Messages, Parser
from tocsin.capture.protocols.registry import PARSERS, QUIC
from tocsin.capture.spools import UNNAMED, Wanted
from tocsin.capture.wire import Rows
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally

if TYPE_CHECKING:
    from tocsin.capture.protocols.quic import QuicParser

_MAX_JOBS = 3  # In flight.

Job = Callable[[Tally], list[Batch]]


class Parsing:
    """The parsers of one meter. Any thread may call `add`, and one at a time the other methods."""

    def __init__(self, tally: Tally, wanted: Wanted, has_thread: bool) -> None:
        self._tally, self._wanted = tally, wanted
        self.origin = 0  # Of the messages that wait, where origins are wanted.
        paths = [QUIC] if wanted.flows_only else list(PARSERS)
        self.protocols = frozenset(name for path in paths for name in PARSERS[path])
        self._inboxes = {
            path: Inbox(np.isin(catalog.PROTOCOL_NAMES, PARSERS[path])) for path in paths
        }
        self._parsers: dict[str, Parser] = {}
        self._thread = ThreadPoolExecutor(1, "tocsin-parsers") if has_thread else None
        self._jobs: deque[tuple[Future[list[Batch]], Tally]] = deque()
        self._lock = Lock()

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)

    def add(self, shards: Rows) -> None:
        """Empty the shards' spools of messages."""
        pools = shards["streams"]
        for number in np.flatnonzero(pools["count"]):
            pool = pools[number]
            messages = Messages(pool["rows"][: pool["count"]], pool["data"])
            present = np.bincount(messages.rows["protocol"], minlength=len(catalog.PROTOCOLS)) > 0
            with self._lock:
                for path, inbox in self._inboxes.items():
                    for full in inbox.add(messages) if inbox.wants(present) else ():
                        self._start(partial(self._parse, path, full, self.origin))
        pools["count"] = pools["data_used"] = pools["is_full"] = 0

    def flush(self, *paths: str) -> None:
        """Start on all messages so far, or on those of some parsers."""
        with self._lock:
            for path in paths or self._inboxes:
                if (messages := self._inboxes[path].take()) is not None:
                    self._start(partial(self._parse, path, messages, self.origin))

    def name_later(self, batch: Batch) -> None:
        """Give the batch back through `ready`, with the names of its QUIC flows."""
        self.flush(QUIC)
        with self._lock:
            self._start(lambda _: [self.named(batch)])

    def ready(self, waits: bool) -> list[Batch]:
        batches = []
        while self._jobs and (waits or len(self._jobs) > _MAX_JOBS or self._jobs[0][0].done()):
            job, tally = self._jobs.popleft()
            batches += job.result()
            for reason, count in tally.skipped.items():
                self._tally.skip(reason, count)
        return batches

    def named(self, batch: Batch) -> Batch:
        """The QUIC parser must have had the flows' messages, and be idle."""
        flows = batch.flows
        if UNNAMED in flows and QUIC in self._parsers:
            rows = (flows[UNNAMED] != 0).arg_true()
            goes_on = flows["end_reason"].gather(rows).is_in(["active", "open"])
            parser = cast("QuicParser", self._parsers[QUIC])
            names = map(parser.name_of, flows[UNNAMED].gather(rows), goes_on)
            named = flows["server_name"].clone().scatter(rows, pl.Series(names, dtype=pl.String))
            flows = flows.with_columns(named)
        return replace(batch, flows=flows.drop(UNNAMED, strict=False))

    def pending(self) -> list[Batch]:
        """The events that still wait for an answer, as they stand. No job may be in flight."""
        return [it for parser in self._parsers.values() for it in self._batches(parser.pending())]

    def _start(self, job: Job) -> None:
        tally = Tally()
        if self._thread:
            future = self._thread.submit(job, tally)
        else:
            future = Future()
            future.set_result(job(tally))
        self._jobs.append((future, tally))

    def _parse(self, path: str, messages: Messages, origin: int, tally: Tally) -> list[Batch]:
        if path not in self._parsers:
            self._parsers[path] = resolve_name(path)()
        return self._batches(self._parsers[path].parse(messages, tally), origin)

    def _batches(self, found: Events, origin: int = 0) -> list[Batch]:
        events = {type: type.conform(frame) for type, frame in found.items() if frame.height}
        if self._wanted.origins:
            column = pl.lit(origin, pl.UInt32).alias("origin")
            events = {type: frame.with_columns(column) for type, frame in events.items()}
        return [Batch(events=events)] if events and not self._wanted.flows_only else []
