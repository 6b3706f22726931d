"""Slow work beside the loop. A job acts only by changing the state directory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from threading import Event

import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.summary import DAY
from tocsin.runtime.baseline_learning import learn_baseline
from tocsin.runtime.history import HORIZON_ROWS, stored_summaries
from tocsin.runtime.pipeline import Pipeline
from tocsin.sensor.adaptation import adapt
from tocsin.sensor.background import in_background
from tocsin.sensor.health import SensorHealth
from tocsin.state.directory import State

JOB_SECONDS = 60
LEARNING_MINUTES = DAY

_log = logging.getLogger(__name__)


def learn_first_baseline(state: State, pipeline: Pipeline) -> None:
    """Once, when a sensor that never had a model has seen a day, or as much as it can hold."""
    pieces = state.checkpoint.pieces()
    minutes, rows = sum(len(it.minutes) for it in pieces), sum(it.rows for it in pieces)
    if state.models.history() or (minutes < LEARNING_MINUTES and rows < HORIZON_ROWS):
        return
    from tocsin.runtime.stored_traffic import belongs, suspect_incidents

    first = min((minute for piece in pieces for minute in piece.minutes), default=0)
    suspects = suspect_incidents(state, datetime.fromtimestamp(60 * first, UTC))
    model, suspected = None, pl.any_horizontal(pl.lit(False), *map(belongs, suspects))
    with stored_summaries(state, pipeline.summaries) as store, suppress(TocsinError):
        model = learn_baseline(store, pipeline.settings, suspected)  # It may find too little.
    if model:
        name = state.models.add(model, "learned by the sensor")
        state.models.promote(name, "the first baseline")
        _log.info(f"Learned a baseline from {minutes / 60:.0f} hours of traffic: model {name}.")


# Each is called about once a minute, with the pipeline that is in force.
JOBS: dict[str, Callable[[State, Pipeline], None]] = {
    "baseline": learn_first_baseline,
    "adaptation": adapt,
}


@contextmanager
def run_maintenance(
    state: State, pipeline: Callable[[], Pipeline], health: SensorHealth
) -> Iterator[None]:
    """A job that is under way at the end is abandoned, as a crash would abandon it."""
    stopping = Event()

    def work() -> None:
        with closing(state.database):
            while not stopping.wait(JOB_SECONDS):
                for name, job in JOBS.items():
                    with health.guarding(name):
                        job(state, pipeline())

    in_background("maintenance", work)
    try:
        yield
    finally:
        stopping.set()
