"""Turns a budget of false incidents per day into a threshold on the scores of host-hours."""

from dataclasses import dataclass

import numpy as np

from tocsin.learning.calibration import Calibration
from tocsin.stored import Doubles, Flags, Stored

_MAX_IN_TAIL = 25
_PRIOR_SCORES = 2  # The tail starts out as if this many scores had shown a scale of 1.
_TAIL_EXPONENT = 4  # Real networks have a few hosts that no exponential tail would allow.
_MIN_GAP = 2
# Outlier levels: a score is excluded from calibration if fewer than this many such scores were
# expected. It is stricter once the behaviour detectors have removed what they flag.
RAW, CLEANED = 0.3, 0.02


def allowed_share(budget: float, observed_seconds: float, host_hours: int) -> float:
    """The share of benign host-hours that may raise an incident."""
    return budget * observed_seconds / 86_400 / max(host_hours, 1)


@dataclass(frozen=True)
class TailCalibrator(Stored, kind="rarity"):
    """Conformal p-values for host-hours, with a generalised Pareto tail.

    A budget needs smaller p-values than the calibration set can give, so they are extrapolated from
    the highest scores. Scores should be on a scale of about 1.
    """

    calibration: Calibration

    @classmethod
    def fit(
        cls, scores: Doubles, outlier_level: float, is_benign: Flags | bool = False
    ) -> "TailCalibrator":
        """Calibrate on the scores below the first outlier, since outliers may be attacks."""
        ordered = np.sort(scores)
        for first in np.flatnonzero(np.diff(ordered) > _MIN_GAP) + 1:
            below = cls(Calibration.fit(scores[(scores < ordered[first]) | is_benign]))
            if len(ordered) * below.p_values(ordered[first, None])[0] < outlier_level:
                return below
        return cls(Calibration.fit(ordered))

    @property
    def tail_start(self) -> float:
        """The score above which p-values come from the fitted tail."""
        scores = self.calibration.scores
        in_tail = min(len(scores) // 10 + 1, _MAX_IN_TAIL, len(scores) - 1)
        return float(scores[-in_tail - 1])

    def p_values(self, scores: Doubles) -> Doubles:
        known, start = self.calibration.scores, self.tail_start
        excess = known[known > start] - start
        scale = (excess.sum() + _PRIOR_SCORES) / (len(excess) + _PRIOR_SCORES)
        share = (len(excess) + 1) / (len(known) + 1)
        fitted = (
            share
            * (1 + np.maximum(scores - start, 0) / (_TAIL_EXPONENT * scale)) ** -_TAIL_EXPONENT
        )
        return np.where(scores > start, fitted, self.calibration.p_values(scores))
