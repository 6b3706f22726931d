"""From a budget of false incidents a day to a threshold on the worst score of a host's hour."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.calibration import Calibration
from tocsin.stored import Doubles, Flags, Stored

_MAX_IN_TAIL = 25
_PRIOR_SCORES = 2  # The tail starts out as if this many scores had shown a scale of 1.
_POWER = 4  # Of the tail. Real networks have a few hosts that no exponential tail would allow.
_MIN_GAP = 2
# A score is taken for an attack if fewer than this many like it were to be expected. Where the
# behaviours have already taken out what they flag, it takes more to convince.
RAW, CLEANED = 0.3, 0.02


def allowed_share(budget: float, observed_seconds: float, host_hours: int) -> float:
    """The share of benign hours of hosts that may raise an incident."""
    return budget * observed_seconds / 86_400 / max(host_hours, 1)


@dataclass(frozen=True)
class TailCalibrator(Stored, kind="rarity"):
    """Conformal p-values for hours of hosts, with a generalised Pareto tail.

    A budget asks for smaller p-values than there are hours to calibrate on, so the highest scores
    give way to a curve fitted through them. Scores should be on a scale of about 1.
    """

    calibration: Calibration

    @classmethod
    def fit(
        cls, scores: Doubles, doubt: float, is_benign: Flags | bool = False
    ) -> "TailCalibrator":
        """There may be attacks among the scores, so stop at one that those below cannot explain."""
        ordered = np.sort(scores)
        for first in np.flatnonzero(np.diff(ordered) > _MIN_GAP) + 1:
            below = cls(Calibration.fit(scores[(scores < ordered[first]) | is_benign]))
            if len(ordered) * below.p_values(ordered[first, None])[0] < doubt:
                return below
        return cls(Calibration.fit(ordered))

    @property
    def tail_start(self) -> float:
        """The p-values of higher scores are fitted, not counted."""
        scores = self.calibration.scores
        in_tail = min(len(scores) // 10 + 1, _MAX_IN_TAIL, len(scores) - 1)
        return float(scores[-in_tail - 1])

    def p_values(self, scores: Doubles) -> Doubles:
        known, start = self.calibration.scores, self.tail_start
        excess = known[known > start] - start
        scale = (excess.sum() + _PRIOR_SCORES) / (len(excess) + _PRIOR_SCORES)
        share = (len(excess) + 1) / (len(known) + 1)
        fitted = share * (1 + np.maximum(scores - start, 0) / (_POWER * scale)) ** -_POWER
        return np.where(scores > start, fitted, self.calibration.p_values(scores))
