"""Analyst feedback: true and false positive verdicts refit the scorecards' weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tocsin.records.incident import Incident
from tocsin.verdict.fitting import Bags, fit_weights
from tocsin.verdict.scorecard import Scorecard
from tocsin.verdict.tuning import Option, Tuning

VERDICT_SPREAD = Option(
    "verdict.learning",
    0.5,
    "How far verdicts may move a weight: its prior standard deviation, or 0 for not at all.",
)

Judged = tuple[Incident, bool]  # And whether it was an attack.


def tuning_from_verdicts(tuning: Tuning, card: Scorecard, verdicts: Sequence[Judged]) -> Tuning:
    """Refit a scorecard from all current verdicts, so that a withdrawn one leaves no trace."""
    own = [it for it in verdicts if not card.priors.keys().isdisjoint(it[0].signals)]
    if not own or tuning[VERDICT_SPREAD] <= 0:
        return tuning
    moved = _refitted_weights(card, tuning, sorted(own, key=lambda it: it[0].id))
    return replace(tuning, weights={**tuning.weights, **moved})


def _refitted_weights(
    card: Scorecard, tuning: Tuning, verdicts: Sequence[Judged]
) -> dict[str, float]:
    """The bias is fixed: analysts see only high scores, which is a biased sample."""
    start = card.weights(tuning)
    bias, *names = start
    levels = [[1, *(incident.signals.get(name, 0) for name in names)] for incident, _ in verdicts]
    bags = Bags(
        np.array(levels, float),
        starts=np.arange(len(verdicts)),
        is_attack=np.array([is_attack for _, is_attack in verdicts]),
        counts=np.ones(len(verdicts)),
    )
    spread = np.array([1e-3, *[tuning[VERDICT_SPREAD]] * len(names)])
    priors = np.array([0, *(card.priors[name] for name in names)])
    moved = fit_weights(np.array(list(start.values())), spread, priors, bags).round(3)
    return dict(zip(start, moved.tolist(), strict=True)) | {bias: start[bias]}
