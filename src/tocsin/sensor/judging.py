"""Judges a view of the history with the pipeline that `detect` uses."""

from dataclasses import dataclass, replace

from tocsin.detectors.arp_spoofing import ArpSpoofing
from tocsin.detectors.brute_force import BruteForce
from tocsin.detectors.exhaustion import Exhaustion
from tocsin.detectors.flood import Flood
from tocsin.detectors.request_flood import RequestFlood
from tocsin.detectors.scan import Scan
from tocsin.detectors.watchlist import ListedDomains, ListedHosts
from tocsin.features.site import survey
from tocsin.features.summary import Store
from tocsin.records.detection import Detection
from tocsin.runtime.pipeline import Pipeline, find
from tocsin.sensor.history import View

# These cannot wait, and need no more than the last minutes to be right.
URGENT = (
    Scan,
    Flood,
    RequestFlood,
    Exhaustion,
    BruteForce,
    ArpSpoofing,
    ListedHosts,
    ListedDomains,
)


@dataclass(frozen=True)
class Judgement:
    detection: Detection
    failures: dict[str, str]  # Detectors that raised an error, each with the error.


def urgent_part(pipeline: Pipeline) -> Pipeline:
    return replace(pipeline, detectors=[it for it in pipeline.detectors if isinstance(it, URGENT)])


def judge(pipeline: Pipeline, view: View) -> Judgement:
    """A detector that fails is named, and the others go on without it."""
    with view.store(pipeline.summaries) as store:
        try:
            return Judgement(pipeline.judge(store), {})
        except Exception:
            if not (failures := _failures(pipeline, store)):
                raise
        sound = [detector for detector in pipeline.detectors if detector.name not in failures]
        detection = replace(pipeline, detectors=sound).judge(store)
    failed = {name: f"it failed with {error}" for name, error in failures.items()}
    return Judgement(replace(detection, unjudged=detection.unjudged | failed), failures)


def _failures(pipeline: Pipeline, store: Store) -> dict[str, str]:
    site, failures = survey(store, pipeline.settings.home, pipeline.settings.tuning), {}
    for detector in pipeline.detectors:
        try:
            find([detector], site, store)
        except Exception as error:
            failures[detector.name] = f"{error!r:.200}"
    return failures
