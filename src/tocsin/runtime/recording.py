"""Detection on files that also fills a state directory."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING
from zlib import crc32

import polars as pl

from tocsin.detectors.channels.detector import SCORECARD
from tocsin.errors import TocsinError
from tocsin.features.site import Site
from tocsin.hunting import rollups
from tocsin.hunting.overview import Overview
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.flow import FLOW
from tocsin.records.incident import Incident
from tocsin.records.story import Story
from tocsin.records.tally import Tally
from tocsin.runtime.drafting import Draft
from tocsin.runtime.history import History
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.rematching import is_matched, rematch
from tocsin.runtime.stories import END_OF_TIME, Stories
from tocsin.state.directory import State
from tocsin.state.events import SEGMENT_EVENTS, EventDraft
from tocsin.state.flows import SEGMENT_FLOWS
from tocsin.triage.allow_list import is_allowed
from tocsin.triage.ranking import rank
from tocsin.triage.settings import Settings
from tocsin.verdict.feedback import tuning_from_verdicts

if TYPE_CHECKING:
    from tocsin.learning.model import Model

_log = logging.getLogger(__name__)


def active_model(folder: str | PathLike[str]) -> "Model | None":
    """The active model of a state directory, which may not exist yet."""
    if not State.exists(folder):
        return None
    with State(folder) as state:
        if (name := state.models.active) is None:
            return None
        model = state.models.load(name)
    if not model.judges_traffic:
        raise TocsinError(f"Model {name} is active in {folder}. {model.unfit_for_traffic()}")
    _log.info(f"Judging with model {name}, which is active in {folder}.")
    return model


def detect_into(
    folder: str | PathLike[str],
    pipeline: Pipeline,
    batches: Iterable[Batch],
    tally: Tally,
    input: str = "",
) -> Detection:
    """Judge the batches together with the directory's horizon, as a sensor would.

    The run is stored whole or not at all. It returns the incidents of its own period.
    """
    overview = Overview(pipeline.summaries, pipeline.settings)
    with State.writing(folder) as state:
        history, stories = History(state.checkpoint), Stories(state, is_live=False)
        state.expire()  # Or what this run finds again could be deleted at its end, as old.
        with state.database.transaction():
            if history.forget(history.outdated(state.retention.cutoff)) is not None:
                stories.settle()
        is_known = is_matched(state, pipeline.settings.intel)
        matches = None if is_known else rematch(state, pipeline)
        draft = Draft(state, pipeline, tally)
        observed = replace(with_verdicts(pipeline, state), observer=overview.take)
        found = _about(observed.run_on_summaries(draft.rows(batches)), draft.site, pipeline)
        with state.database.transaction():
            if not history.holds(pipeline.summaries):
                stories.settle()
            stories.settle_unless_judged_by(judged_by(pipeline.settings, _model(state, pipeline)))
            earlier = dict(state.database.rows("SELECT id, CAST(score AS INTEGER) FROM incidents"))
            ids = matches.store(state, stories, END_OF_TIME) if matches else []
            stories.settle('"end" >= ? AND start <= ?', *draft.period)  # The rest was not judged.
            changes = state.incidents.changes
            ids += stories.update(to_store(found, pipeline), END_OF_TIME, changes, may_defer=False)
            _move_horizon(history, stories, draft.commit(), draft.site)
            detection = _as_stored(replace(found, tally=tally), ids, earlier, state)
            state.runs.record("detect", detection, input=input)
        overview.save(state)
        state.compact()
        state.expire()
        state.rollups.keep_up(rollups.ALL)
    return detection


def detect_into_temporary(
    folder: str | PathLike[str], pipeline: Pipeline, batches: Iterable[Batch]
) -> None:
    """Fill an empty directory for one question: every channel, but no checkpoint or rollups."""
    overview = Overview(pipeline.summaries, pipeline.settings, max_channels=None)
    with State.writing(folder) as state:
        events = EventDraft(state.events)

        def stored() -> Iterator[Batch]:
            waiting = FLOW.empty()
            for batch in batches:
                if (waiting := pl.concat([waiting, batch.flows])).height >= SEGMENT_FLOWS // 2:
                    state.flows.add(waiting)
                    waiting = FLOW.empty()
                events.add(batch.events)
                events.write(at_least=SEGMENT_EVENTS // 2)
                yield batch
            state.flows.add(waiting)

        found = replace(pipeline, observer=overview.take).run(stored())
        with state.database.transaction():
            events.commit()
            stories = Stories(state, is_live=False)
            stories.update(to_store(found, pipeline), END_OF_TIME, None, may_defer=False)
        overview.save(state)


def with_exceptions(pipeline: Pipeline, state: State) -> Pipeline:
    return replace(pipeline, exceptions=tuple(state.exceptions.in_force().values()))


def with_verdicts(pipeline: Pipeline, state: State) -> Pipeline:
    """The pipeline with its weights refitted to the analysts' verdicts."""
    judged = state.incidents.where("verdict_number IS NOT NULL")
    verdicts = [(entry.incident, bool(entry.verdict)) for entry in judged]
    tuning = tuning_from_verdicts(pipeline.settings.tuning, SCORECARD, verdicts)
    return replace(pipeline, settings=replace(pipeline.settings, tuning=tuning))


def to_store(detection: Detection, pipeline: Pipeline) -> list[Story]:
    """The stories to keep, with those hidden by stored exceptions, which can be undone."""
    return [it for it in detection.stories if not is_allowed(it.incident, pipeline.settings.allow)]


def judged_by(settings: Settings, model: str | None) -> list[object]:
    return [model, crc32(repr(replace(settings, allow=())).encode())]


def _model(state: State, pipeline: Pipeline) -> str | None:
    """A model that was given for one run has no name, so the detectors stand for it."""
    return f"{state.models.active} {[detector.name for detector in pipeline.detectors]}"


def _about(found: Detection, own: Site, pipeline: Pipeline) -> Detection:
    """Describe the run's own input: its period, and the detectors that it lacks the data for."""
    lacking = {it.name: why for it in pipeline.detectors if (why := it.lacks(own))}
    return replace(
        found,
        unjudged=lacking | found.unjudged,
        start=own.start,
        end=own.end,
        observed_seconds=own.observed_seconds,
    )


def _move_horizon(history: History, stories: Stories, lost: list[int], own: Site) -> None:
    """Stories whose traffic is forgotten, or that had ended before this input, are settled."""
    if (minute := history.forget(history.outdated(0))) is not None:
        lost = [*lost, minute]
    if lost:
        since = own.start.timestamp() if own.start else 0
        stories.settle('start > ? AND "end" >= ?', 60 * (max(lost) + 1), since)


def _as_stored(
    found: Detection, ids: list[str], earlier: dict[str, int], state: State
) -> Detection:
    """The stored incidents that lie in the run's period, or are new or more severe."""
    since, until = (it.timestamp() if it else 0 for it in (found.start, found.end))

    def is_in_period(incident: Incident) -> bool:
        return incident.end.timestamp() >= since and incident.start.timestamp() <= until

    def is_wanted(incident: Incident) -> bool:
        return is_in_period(incident) or incident.level > earlier.get(incident.id, 0)

    told = "id IN (SELECT told_as FROM stories WHERE id IN (SELECT value FROM json_each(?)))"
    entries = list(filter(is_wanted, state.incidents.where(told, json.dumps(ids))))
    shown = sorted((it.incident for it in entries if it.allowed_by is None), key=rank)
    hidden = [it.incident for it in entries if it.allowed_by is not None]
    hidden += filter(is_in_period, found.hidden)  # By the settings file.
    return replace(found, incidents=shown, hidden=hidden, allowed=len(hidden))
