"""Disambiguates local times in the hour that repeats when daylight saving time ends."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_MIN_STEP_BACK = 10 * 60 * 10**6  # Microseconds. Rows are out of order by less than this anyway.
_MAX_NEIGHBOURS = 25

Times = NDArray[np.int64]


def in_order_of_rows(earlier: pl.Series, later: pl.Series, previous: int | None) -> pl.Series:
    """Choose between each row's two readings, by where the clock steps back.

    `previous` is the last such time in the rows above these. With no step, the earlier is taken.
    """
    rows = (earlier != later).arg_true()
    first, second = (times.to_physical().gather(rows).to_numpy() for times in (earlier, later))
    is_newest_first = (earlier.to_physical().diff().sign().sum() or 0) < 0
    order = slice(None, None, -1 if is_newest_first else 1)
    goes_on = previous is not None and rows[0] < _MAX_NEIGHBOURS and not is_newest_first
    chosen = _choose_times(first[order], second[order], previous if goes_on else None)[order]
    return earlier.to_physical().clone().scatter(rows, chosen).cast(earlier.dtype)


def _choose_times(first: Times, second: Times, previous: int | None) -> Times:
    # The usual time of each row's neighbours, since a long flow is logged late.
    count = int(np.clip(len(first) // 10, 1, _MAX_NEIGHBOURS))
    up_to, from_on = (_medians(first[way], count)[way] for way in (np.s_[:], np.s_[::-1]))
    before = np.append(from_on[0] if previous is None else previous, up_to[:-1])
    steps_back = before - from_on > _MIN_STEP_BACK
    if not steps_back.any():
        return first
    drop = np.append(before[0], first[:-1]) - first
    step = np.where(steps_back, drop, np.iinfo(np.int64).min).argmax()
    # After the step, a flow that would begin long after its neighbours began before it.
    is_ahead = first - from_on > _MIN_STEP_BACK
    return np.where((np.arange(len(first)) >= step) & ~(is_ahead & (count > 2)), second, first)


def _medians(times: Times, count: int) -> Times:
    return pl.Series(times).rolling_median(count, min_samples=1).cast(pl.Int64).to_numpy()
