"""The sensor's main loop: read the source for a moment, then do the round that is scheduled."""

import logging
import time
from collections.abc import Generator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from threading import Event

from tocsin.hunting import rollups
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.tally import Tally
from tocsin.runtime.history import HistorySnapshot
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.stories import END_OF_TIME, Stories
from tocsin.sensor import schedule
from tocsin.sensor.health import SensorHealth
from tocsin.sensor.input_monitor import InputMonitor
from tocsin.sensor.intake import Intake
from tocsin.sensor.live.source import POLL_SECONDS, Source
from tocsin.sensor.passes import Passes
from tocsin.sensor.reloading import Plan, Reloader
from tocsin.sensor.rematching import Rematcher
from tocsin.sensor.schedule import Round, Schedule
from tocsin.sources.format import Reading
from tocsin.state.directory import State

_ROLLUP_SECONDS = 1.0  # Of each housekeeping.
_SHUTDOWN_WAIT_SECONDS = 1.0  # For a search of stored traffic.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Signals:
    stop: Event = field(default_factory=Event)
    reload: Event = field(default_factory=Event)


class Sensor:
    def __init__(
        self, source: Source, plan: Plan, state: State, health: SensorHealth, reading: Reading
    ) -> None:
        self._source, self._state, self._health, self._tally = source, state, health, reading.tally
        self.name = source.name
        self._schedule = Schedule()
        self._monitor = InputMonitor(source.name)
        self._intake = Intake(state, source, health, reading)
        self._stories = stories = Stories(state)
        self._reloader = Reloader(plan, state, stories, health)
        self._rematcher = Rematcher(state, stories, health)
        self._passes = Passes(
            state, stories, self._intake, lambda: self.pipeline, self._schedule, health
        )

    @property
    def pipeline(self) -> Pipeline:
        return self._reloader.pipeline

    @property
    def detection(self) -> Detection:
        """The result of the latest full pass."""
        return self._passes.detection

    def rounds(self, signals: Signals) -> Generator[None, None, None]:
        """Yield after each round. Closing the iterator stops the sensor as cleanly as a signal."""
        self._start()
        with self._source:
            _log.info(f"Watching {self.name}.")
            try:
                while not signals.stop.is_set() and not self._source.ended:
                    self._read(signals.stop)
                    self._refresh_pipeline(signals.reload)
                    is_overfull = self._intake.history.is_overfull
                    self._run(self._schedule.next_round(self._check_input(), is_overfull))
                    yield
            except GeneratorExit:
                self._shut_down()
                raise
            self._shut_down()
            yield

    def _start(self) -> None:
        self._reloader.refresh(reload=True)
        self._intake.summaries = self.pipeline.summaries
        with self._state.database.transaction():
            self._intake.summarise(Batch())  # Shows which summaries are broken.
            crashed = self._state.notes.get("health", {}).get("running")
            is_whole = self._intake.history.holds(self._passes.working_pipeline().summaries)
            if (crashed and not self._source.resumes) or not is_whole:
                self._stories.settle()  # Some of the traffic behind them is gone.
            self._state.notes.put("health", self._health.status())

    def _read(self, stop: Event) -> None:
        until = time.monotonic() + schedule.ROUND_SECONDS
        while time.monotonic() < until and not stop.is_set() and not self._source.ended:
            if self._intake.is_full:
                self._save()
                if self._intake.is_full or self._intake.history.is_overfull:
                    time.sleep(POLL_SECONDS)
                    return
            self._intake.add(self._source.take())

    def _refresh_pipeline(self, reload: Event) -> None:
        if is_asked := reload.is_set():
            reload.clear()
        if self._reloader.refresh(is_asked):
            self._intake.summaries = self.pipeline.summaries
            self._schedule.request_full_pass()

    def _check_input(self) -> bool:
        """Report the source's health, and return whether anything was read since the last call."""
        monitor, health = self._monitor, self._health
        has_read = monitor.update(self._copy_of_tally(), self._source.metrics())
        health.set("unusable_total", monitor.unusable)
        health.report("source", self._source.problem() or monitor.problem())
        return has_read

    def _run(self, round: Round) -> None:
        if round.checkpoint:
            provisional = self._intake.provisional()
            self._save()
            with self._health.guarding("judgement"):
                self._detect(round, self._intake.history.view(provisional))
        self._rematcher.poll(self.pipeline, self._now())
        if round.housekeeping:
            self._housekeeping()
        self._publish_health(running=True)

    def _detect(self, round: Round, view: HistorySnapshot) -> None:
        passes = self._passes
        if round.full_pass:
            passes.start_full(view, round.overview)
        has_result = passes.has_result(round.wait_seconds)
        if round.urgent_pass and not (round.full_pass and has_result):
            passes.run_urgent(view, self._now())
        if has_result:
            passes.finish_full(self._now(), self._copy_of_tally(), debounce=round.urgent_pass)

    def _save(self) -> None:
        with self._health.guarding("checkpoint"):
            self._intake.save(self._passes.pieces_in_use)

    def _housekeeping(self) -> None:
        with self._health.guarding("upkeep"):
            self._state.expire()
            self._stories.close_quiet(self._now())
            self._state.compact()
            self._state.rollups.keep_up(rollups.ALL, max_seconds=_ROLLUP_SECONDS)

    def _publish_health(self, running: bool) -> None:
        self._health.record_tally(self._copy_of_tally())
        self._health.measure(self._state, self._source.metrics())
        with self._health.guarding("state directory"):
            self._state.notes.put("health", self._health.status(running))

    def _shut_down(self) -> None:
        passes, has_ended = self._passes, self._source.ended
        for batch in self._source.finish():
            self._intake.add([batch])
            if self._intake.is_full:
                self._save()
        if passes.is_running:
            with self._health.guarding("judgement"):
                passes.finish_full(self._now(), self._copy_of_tally(), debounce=False)
        provisional = self._intake.provisional()
        self._intake.save(in_use=[])
        wait_seconds = None if has_ended else _SHUTDOWN_WAIT_SECONDS
        self._rematcher.poll(self.pipeline, self._now(), wait_seconds)
        passes.start_full(self._intake.history.view(provisional), with_overview=True)
        now = END_OF_TIME if has_ended else self._now()
        passes.finish_full(now, self._copy_of_tally(), debounce=False)
        self._stories.close_quiet(now)
        self._housekeeping()
        self._check_input()
        self._publish_health(running=False)

    def _now(self) -> datetime:
        return self._intake.clock.now or datetime.now(UTC)

    def _copy_of_tally(self) -> Tally:
        """The source's thread goes on counting in the original."""
        return Tally(**{name: value.copy() for name, value in vars(self._tally).items()})
