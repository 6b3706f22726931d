"""Supervised drift detectors: DDM, EDDM and ADWIN.

Each takes a model's errors in time order, and returns the position of the first change, or None.
They are vectorised, since labels arrive in batches.
"""

from collections.abc import Callable

import numpy as np

from tocsin.stored import Array, Flags

# A warm-up of some errors, or a lucky start would set a rate that no model can keep.
_DDM_MIN_ERRORS, _DDM_DEVIATIONS = 15, 3
_EDDM_MIN_ERRORS, _EDDM_RATIO = 30, 0.9
_ADWIN_DELTA, _ADWIN_CLOCK, _ADWIN_WINDOW = 0.002, 32, 4096
_MIN_LASTING_RISE = 1.5
_FIRST_LOOKAHEAD = 1024


def ddm(wrong: Flags) -> int | None:
    """Drift Detection Method: the error rate is three deviations above its minimum so far."""
    seen = np.arange(1, len(wrong) + 1)
    rate, is_settled = wrong.cumsum() / seen, wrong.cumsum() >= _DDM_MIN_ERRORS
    deviation = np.sqrt(rate * (1 - rate) / seen)
    level = np.where(is_settled, rate + deviation, np.inf)
    is_lowest = level == np.minimum.accumulate(level)
    lowest = np.maximum.accumulate(np.where(is_lowest, seen - 1, 0))
    limit = (rate + _DDM_DEVIATIONS * deviation)[lowest]
    return _first(is_settled & (level > limit))


def eddm(wrong: Flags) -> int | None:
    """Early DDM: the distance between errors falls below its maximum. Suits gradual drift."""
    places = np.flatnonzero(wrong)
    gaps, seen = np.diff(places, prepend=-1), np.arange(1, len(places) + 1)
    mean = gaps.cumsum() / seen
    spread = np.sqrt(np.maximum((gaps**2).cumsum() / seen - mean**2, 0))
    level = np.where(seen > _EDDM_MIN_ERRORS, mean + 2 * spread, 0)
    found = _first(level < _EDDM_RATIO * np.maximum.accumulate(level))
    return None if found is None else int(places[found])


def adwin(wrong: Flags) -> int | None:
    """Adaptive Windowing: the error rate rises significantly across some split of the window."""
    for end in range(_ADWIN_CLOCK, len(wrong) + 1, _ADWIN_CLOCK):
        totals = wrong[max(end - _ADWIN_WINDOW, 0) : end].cumsum()
        size, rate = len(totals), totals[-1] / len(totals)
        before = np.arange(1, size)
        rise = (totals[-1] - totals[:-1]) / (size - before) - totals[:-1] / before
        scale = (1 / before + 1 / (size - before)) * np.log(2 * np.log(size) / _ADWIN_DELTA)
        if (rise > np.sqrt(2 * rate * (1 - rate) * scale) + 2 / 3 * scale).any():
            return end - 1
    return None


TESTS: dict[str, Callable[[Flags], int | None]] = {"DDM": ddm, "EDDM": eddm, "ADWIN": adwin}


def change_points(wrong: Flags) -> dict[str, list[int]]:
    """The positions at which each detector fires. It restarts after each."""
    found: dict[str, list[int]] = {name: [] for name in TESTS}
    for name, test in TESTS.items():
        start, ahead = 0, _FIRST_LOOKAHEAD
        while True:  # Looking to the end after each of many changes would take quadratic time.
            if (place := test(wrong[start : start + ahead])) is not None:
                found[name].append(start + place)
                start, ahead = start + place + 1, _FIRST_LOOKAHEAD
            elif start + ahead < len(wrong):
                ahead *= 4
            else:
                break
    return found


def lasting_rises(wrong: Flags) -> dict[str, int]:
    """Each detector's first change after which the error rate stayed higher."""
    totals, rises = wrong.cumsum(), {}
    for name, found in change_points(wrong).items():
        places = np.array(found, np.int64)
        before = totals[places] / (places + 1)
        since = (totals[-1] - totals[places] + 1) / (len(wrong) - places)
        if (first := _first(since > _MIN_LASTING_RISE * before)) is not None:
            rises[name] = found[first]
    return rises


def _first(marks: Array) -> int | None:
    return int(marks.argmax()) if marks.any() else None
