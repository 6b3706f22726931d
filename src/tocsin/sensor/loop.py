"""The sensor's loop: read for a moment, save, judge, and store what has changed.

The whole horizon is judged on another thread, as often as a fifth of the time allows. While that
lags, the urgent detectors look at the last minutes in each round.
"""

import logging
import time
from collections.abc import Generator
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from threading import Event

import polars as pl

from tocsin.features.site import Site
from tocsin.features.summary import Store
from tocsin.hunting import rollups
from tocsin.hunting.overview import Overview
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.tally import Tally
from tocsin.runtime.history import HistorySnapshot
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.recording import to_store
from tocsin.runtime.stories import END_OF_TIME, Stories
from tocsin.sensor.background import in_background
from tocsin.sensor.health import SensorHealth
from tocsin.sensor.input_monitor import InputMonitor
from tocsin.sensor.intake import Intake
from tocsin.sensor.judging import DetectionRound, judge, urgent_part
from tocsin.sensor.live.source import POLL_SECONDS, Source
from tocsin.sensor.planning import Plan, Planner
from tocsin.sensor.rematching import Rematcher
from tocsin.sources.format import Reading
from tocsin.state.checkpoint import Piece
from tocsin.state.directory import State

ROUND_SECONDS = 2.0
_PROMPT_SECONDS = 1.0  # A round waits this long for the whole horizon's judgement.
_REST = 4  # Times its own length, after each such judgement.
_UPKEEP_SECONDS = 15
_OVERVIEW_SECONDS = 30  # Between updates of the channels and roles that `hunt` and `hosts` show.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Signals:
    stop: Event = field(default_factory=Event)
    reload: Event = field(default_factory=Event)


@dataclass(frozen=True)
class _Review:
    """A judgement of the whole horizon, and what it began from."""

    outcome: Future[tuple[DetectionRound, float]]
    pipeline: Pipeline
    view: HistorySnapshot
    changes: int


class Sensor:
    def __init__(
        self, source: Source, plan: Plan, state: State, health: SensorHealth, reading: Reading
    ) -> None:
        self._source, self._state, self._health, self._tally = source, state, health, reading.tally
        self.name = source.name
        self._intake = Intake(state, source, health, reading)
        self._stories = Stories(state)
        self._planner = Planner(plan, state, self._stories, health)
        self._rematcher = Rematcher(state, self._stories, health)
        self._review: _Review | None = None
        self._needs_review = True
        self._next_review = self._next_upkeep = self._next_overview = 0.0
        self._owes_overview = False
        self._monitor = InputMonitor(source.name)
        self._run: int | None = None
        self.detection = Detection([], "", {}, None, None, 0)  # The latest of the whole horizon.

    @property
    def pipeline(self) -> Pipeline:
        return self._planner.pipeline

    def rounds(self, signals: Signals) -> Generator[None, None, None]:
        """Yield after each round. Closing the iterator stops the sensor as cleanly as a signal."""
        self._start()
        with self._source:
            _log.info(f"Watching {self.name}.")
            try:
                while not signals.stop.is_set() and not self._source.ended:
                    self._read_for_a_round(signals.stop)
                    self._round(signals.reload)
                    yield
            except GeneratorExit:
                self._finish()
                raise
            self._finish()
            yield

    def _start(self) -> None:
        self._planner.refresh(reload=True)
        self._intake.summaries = self.pipeline.summaries
        with self._state.database.transaction():
            self._intake.summarise(Batch())  # Shows which summaries are broken.
            crashed = self._state.notes.get("health", {}).get("running")
            is_whole = self._intake.history.holds(self._sound_pipeline().summaries)
            if (crashed and not self._source.resumes) or not is_whole:
                self._stories.settle()  # Some of the traffic behind them is gone.
            self._state.notes.put("health", self._health.account())

    def _read_for_a_round(self, stop: Event) -> None:
        until = time.monotonic() + ROUND_SECONDS
        while time.monotonic() < until and not stop.is_set() and not self._source.ended:
            if self._intake.is_full:
                self._save()
                if self._intake.is_full or self._intake.history.is_overfull:
                    time.sleep(POLL_SECONDS)
                    return
            self._intake.add(self._source.take())

    def _round(self, reload: Event) -> None:
        if is_asked := reload.is_set():
            reload.clear()
        if self._planner.refresh(is_asked):
            self._intake.summaries, self._needs_review = self.pipeline.summaries, True
        is_busy = self._saw_traffic()
        self._needs_review |= is_busy
        self._needs_review |= self._owes_overview and time.monotonic() >= self._next_overview
        upkeep_is_due = time.monotonic() >= self._next_upkeep
        if self._needs_review or self._review or upkeep_is_due:
            provisional = self._intake.provisional()
            self._save()
            with self._health.guarding("judgement"):
                self._judge(self._intake.history.view(provisional), is_busy)
        self._rematcher.tend(self.pipeline, self._now())
        if upkeep_is_due:
            self._upkeep()
        self._publish(running=True)

    def _saw_traffic(self) -> bool:
        monitor, health = self._monitor, self._health
        has_read = monitor.update(self._tally_so_far(), self._source.metrics())
        health.set("unusable_total", monitor.unusable)
        health.report("source", self._source.problem() or monitor.problem())
        return has_read

    def _save(self) -> None:
        with self._health.guarding("checkpoint"):
            self._intake.save(self._pieces_in_use())

    def _pieces_in_use(self) -> list[Piece]:
        return self._review.view.pieces if self._review else []

    def _judge(self, view: HistorySnapshot, is_busy: bool) -> None:
        is_overfull = self._intake.history.is_overfull
        is_due = self._needs_review and time.monotonic() >= self._next_review
        is_current = not self._review and (is_due or is_overfull)
        if is_current:
            self._begin_review(view)
        if self._review:
            wait([self._review.outcome], None if is_overfull else _PROMPT_SECONDS * is_current)
        is_done = bool(self._review and self._review.outcome.done())
        if is_busy and not (is_current and is_done):
            urgent = judge(urgent_part(self._sound_pipeline()), view.recent())
            self._store(urgent, self._now(), None, patient=True)
        if is_done:
            self._end_review(self._now(), patient=is_busy)

    def _sound_pipeline(self) -> Pipeline:
        pipeline, broken = self.pipeline, self._intake.broken
        return replace(
            pipeline, detectors=[d for d in pipeline.detectors if broken.isdisjoint(d.reads)]
        )

    def _begin_review(self, view: HistorySnapshot, is_last: bool = False) -> None:
        pipeline, began = self._sound_pipeline(), time.monotonic()
        self._owes_overview = not is_last and began < self._next_overview
        if not self._owes_overview:
            self._next_overview = began + _OVERVIEW_SECONDS
            pipeline = replace(pipeline, observer=partial(self._keep_overview, pipeline))

        def timed() -> tuple[DetectionRound, float]:
            with closing(self._state.database):
                return judge(pipeline, view), time.monotonic() - began

        outcome = in_background("judge", timed)
        self._review = _Review(outcome, self.pipeline, view, self._state.incidents.changes)
        self._needs_review = False

    def _keep_overview(
        self, pipeline: Pipeline, site: Site, store: Store, scored: dict[str, pl.DataFrame]
    ) -> None:
        with self._health.guarding("overview for hunting"):
            overview = Overview(pipeline.summaries, pipeline.settings)
            overview.take(site, store, scored)
            overview.save(self._state)

    def _end_review(self, now: datetime, patient: bool) -> None:
        review, self._review = self._review, None
        assert review is not None
        needed, self._needs_review = self._needs_review, True  # Unless this one gets stored.
        judgement, seconds = review.outcome.result()
        self._next_review = time.monotonic() + _REST * seconds
        self._health.set("judgement_seconds", seconds)
        for detector in review.pipeline.detectors:
            error = judgement.failures.get(detector.name)
            problem = error and f"The detector {detector.name} failed with {error}."
            self._health.report(f"detector {detector.name}", problem)
        is_partial = (
            judgement.failures or self._intake.broken or review.pipeline is not self.pipeline
        )
        self.detection = replace(judgement.detection, tally=self._tally_so_far())
        with self._state.database.transaction():
            self._store(judgement, now, None if is_partial else review.changes, patient)
            history = self._intake.history
            old = set(history.outdated(self._state.retention.cutoff)) & set(review.view.pieces)
            if (lost_minute := history.forget(list(old))) is not None:
                self._stories.settle("status = 'open' AND start > ?", 60 * (lost_minute + 1))
            self._run = self._state.runs.record("watch", self.detection, self._run, self.name)
        self._needs_review = needed or self._stories.is_holding_back

    def _store(
        self, judgement: DetectionRound, now: datetime, as_of: int | None, patient: bool
    ) -> None:
        found, thinner = to_store(judgement.detection, self.pipeline), self._intake.thinner
        stories = (replace(it, incident=thinner.qualified(it.incident)) for it in found)
        self._stories.update(stories, now, as_of, patient)

    def _now(self) -> datetime:
        return self._intake.clock.now or datetime.now(UTC)

    def _tally_so_far(self) -> Tally:
        """A copy, since the source's thread goes on counting."""
        return Tally(**{name: value.copy() for name, value in vars(self._tally).items()})

    def _upkeep(self) -> None:
        self._next_upkeep = time.monotonic() + _UPKEEP_SECONDS
        with self._health.guarding("upkeep"):
            self._state.expire()
            self._stories.close_quiet(self._now())
            self._state.compact()
            self._state.rollups.keep_up(rollups.ALL, max_seconds=ROUND_SECONDS / 2)

    def _publish(self, running: bool) -> None:
        self._health.take_in(self._tally_so_far())
        self._health.measure(self._state, self._source.metrics())
        with self._health.guarding("state directory"):
            self._state.notes.put("health", self._health.account(running))

    def _finish(self) -> None:
        has_ended = self._source.ended
        for batch in self._source.finish():
            self._intake.add([batch])
            if self._intake.is_full:
                self._save()
        if self._review:
            with self._health.guarding("judgement"):
                self._end_review(self._now(), patient=False)
        provisional = self._intake.provisional()
        self._intake.save(in_use=[])
        self._rematcher.tend(self.pipeline, self._now(), None if has_ended else _PROMPT_SECONDS)
        self._begin_review(self._intake.history.view(provisional), is_last=True)
        now = END_OF_TIME if has_ended else self._now()
        self._end_review(now, patient=False)
        self._stories.close_quiet(now)
        self._upkeep()
        self._saw_traffic()
        self._publish(running=False)
