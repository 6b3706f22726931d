"""Detection on files that also fills a state directory."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.flow import FLOW
from tocsin.records.incident import Incident
from tocsin.records.tally import Tally
from tocsin.runtime.pipeline import Pipeline
from tocsin.state.directory import State
from tocsin.state.flows import SEGMENT_FLOWS, Flows
from tocsin.state.incidents import combined
from tocsin.triage.allow_list import is_allowed
from tocsin.triage.settings import Settings

if TYPE_CHECKING:
    from tocsin.learning.model import Model

_log = logging.getLogger(__name__)


def active_model(folder: str | PathLike[str]) -> "Model | None":
    """That of a directory which may not exist yet."""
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
    folder: str | PathLike[str], pipeline: Pipeline, batches: Iterable[Batch], tally: Tally
) -> Detection:
    """Run the pipeline under the directory's exceptions, and store what it does not yet hold."""
    with State.writing(folder) as state:
        state.expire()  # Or what this run finds again could be deleted at its end, as old.
        found = with_exceptions(pipeline, state).run(_stored_on_the_way(batches, state.flows))
        detection = replace(found, tally=tally)
        with state.database.transaction():
            state.incidents.put(
                combined(stored.incident, incident)
                if (stored := state.incidents.get(incident.id))
                else incident
                for incident in to_store(detection, pipeline.settings)
            )
            state.runs.record("detect", detection)
        state.flows.compact()
        state.expire()
    return detection


def with_exceptions(pipeline: Pipeline, state: State) -> Pipeline:
    allow = pipeline.settings.allow + state.exceptions.standing()
    return replace(pipeline, settings=replace(pipeline.settings, allow=allow))


def to_store(detection: Detection, settings: Settings) -> list[Incident]:
    """With those that only the directory's exceptions hid, since an exception can be undone."""
    return [*detection, *(it for it in detection.hidden if not is_allowed(it, settings.allow))]


def _stored_on_the_way(batches: Iterable[Batch], flows: Flows) -> Iterator[Batch]:
    earlier, waiting = flows.segments(), FLOW.empty()
    for batch in batches:
        waiting = pl.concat([waiting, batch.flows])
        whole = waiting.height - waiting.height % SEGMENT_FLOWS
        flows.add(flows.absent_from(earlier, waiting.head(whole)))
        waiting = waiting.slice(whole)
        yield batch
    flows.add(flows.absent_from(earlier, waiting))
