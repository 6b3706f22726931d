"""Runs the detectors over the history, and stores the incidents that they find.

A full pass covers the whole horizon, on another thread. An urgent pass covers the last minutes with
the detectors that cannot wait, so that a slow full pass does not delay a scan or a flood.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import polars as pl

from tocsin.features.site import Site
from tocsin.features.summary import Store
from tocsin.hunting.overview import Overview
from tocsin.records.detection import Detection
from tocsin.records.tally import Tally
from tocsin.runtime.history import HistorySnapshot
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.recording import to_store
from tocsin.runtime.stories import Stories
from tocsin.sensor.background import in_background
from tocsin.sensor.health import SensorHealth
from tocsin.sensor.intake import Intake
from tocsin.sensor.judging import DetectionRound, judge, urgent_part
from tocsin.sensor.schedule import Schedule
from tocsin.state.checkpoint import Piece
from tocsin.state.directory import State


@dataclass(frozen=True)
class _FullPass:
    """A running pass with its duration in seconds, and what it started from."""

    outcome: Future[tuple[DetectionRound, float]]
    pipeline: Pipeline
    view: HistorySnapshot
    changes: int


class Passes:
    def __init__(
        self,
        state: State,
        stories: Stories,
        intake: Intake,
        pipeline: Callable[[], Pipeline],
        schedule: Schedule,
        health: SensorHealth,
    ) -> None:
        self._state, self._stories, self._intake = state, stories, intake
        self._pipeline, self._schedule, self._health = pipeline, schedule, health
        self._running: _FullPass | None = None
        self._run_number: int | None = None
        self.detection = Detection([], "", {}, None, None, 0)  # That of the latest full pass.

    @property
    def is_running(self) -> bool:
        return self._running is not None

    @property
    def pieces_in_use(self) -> list[Piece]:
        return self._running.view.pieces if self._running else []

    def working_pipeline(self) -> Pipeline:
        """Without the detectors that read a summary which has failed."""
        pipeline, failed = self._pipeline(), self._intake.failed
        return replace(
            pipeline, detectors=[d for d in pipeline.detectors if failed.isdisjoint(d.reads)]
        )

    def run_urgent(self, view: HistorySnapshot, now: datetime) -> None:
        judgement = judge(urgent_part(self.working_pipeline()), view.recent())
        self._store(judgement, now, None, debounce=True)

    def start_full(self, view: HistorySnapshot, with_overview: bool) -> None:
        pipeline, began = self.working_pipeline(), time.monotonic()
        if with_overview:
            pipeline = replace(pipeline, observer=partial(self._save_overview, pipeline))

        def timed() -> tuple[DetectionRound, float]:
            with closing(self._state.database):
                return judge(pipeline, view), time.monotonic() - began

        changes = self._state.incidents.changes
        self._running = _FullPass(in_background("judge", timed), self._pipeline(), view, changes)
        self._schedule.full_pass_started(with_overview)

    def has_result(self, wait_seconds: float | None) -> bool:
        return bool(self._running and wait([self._running.outcome], wait_seconds).done)

    def finish_full(self, now: datetime, tally: Tally, debounce: bool) -> None:
        """Wait for the full pass and store its result. If that fails, another is requested.

        With `debounce`, an incident that has merely grown may be left for a later pass.
        """
        full_pass, self._running = self._running, None
        assert full_pass is not None
        seconds, is_stored = 0.0, False
        try:
            judgement, seconds = full_pass.outcome.result()
            self._health.set("judgement_seconds", seconds)
            self.detection = replace(judgement.detection, tally=tally)
            self._store_full(full_pass, judgement, now, debounce)
            is_stored = not self._stories.is_holding_back
        finally:
            self._schedule.full_pass_ended(seconds)
            if not is_stored:
                self._schedule.request_full_pass()

    def _store_full(
        self, full_pass: _FullPass, judgement: DetectionRound, now: datetime, debounce: bool
    ) -> None:
        state, history = self._state, self._intake.history
        for detector in full_pass.pipeline.detectors:
            error = judgement.failures.get(detector.name)
            problem = error and f"The detector {detector.name} failed with {error}."
            self._health.report(f"detector {detector.name}", problem)
        is_outdated = full_pass.pipeline is not self._pipeline()
        is_partial = judgement.failures or self._intake.failed or is_outdated
        with state.database.transaction():
            self._store(judgement, now, None if is_partial else full_pass.changes, debounce)
            expired = set(history.outdated(state.retention.cutoff)) & set(full_pass.view.pieces)
            if (lost_minute := history.forget(list(expired))) is not None:
                self._stories.settle("status = 'open' AND start > ?", 60 * (lost_minute + 1))
            name = self._health.source
            self._run_number = state.runs.record("watch", self.detection, self._run_number, name)

    def _store(
        self, judgement: DetectionRound, now: datetime, as_of: int | None, debounce: bool
    ) -> None:
        found, shedder = to_store(judgement.detection, self._pipeline()), self._intake.shedder
        stories = (replace(it, incident=shedder.annotated(it.incident)) for it in found)
        self._stories.update(stories, now, as_of, debounce)

    def _save_overview(
        self, pipeline: Pipeline, site: Site, store: Store, scored: dict[str, pl.DataFrame]
    ) -> None:
        with self._health.guarding("overview for hunting"):
            overview = Overview(pipeline.summaries, pipeline.settings)
            overview.take(site, store, scored)
            overview.save(self._state)
