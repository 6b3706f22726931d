"""Retro-hunting: matches new indicators against the stored traffic, on another thread."""

from concurrent.futures import Future, wait
from contextlib import closing
from datetime import datetime

from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.rematching import Rematch, is_matched, rematch
from tocsin.runtime.stories import Stories
from tocsin.sensor.background import in_background
from tocsin.sensor.health import SensorHealth
from tocsin.state.directory import State


class Rematcher:
    """A search that is under way when the sensor stops is begun again at its next start."""

    def __init__(self, state: State, stories: Stories, health: SensorHealth) -> None:
        self._state, self._stories, self._health = state, stories, health
        self._search: Future[Rematch] | None = None
        self._searched_digest: str | None = (
            None  # So that one which fails is not tried every round.
        )

    def poll(self, pipeline: Pipeline, now: datetime, seconds: float | None = 0) -> None:
        """Begin a search if one is due, and store its outcome if that comes within `seconds`."""
        intel = pipeline.settings.intel
        if not self._search and intel.digest != self._searched_digest:
            self._searched_digest = intel.digest
            if not is_matched(self._state, intel):
                self._search = in_background("rematch", lambda: self._searched(pipeline))
        if self._search and wait([self._search], seconds).done:
            search, self._search = self._search, None
            with self._health.guarding("search of stored traffic"):
                search.result().store(self._state, self._stories, now)

    def _searched(self, pipeline: Pipeline) -> Rematch:
        with closing(self._state.database):
            return rematch(self._state, pipeline)
