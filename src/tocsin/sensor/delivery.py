"""Empties the outbox. Each destination has a thread, so one that is down holds up no other."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass
from threading import Event
from typing import Self

from tocsin.errors import TocsinError
from tocsin.records.finding import Severity
from tocsin.records.incident import Incident
from tocsin.sensor.background import in_background
from tocsin.sensor.destinations import Destination, Refused
from tocsin.sensor.health import SensorHealth
from tocsin.state.directory import State
from tocsin.state.incidents import Entry

_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.5, 30
_MAX_RETRY_AFTER_SECONDS = 3600
_MAX_TRIES = 3  # In a row, before a refused message lets the others pass.
_DRAIN_SECONDS = 15


@dataclass(frozen=True)
class Subscription:
    """Which changes are delivered."""

    concerns: Callable[[Incident], bool]
    min_severity: Severity | None = None  # The default is medium for people, and low for programs.

    def wants(self, entry: Entry, level_sent: int, is_for_people: bool = False) -> bool:
        if not self.concerns(entry):
            return False
        if is_for_people:
            is_news = entry.level > level_sent and entry.status != "withdrawn"
            return is_news and entry.level >= (self.min_severity or Severity.MEDIUM)
        # A program that has been told of an incident must learn how it ends.
        return bool(level_sent) or entry.level >= (self.min_severity or Severity.LOW)


@dataclass(frozen=True)
class _Receipt:
    entries: Sequence[Entry]  # All that are dealt with.
    sent: Sequence[Entry] = ()
    deferred: Sequence[Entry] = ()


class _Backoff:
    def __init__(self) -> None:
        self._delay, self._until = 0.0, 0.0

    @property
    def remaining(self) -> float:
        return max(self._until - time.monotonic(), 0)

    def failed(self, retry_after: float = 0) -> None:
        self._delay = min(max(2 * self._delay, _MIN_BACKOFF_SECONDS), _MAX_BACKOFF_SECONDS)
        self._until = time.monotonic() + max(self._delay, retry_after)

    def succeeded(self) -> None:
        self._delay = 0


class Courier:
    def __init__(
        self,
        destination: Destination,
        state: State,
        health: SensorHealth,
        subscription: Subscription,
    ) -> None:
        self.name, self._subscription = destination.name, subscription
        self._destination, self._state, self._health = destination, state, health
        self._unrecorded: _Receipt | None = None  # The disk would not take it.
        self._backoff, self._deferred_backoff = _Backoff(), _Backoff()
        self._tries, self._must_wait = 0, False
        self._wakeup, self._stopping = Event(), Event()

    def __enter__(self) -> Self:
        self._state.outbox.subscribe(self.name)
        self._running = in_background(self.name, self._run)
        return self

    def __exit__(self, *error: object) -> None:
        """Make a last attempt. Undelivered changes stay in the outbox for the next start."""
        self._stopping.set()
        self._wakeup.set()
        wait([self._running], _DRAIN_SECONDS)

    def wake(self) -> None:
        self._wakeup.set()

    def _run(self) -> None:
        is_last = False
        with closing(self._state.database):
            while not is_last:
                self._wakeup.clear()
                is_last = self._stopping.is_set()
                if self._must_wait and self._backoff.remaining and is_last:
                    return
                with self._health.guarding(self.name):
                    self._deliver()
                if self._health.is_failing(self.name):
                    if not self._backoff.remaining:
                        self._backoff.failed()
                    self._stopping.wait(self._backoff.remaining)
                elif not is_last:
                    self._wakeup.wait()

    def _deliver(self) -> None:
        """Send until nothing is due. New changes go before deferred ones."""
        outbox = self._state.outbox
        while True:
            self._record()
            if entries := outbox.waiting(self.name, self._destination.at_once):
                self._unrecorded = self._send(entries, is_deferred=False)
            elif not self._deferred_backoff.remaining and (it := outbox.next_deferred(self.name)):
                self._unrecorded = self._send([it], is_deferred=True)
            else:
                return

    def _send(self, entries: Sequence[Entry], is_deferred: bool) -> _Receipt:
        levels = {it.id: self._state.outbox.level_sent(self.name, it.id) for it in entries}
        wants, is_for_people = self._subscription.wants, self._destination.is_for_people
        self._must_wait = False
        if not (wanted := [it for it in entries if wants(it, levels[it.id], is_for_people)]):
            return _Receipt(entries)
        try:
            self._destination.send(wanted, {id for id, level in levels.items() if level})
        except Refused as refusal:
            return self._after_refusal(refusal, entries, is_deferred)
        except OSError as error:
            raise self._will_retry(error.strerror or error) from error
        self._tries = 0
        self._backoff.succeeded()
        self._health.count("delivered_total", len(wanted), destination=self.name)
        return _Receipt(entries, sent=wanted)

    def _after_refusal(
        self, refusal: Refused, entries: Sequence[Entry], is_deferred: bool
    ) -> _Receipt:
        """Drop or defer the message, or raise to have it retried."""
        which = f"The {self.name} did not take incident {entries[0].id}: {refusal}"
        if refusal.retry_after is not None and not refusal.is_final:
            self._must_wait = True
            self._backoff.failed(min(refusal.retry_after, _MAX_RETRY_AFTER_SECONDS))
            raise self._will_retry(refusal)
        if refusal.is_final:
            self._tries = 0
            self._health.count("undelivered_total", len(entries))
            self._report_refusal(f"{which}. It is sent again only if it changes.")
            return _Receipt(entries)
        self._tries += 1
        if self._tries < _MAX_TRIES and not is_deferred:
            raise self._will_retry(refusal)
        self._tries = 0
        self._deferred_backoff.failed()
        self._report_refusal(f"{which}. It will be retried.")
        return _Receipt(entries, deferred=entries)

    def _record(self) -> None:
        if receipt := self._unrecorded:
            outbox = self._state.outbox
            with self._state.database.transaction():
                outbox.delivered(self.name, receipt.entries[-1].revision)
                outbox.note_sent(self.name, receipt.sent)
                outbox.stop_deferring(self.name, receipt.entries)
                outbox.defer(self.name, receipt.deferred)
            self._unrecorded = None
            if receipt.sent and not outbox.next_deferred(self.name):
                self._deferred_backoff.succeeded()
                self._report_refusal(None)

    def _report_refusal(self, problem: str | None) -> None:
        self._health.report(f"{self.name} messages", problem)

    def _will_retry(self, cause: object) -> TocsinError:
        return TocsinError(f"Delivery to the {self.name} will be retried: {cause}.")
