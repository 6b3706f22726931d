"""Conformal calibration: scores to p-values, against held-out benign rows."""

from dataclasses import dataclass

import numpy as np

from tocsin.stored import Doubles, Flags, Stored, require

_HELD_OUT_SHARE = (0.2, 0.5)  # Minimum and maximum share of the benign rows.
_TAIL_ROWS = (10, 200)  # Held-out rows above the threshold: minimum, and the most of use.
_TIE = 1e-12  # Keeps a tie a tie when BLAS rounds differently in a batch of another size.


@dataclass(frozen=True)
class Calibration(Stored, kind="calibration"):
    """Split conformal prediction: a benign row like these has p <= a with probability <= a."""

    scores: Doubles  # Ascending.

    def __post_init__(self) -> None:
        require(self.scores.ndim == 1 and len(self.scores), "the calibration is empty")
        require(np.isfinite(self.scores).all(), "a calibration score is not a number")
        require((np.diff(self.scores) >= 0).all(), "the calibration is out of order")

    @classmethod
    def fit(cls, benign_scores: Doubles) -> "Calibration":
        return cls(np.sort(benign_scores))

    @property
    def min_p_value(self) -> float:
        return 1 / (len(self.scores) + 1)

    def p_values(self, scores: Doubles) -> Doubles:
        below = np.searchsorted(self.scores, scores - _TIE * np.abs(scores))
        return (len(self.scores) - below + 1) / (len(self.scores) + 1)

    def surprise(self, scores: Doubles) -> Doubles:
        """Negative log p-values. Past the highest known score, an exponential tail is fitted."""
        tail = self.scores[-(len(self.scores) // 20 + 2) :]
        scale = (tail - tail[0]).mean() or 1  # Subtracted first, so that ties give exactly 0.
        beyond = np.maximum(scores - tail[-1], 0) / scale
        return np.asarray(beyond - np.log(self.p_values(scores)))

    def threshold(self, rate: float, log_odds: bool = False) -> float:
        """The score above which p-values are at most `rate`, which is at least `min_p_value`.

        Where scores are `log_odds` and favour benign, the rate shrinks with the odds. Spending all
        of it on such rows would gain little, and they are the first to cross when traffic shifts.
        """
        p_values = np.arange(1, len(self.scores) + 1) / (len(self.scores) + 1)
        p_values = p_values[p_values <= rate]
        scores = self.scores[::-1][: len(p_values)]  # Just above each, its p-value holds.
        if log_odds:
            scores = np.maximum(scores, np.log(p_values / rate))
        return float(scores.min() + _TIE * abs(scores.min()))


def hold_out(benign: Flags, max_fpr: float, seed: int) -> Flags:
    """Choose benign rows to calibrate on: a fifth, or more if the rate needs them."""
    rows = np.flatnonzero(benign)
    least, most = (share * len(rows) for share in _HELD_OUT_SHARE)
    enough, plenty = (tail / max_fpr for tail in _TAIL_ROWS)
    count = int(min(max(least, enough), most, plenty))
    held_out = np.zeros(len(benign), bool)
    held_out[np.random.default_rng(seed).choice(rows, count, replace=False)] = True
    return held_out
