"""How regularly a channel's connections start."""

import numpy as np
import polars as pl

from tocsin.features.grouping import Grouping, Numbers

# A call may be a burst of connections, so gaps up to each of these lengths are ignored in turn.
_BURSTS = (0, 5, 30)
_MAX_GAPS_KEPT = 300
_LOW_BITS = 36  # Of a sort key, for seconds. The channel's number is above them.
_LOW = (1 << _LOW_BITS) - 1


def periodicity(contacts: pl.DataFrame, min_calls: int) -> pl.DataFrame:
    """For each `channel` with enough calls, its clearest period.

    - `period`: the median gap, in seconds.
    - `jitter`: the gaps' interquartile range over the period. It is 0 for a timer, 1 for a sleep
      drawn evenly between nothing and twice the period, and 1.6 for chance.
    - `calls`, `steady`: the gaps of at most three periods, counted and added up.
    - `times`, `gaps`: the first calls, for a chart.
    """
    channels = Grouping.by(contacts, "channel")
    channel, time, gap = _gaps(contacts, channels)
    by_length = np.sort(channel << _LOW_BITS | gap)
    candidates = pl.concat(_candidates(by_length, burst) for burst in _BURSTS)
    clarity = pl.col("steady") / (1 + pl.col("jitter")) ** 2
    best = (
        candidates.filter(pl.col("calls") >= min_calls, pl.col("period") >= 4 * pl.col("burst"))
        .sort("number", clarity, "period", "burst")
        .filter(pl.col("number").is_last_distinct())
    )
    ignored_up_to = np.full(channels.count, _LOW)
    ignored_up_to[best["number"]] = best["burst"]
    calls = pl.DataFrame({"number": channel, "times": time, "gaps": gap})
    first_calls = (
        calls.filter(gap > ignored_up_to[channel])
        .group_by("number", maintain_order=True)
        .agg(pl.all().head(_MAX_GAPS_KEPT))
    )
    keys = contacts["channel"].gather(channels.first_rows[best["number"]])
    return best.drop("number", "burst").hstack([keys, *first_calls["times", "gaps"]])


def _gaps(contacts: pl.DataFrame, channels: Grouping) -> tuple[Numbers, Numbers, Numbers]:
    """For each start but a channel's first, in order: its channel, its time and the gap before."""
    masks = contacts["seconds"].to_numpy().astype("<u8").view(np.uint8)
    bits = np.flatnonzero(np.unpackbits(masks, bitorder="little").view(np.bool_))
    minutes = contacts["minute"].to_numpy().astype(np.int64)
    origin = 60 * minutes.min(initial=0)
    at_minute = channels.of_row.astype(np.int64) << _LOW_BITS | 60 * minutes - origin
    starts = np.sort(at_minute[bits >> 6] + (bits & 63))
    follows = np.diff(starts >> _LOW_BITS) == 0
    later = starts[1:][follows]
    return later >> _LOW_BITS, (later & _LOW) + origin, np.diff(starts)[follows]


def _candidates(by_length: Numbers, burst: int) -> pl.DataFrame:
    """Each channel's period, from those of its sorted gaps that are longer than `burst`."""
    kept = by_length[by_length & _LOW > burst]
    channel, gap = kept >> _LOW_BITS, kept & _LOW
    first = np.flatnonzero(np.diff(channel, prepend=-1))
    number, last = channel[first], np.diff(first, append=len(kept)) - 1
    period = (gap[first + last // 2] + gap[first + (last + 1) // 2]) / 2
    # The nearest ranks. Starts are known to the second, which alone makes gaps differ by one.
    quartile_range = gap[first + (3 * last + 2) // 4] - gap[first + (last + 2) // 4]
    in_step = np.minimum(3 * period, _LOW).astype(np.int64)
    end = kept.searchsorted(number << _LOW_BITS | in_step, "right")
    elapsed = np.concatenate([[0], gap.cumsum()])
    return pl.DataFrame(
        {
            "number": number,
            "burst": np.full(len(number), burst),
            "period": period,
            "jitter": (quartile_range - 1).clip(0) / period,
            "calls": (end - first).astype(np.uint32),
            "steady": elapsed[end] - elapsed[first],
        }
    )
