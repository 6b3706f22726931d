"""How regularly a channel's connections start."""

import numpy as np
import polars as pl

# A call may be a burst of connections, so gaps up to each of these lengths are ignored in turn.
_BURSTS = (0, 5, 30)
_MAX_GAPS_KEPT = 300


def periodicity(contacts: pl.DataFrame, min_calls: int) -> pl.LazyFrame:
    """For each `channel` with enough calls, its clearest rhythm.

    - `period`: the median gap, in seconds.
    - `jitter`: the gaps' interquartile range over the period. It is 0 for a timer, 1 for a sleep
      drawn evenly between nothing and twice the period, and 1.6 for chance.
    - `calls`, `steady`: the gaps of at most three periods, counted and added up.
    - `times`, `gaps`: the first calls, for a chart.
    """
    masks = contacts["seconds"].to_numpy().astype("<u8").view(np.uint8)
    row, second = np.divmod(np.flatnonzero(np.unpackbits(masks, bitorder="little")), 64)
    time, gap = pl.col("time"), pl.col("gap")
    gaps = (
        contacts.select("channel", "minute")[row]
        .select("channel", time=pl.col("minute").cast(pl.Int64) * 60 + pl.Series(second))
        .sort("time")
        .with_columns(gap=time.diff().over("channel"))
        .lazy()
    )
    period = gap.median()
    in_step = gap.filter(gap <= 3 * period)
    # Starts are known to the second, which alone makes gaps differ by one.
    jitter = (gap.quantile(0.75) - gap.quantile(0.25) - 1).clip(0) / period
    candidates = pl.concat(
        gaps.filter(gap > burst)
        .group_by("channel")
        .agg(
            period=period,
            jitter=jitter,
            calls=in_step.len(),
            steady=in_step.sum(),
            times=time.head(_MAX_GAPS_KEPT),
            gaps=gap.head(_MAX_GAPS_KEPT),
        )
        .filter(pl.col("calls") >= min_calls, pl.col("period") >= 4 * burst)
        for burst in _BURSTS
    )
    clarity = pl.col("steady") / (1 + pl.col("jitter")) ** 2
    return candidates.sort(clarity, "period").unique("channel", keep="last")
