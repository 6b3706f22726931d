"""The job by which a sensor notices drift, learns from verdicts and refreshes its baseline."""

import logging
import time
from datetime import UTC, datetime

from tocsin.features.summary import DAY
from tocsin.runtime.history import stored_summaries
from tocsin.runtime.pipeline import Pipeline
from tocsin.state.directory import State

DRIFT_SECONDS = 15 * 60
RETRAINING_SECONDS = 5 * 60  # An analyst gives verdicts in a run, and one retraining serves it.
REFRESHING_SECONDS = 7 * 86_400
REFRESHING_MINUTES = DAY

_log = logging.getLogger(__name__)


def adapt(state: State, pipeline: Pipeline) -> None:
    from tocsin.runtime.adaptation import Adaptation

    if not state.flows.segments():
        return
    home, verdicts = pipeline.settings.home, [it.number for it in state.verdicts.standing()]
    if verdicts != state.notes.get("verdicts learned", []) and _is_due(
        state, "retraining", RETRAINING_SECONDS
    ):
        _log.info(Adaptation(state, home).retrain())
        state.notes.put("verdicts learned", verdicts)
    was_drifting = state.notes.get("drift", {}).get("drifting")
    if _is_due(state, "drift check", DRIFT_SECONDS):
        state.notes.put("drift", drift := Adaptation(state, home).drift())
        if drift["drifting"] and not was_drifting:
            _log.info(" ".join(drift["sentences"]))
    elif was_drifting:  # A round later, so that what drifted has been judged.
        _refresh_baseline(state, pipeline)


def _refresh_baseline(state: State, pipeline: Pipeline) -> None:
    from tocsin.learning.model import BASELINE
    from tocsin.runtime.adaptation import promote_successor
    from tocsin.runtime.baseline_refresh import refresh_baseline
    from tocsin.runtime.stored_traffic import suspect_incidents

    name, history = state.models.active, state.models.history()
    minutes = [minute for piece in state.checkpoint.pieces() for minute in piece.minutes]
    if not name or len(minutes) < REFRESHING_MINUTES:
        return
    if time.time() - history[0].made < REFRESHING_SECONDS:
        return
    if not _is_due(state, "baseline refresh", REFRESHING_SECONDS):
        return
    if baseline := state.models.load(name).baseline:
        suspects = suspect_incidents(state, datetime.fromtimestamp(60 * min(minutes), UTC))
        with stored_summaries(state, pipeline.summaries) as store:
            baseline = refresh_baseline(baseline, store, pipeline.settings.home, suspects)
    if baseline:
        why = "the traffic had drifted"
        _log.info(
            promote_successor(state, name, {BASELINE: baseline}, "with a fresh baseline", why)
        )


def _is_due(state: State, task: str, seconds: float) -> bool:
    """The time is noted before the work, so a task that fails is not tried every minute."""
    if abs(time.time() - state.notes.get(f"last {task}", 0)) < seconds:
        return False
    state.notes.put(f"last {task}", time.time())
    return True
