"""Sentences that describe drift to the user."""

from collections.abc import Iterator, Mapping

import numpy as np

from tocsin.adaptation.active_learning import VennAbers
from tocsin.adaptation.drift import MIN_ROWS, Drift
from tocsin.adaptation.drift_detectors import lasting_rises
from tocsin.features.flow_view import FeatureMeaning
from tocsin.records.wording import counted, listed
from tocsin.stored import Doubles, Flags

TOO_FEW = f"There are too few rows to tell drift: it takes {MIN_ROWS} before and {MIN_ROWS} now."
_MIN_LABELS = 40


def describe_drift(
    drift: Drift, rows: str, before: str, meanings: Mapping[str, FeatureMeaning]
) -> Iterator[str]:
    """`rows` and `before` name the two sides, such as "flows" and "the model's training"."""
    verdict = "have drifted from" if drift.drifting else "are like those of"
    yield (
        f"The {rows} {verdict} {before}: {drift.strange:.1%} stand out, where about "
        f"{drift.level:.0%} is usual, and their features overlap by {drift.similarity:.0%}."
    )
    for move in drift.moves if drift.drifting else ():
        words, unit = meanings.get(move.feature, FeatureMeaning(move.feature))
        values = f"{move.values} {unit if move.values != 'missing' else ''}".rstrip()
        yield f'"{words}" is {values} in {move.now:.0%} of the {rows}, up from {move.before:.0%}.'


def describe_conformity(drift: Drift) -> str:
    confidence = "" if drift.confidence is None else f" and confidence {drift.confidence:.2f}"
    return (
        f"Mean credibility is {drift.credibility:.2f}{confidence}, on a scale from 0 to 1. "
        f"Jaccard similarity is {drift.jaccard:.2f}, and cosine similarity {drift.cosine:.2f}."
    )


def describe_error_rate(margins: Doubles, is_attack: Flags, all_margins: Doubles) -> Iterator[str]:
    """For labelled rows in time order. `all_margins` includes the unlabelled rows."""
    if len(margins) < _MIN_LABELS:
        return
    wrong = (margins > 0) != is_attack
    found = lasting_rises(wrong)
    summary = f"The model is wrong on {wrong.mean():.1%} of {counted(len(wrong), 'label')}."
    if found:
        where = [f"{name} at label {place + 1:,}" for name, place in found.items()]
        first = min(found.values())
        yield (
            f"{summary} A rise in its mistakes is first seen by {listed(where)}: "
            f"from {wrong[:first].mean():.1%} before that to {wrong[first:].mean():.1%} since."
        )
    else:
        yield f"{summary} DDM, EDDM and ADWIN see no lasting rise in its mistakes."
    unsure = VennAbers.fit(margins, is_attack).is_uncertain(all_margins)
    yield (
        f"By those labels, it does not know the answer for {np.mean(unsure):.1%} of the rows: "
        "their probability of being an attack may lie on either side of a half."
    )
