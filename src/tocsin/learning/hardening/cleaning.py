"""Finding attacks that are labelled benign. docs/robustness.md measures how well.

A few of them among the calibration rows lift the threshold above many real attacks. Benign rows
that merely resemble attacks must stay, or the false-positive rate is no longer kept. The two can be
told apart: lookalikes thin out towards the plainest attacks, and wrong labels do not.
"""

import logging
from dataclasses import replace

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.stages.boosting import Boosting
from tocsin.records.wording import counted
from tocsin.stored import Doubles, Flags

# Small trees that keep splitting where nearly all rows are attacks, so that they rank those too.
_JUDGE = Boosting(
    60,
    {
        "num_leaves": 6,
        "learning_rate": 0.2,
        "min_data_in_leaf": 5,
        "lambda_l2": 0.1,
        "feature_fraction": 1,
    },
)
_FOLDS, _JUDGE_ROWS = 3, 30_000
_BAND = 0.4  # Of the attacks. The plainest band is compared with the next.
_MOST_RISE, _CHANCE_ROWS = 3, 2  # From the benign rows in the first band to those in the second.
_MOST_OF_BENIGN, _MOST_OF_ATTACKS = 0.15, 0.5  # More doubtful rows than this are no slip.
_PLAIN_ATTACKS = 0.85  # Their share. The strict rule doubts every benign row among them.


def trusted_labels(examples: Examples, max_fpr: float, strict: bool = False) -> Flags:
    """False for the benign rows to leave out. `examples` has two classes."""
    trusted, is_attack = np.ones(len(examples.classes), bool), examples.is_attack
    if is_attack.all() or not is_attack.any():
        return trusted
    odds = _out_of_fold_odds(examples)
    shuffled = np.random.default_rng([examples.seed, 6]).permutation(len(odds))  # Breaks ties.
    ranked = shuffled[np.argsort(-odds[shuffled], kind="stable")]
    benign = ranked[~is_attack[ranked]]
    attacks_above = is_attack[ranked].cumsum()[~is_attack[ranked]] / is_attack.sum()

    most = int(_MOST_OF_BENIGN * len(benign))
    count = _scattered(attacks_above)
    # Rows that take under half of the false alarms allowed do not reach the threshold.
    if not max_fpr * len(benign) / 2 <= count <= min(most, _MOST_OF_ATTACKS * is_attack.sum()):
        count = 0
    if strict:
        count = max(count, min(((attacks_above < _PLAIN_ATTACKS) & (odds[benign] > 0)).sum(), most))
    if count:
        logging.getLogger(__name__).warning(
            f"Left out {counted(int(count), 'row')} labelled benign but scoring like attacks."
        )
    trusted[benign[:count]] = False
    return trusted


def _scattered(attacks_above: Doubles) -> int:
    """How many benign rows lie evenly among the attacks. 0 if they thin out towards the top."""
    first, second = np.histogram(attacks_above, [0, _BAND, 2 * _BAND])[0]
    is_even = second <= _MOST_RISE * (first - _CHANCE_ROWS)
    return round((first + second) / (2 * _BAND)) if is_even else 0


def _out_of_fold_odds(examples: Examples) -> Doubles:
    fold = np.random.default_rng([examples.seed, 5]).permutation(len(examples.classes)) % _FOLDS
    odds = np.zeros(len(fold))
    positions = replace(examples, matrix=np.arange(len(fold)))  # To sample without copying rows.
    for number in range(_FOLDS):
        judge = _JUDGE(examples.rows(positions.rows(fold != number).sample(_JUDGE_ROWS).matrix))
        np.copyto(odds, judge.apply(examples.matrix)[:, 0], where=fold == number)
    return odds
