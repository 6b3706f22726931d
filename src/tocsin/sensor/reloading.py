"""Rebuilds the pipeline when the settings, the feeds, the feedback or the active model change."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from tocsin.intel.loading import is_outdated
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.recording import judged_by, with_exceptions, with_verdicts
from tocsin.runtime.stories import Stories
from tocsin.sensor.health import SensorHealth
from tocsin.state.directory import State
from tocsin.triage.extent import Exemption
from tocsin.triage.settings import Settings

if TYPE_CHECKING:
    from tocsin.learning.model import Model

Plan = Callable[["Model | None"], Pipeline]  # Reads the settings anew each time.
_FEED_SECONDS = 15  # Between checks for changed feed files.


class Reloader:
    """Settings or a model that cannot be used are reported, and the earlier ones stay in force."""

    def __init__(self, plan: Plan, state: State, stories: Stories, health: SensorHealth) -> None:
        self._plan, self._state, self._stories, self._health = plan, state, stories, health
        self._planned = self.pipeline = plan(None)
        self._next_feed_check = 0.0
        self._model_name: str | None = None
        self._feedback: tuple[dict[int, Exemption], list[int]] = {}, []

    @property
    def settings(self) -> Settings:
        """Those of the user's file and options, without the console's exceptions."""
        return self._planned.settings

    def refresh(self, reload: bool) -> bool:
        """Return whether the pipeline has changed."""
        state, before = self._state, self._planned
        if (name := state.models.active) != self._model_name or reload or self._has_new_feeds():
            self._model_name = name
            with self._health.guarding("reload"):
                model = state.models.load(name) if name else None
                self._planned, self._health.model = self._plan(model), name
                self._adopt(name)
        feedback = state.exceptions.in_force(), [it.number for it in state.verdicts.standing()]
        if self._planned is before and feedback == self._feedback:
            return False
        self.pipeline = with_verdicts(with_exceptions(self._planned, state), state)
        self._feedback = feedback
        return True

    def _has_new_feeds(self) -> bool:
        if time.monotonic() < self._next_feed_check:
            return False
        self._next_feed_check = time.monotonic() + _FEED_SECONDS
        return is_outdated(self.settings.intel)

    def _adopt(self, model: str | None) -> None:
        with self._state.database.transaction():
            self._stories.withdraw_allowed(self.settings.allow)
            self._stories.settle_unless_judged_by(judged_by(self.settings, model))
