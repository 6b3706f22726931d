"""Hands the messages that the shards have spooled to the parsers of their protocols."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from threading import Lock, Semaphore
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from tocsin.capture import catalog
from tocsin.capture.inbox import Inbox
from tocsin.capture.messages import Events, Messages, Parser
from tocsin.capture.pairing import Pairs, pair
from tocsin.capture.protocols.registry import PAIR_PARSERS, PARSERS, QUIC
from tocsin.capture.spool_frames import UNNAMED, Wanted
from tocsin.capture.wire import Rows
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally

if TYPE_CHECKING:
    from tocsin.capture.protocols.quic import QuicParser

_SPARE_JOBS = 2  # Unfinished, beyond one for each thread. Each holds a full inbox.
_MAX_JOBS = 64  # With those that have finished behind a slow one.

Job = Callable[[Tally], list[Batch]]


class Parsing:
    """The parsers of one meter. Any thread may call `add`, and one at a time the other methods.

    Each parser has threads of its own, since Polars keeps compiled patterns by thread. One with
    state has a single thread, which keeps its messages in order.
    """

    def __init__(self, tally: Tally, wanted: Wanted, threads: int) -> None:
        self._tally, self._wanted, self._threads = tally, wanted, threads
        self.origin = 0  # Of the messages that wait, where origins are wanted.
        parsed = {QUIC: PARSERS[QUIC]} if wanted.flows_only else PAIR_PARSERS | PARSERS
        self.protocols = frozenset(name for names in parsed.values() for name in names)
        self._inboxes = {
            path: Inbox(np.array([it in names for it in catalog.PROTOCOL_NAMES]))
            for path, names in parsed.items()
        }
        self._parsers: dict[str, Parser] = {}
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._running = Semaphore(threads)
        self._jobs: deque[tuple[Future[list[Batch]], Tally]] = deque()
        self._lock = Lock()

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)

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
                        self._hand_over(path, full)
        pools["count"] = pools["data_used"] = pools["is_full"] = 0

    def flush(self, *paths: str) -> None:
        """Start on all messages so far, or on those of some parsers."""
        with self._lock:
            for path in paths or self._inboxes:
                if (messages := self._inboxes[path].take()) is not None:
                    self._hand_over(path, messages)

    def name_later(self, batch: Batch) -> None:
        """Give the batch back through `ready`, with the names of its QUIC flows."""
        self.flush(QUIC)
        with self._lock:
            self._start(QUIC, lambda _: [self.named(batch)])

    def ready(self, waits: bool) -> list[Batch]:
        """What the parsers have finished. It also waits if they have fallen far behind."""
        with self._lock:
            unfinished = {job for job, _ in self._jobs if not job.done()}
        while len(unfinished) > self._threads + _SPARE_JOBS:
            unfinished = wait(unfinished, return_when=FIRST_COMPLETED).not_done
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
        batches = [
            it for parser in self._parsers.values() for it in self._batches(parser.pending())
        ]
        for path in filter(PAIR_PARSERS.__contains__, self._inboxes):
            if (waiting := self._inboxes[path].content()) is not None:
                batches += self._parse_pairs(path, pair(waiting, gives_all=True)[0], 0, Tally())
        return batches

    def _hand_over(self, path: str, messages: Messages) -> None:
        if path in PARSERS:
            self._start(path, partial(self._parse, path, messages, self.origin))
            return
        pairs, waiting = pair(messages)
        self._inboxes[path].put_back(waiting)
        if len(pairs.requests.rows):
            self._start(path, partial(self._parse_pairs, path, pairs, self.origin))

    def _start(self, path: str, job: Job) -> None:
        tally = Tally()
        if self._threads == 1:
            future: Future[list[Batch]] = Future()
            future.set_result(job(tally))
        else:
            if path not in self._pools:
                workers = 1 if path in PARSERS else max(self._threads // 3, 1)
                self._pools[path] = ThreadPoolExecutor(workers, "tocsin-parser")
            future = self._pools[path].submit(self._run, job, tally)
        self._jobs.append((future, tally))

    def _run(self, job: Job, tally: Tally) -> list[Batch]:
        with self._running:
            return job(tally)

    def _parse(self, path: str, messages: Messages, origin: int, tally: Tally) -> list[Batch]:
        if path not in self._parsers:
            self._parsers[path] = resolve_name(path)()
        return self._batches(self._parsers[path].parse(messages, tally), origin)

    def _parse_pairs(self, path: str, pairs: Pairs, origin: int, tally: Tally) -> list[Batch]:
        return self._batches(resolve_name(path)(pairs, tally), origin)

    def _batches(self, found: Events, origin: int = 0) -> list[Batch]:
        events = {type: type.conform(frame) for type, frame in found.items() if frame.height}
        if self._wanted.origins:
            column = pl.lit(origin, pl.UInt32).alias("origin")
            events = {type: frame.with_columns(column) for type, frame in events.items()}
        return [Batch(events=events)] if events and not self._wanted.flows_only else []
