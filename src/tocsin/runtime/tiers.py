"""Which detectors run, given the user's settings and model."""

from functools import partial
from typing import TYPE_CHECKING

from tocsin.detectors.behaviours import behaviours
from tocsin.detectors.channels.detector import ChannelDetector
from tocsin.detectors.detector import Detector
from tocsin.runtime.pipeline import Pipeline
from tocsin.triage.routine import discount_routine
from tocsin.triage.settings import Settings

if TYPE_CHECKING:
    from tocsin.learning.model import Model


def assemble(settings: Settings, model: "Model | None", budget: float) -> Pipeline:
    baseline = model.baseline if model else None
    routine = baseline.routine if baseline else None
    detectors = [
        *behaviours(settings.intel, routine, ChannelDetector(budget, baseline)),
        *learned_tiers(model, budget),
    ]
    if baseline is None:
        return Pipeline(detectors, settings)
    return Pipeline(detectors, settings, partial(discount_routine, baseline, settings.tuning))


def learned_tiers(model: "Model | None", budget: float) -> list[Detector]:
    """The model-based detectors, which share the budget equally."""
    if model is None:
        return []
    from tocsin.detectors.anomaly import Anomaly

    if not model.judges_traffic:
        raise model.unfit_for_traffic()
    usual = model.baseline.usual if model.baseline else None
    if model.flows is None or not model.flows.raises_incidents:
        return [Anomaly(budget, usual)]
    from tocsin.detectors.classifier import Classified

    return [Anomaly(budget / 2, usual), Classified(budget / 2, model.classifier, model.flows)]
