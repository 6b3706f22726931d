"""Decides what each round of the sensor's loop does. It does no I/O, and is given its clock.

    Task          Runs when
    urgent pass   traffic has come, and no full pass has covered it within this round
    full pass     the input or the pipeline has changed, within a fifth of the time
    overview      with a full pass, at most every 30 s; a skipped one is made up for
    housekeeping  every 15 s

A history that has outgrown its horizon forces a full pass, which the round waits for, since only a
full pass lets old summaries go.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

ROUND_SECONDS = 2.0  # How long the source is read between two rounds.
FULL_PASS_WAIT_SECONDS = 1.0  # One that ends this soon makes the round's urgent pass needless.
FULL_PASS_DUTY_CYCLE = 0.2
OVERVIEW_SECONDS = 30
HOUSEKEEPING_SECONDS = 15


@dataclass(frozen=True)
class Round:
    """The work of one round, in order. The default is an idle round."""

    checkpoint: bool = False  # Save, and collect the result of a full pass that has ended.
    full_pass: bool = False  # Start one.
    overview: bool = False  # That pass also updates what `hunt` and `hosts` show.
    wait_seconds: float | None = 0  # For the full pass that runs. None waits until it ends.
    urgent_pass: bool = False
    housekeeping: bool = False


@dataclass
class _Task:
    is_pending: bool = True
    not_before: float = float("-inf")

    def is_due(self, now: float) -> bool:
        return self.is_pending and now >= self.not_before


class Schedule:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._full_pass, self._overview, self._housekeeping = _Task(), _Task(False), _Task()
        self._is_running = False  # A full pass.

    def request_full_pass(self) -> None:
        self._full_pass.is_pending = True

    def full_pass_started(self, with_overview: bool) -> None:
        self._is_running, self._full_pass.is_pending = True, False
        self._overview.is_pending = not with_overview
        if with_overview:
            self._overview.not_before = self._clock() + OVERVIEW_SECONDS

    def full_pass_ended(self, seconds: float) -> None:
        self._is_running = False
        self._full_pass.not_before = self._clock() + seconds * (1 / FULL_PASS_DUTY_CYCLE - 1)

    def next_round(self, has_traffic: bool, is_overfull: bool = False) -> Round:
        now = self._clock()
        if has_traffic or is_overfull or self._overview.is_due(now):
            self.request_full_pass()
        if housekeeping := self._housekeeping.is_due(now):
            self._housekeeping.not_before = now + HOUSEKEEPING_SECONDS
        if not (self._full_pass.is_pending or self._is_running or housekeeping):
            return Round()
        starts = not self._is_running and (is_overfull or self._full_pass.is_due(now))
        wait_seconds = FULL_PASS_WAIT_SECONDS if starts else 0
        return Round(
            checkpoint=True,
            full_pass=starts,
            overview=starts and now >= self._overview.not_before,
            wait_seconds=None if is_overfull else wait_seconds,
            urgent_pass=has_traffic,
            housekeeping=housekeeping,
        )
