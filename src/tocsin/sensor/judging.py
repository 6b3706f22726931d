"""Judges a view of the history with the pipeline that `detect` uses."""

from dataclasses import dataclass, replace

from tocsin.features.site import survey
from tocsin.features.summary import Store
from tocsin.kinds import kind_of
from tocsin.records.detection import Detection
from tocsin.runtime.history import HistorySnapshot
from tocsin.runtime.pipeline import Pipeline, find


@dataclass(frozen=True)
class DetectionRound:
    detection: Detection
    failures: dict[str, str]  # Detectors that raised an error, each with the error.


def urgent_part(pipeline: Pipeline) -> Pipeline:
    """The detectors that cannot wait, and need no more than the last minutes to be right."""
    urgent = [it for it in pipeline.detectors if all(kind_of(kind).is_urgent for kind in it.kinds)]
    return replace(pipeline, detectors=urgent)


def judge(pipeline: Pipeline, view: HistorySnapshot) -> DetectionRound:
    """A detector that fails is named, and the others go on without it."""
    with view.store(pipeline.summaries) as store:
        try:
            return DetectionRound(pipeline.judge(store), {})
        except Exception:
            if not (failures := _failures(pipeline, store)):
                raise
        sound = [detector for detector in pipeline.detectors if detector.name not in failures]
        detection = replace(pipeline, detectors=sound).judge(store)
    failed = {name: f"it failed with {error}" for name, error in failures.items()}
    return DetectionRound(replace(detection, unjudged=detection.unjudged | failed), failures)


def _failures(pipeline: Pipeline, store: Store) -> dict[str, str]:
    site, failures = survey(store, pipeline.settings.home, pipeline.settings.tuning), {}
    for detector in pipeline.detectors:
        try:
            find([detector], site, store)
        except Exception as error:
            failures[detector.name] = f"{error!r:.200}"
    return failures
