"""Chooses the channels whose servers are looked into."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.grouping import Grouping, Numbers, where
from tocsin.features.summary_store import shards_of
from tocsin.verdict.scorecard import LOG_ODDS
from tocsin.verdict.tuning import Option, Tuning

MIN_EVIDENCE = Option(
    "channel.min_evidence",
    0.0,
    "The log-odds that a channel's own traffic must add before its server is looked into.",
    is_first_cut=True,
)
MAX_CHANNELS = 200  # Of one host, the most suspect,
_MAX_IN_SHARD = 600  # and of a shard's hosts together, so that memory has a bound.
ORDER = ("src_ip", "dst_ip", "name", "protocol", "port", "since")  # Breaks ties.


def most_suspect(
    channels: pl.DataFrame, log_odds: pl.Series, bias: float, tuning: Tuning
) -> NDArray[np.uint32]:
    """The rows with enough evidence, up to the limits for a host and for a shard."""
    rows = channels[ORDER].hstack([log_odds]).with_row_index()
    if tuning.has_first_cut:
        rows = where(rows, log_odds.to_numpy() >= bias + tuning[MIN_EVIDENCE])
    # Most of a host's channels tie, so ties are ranked whole, and only those that fit are sorted.
    ties = Grouping.by(rows, "src_ip", LOG_ODDS)
    ranked = ties.first(rows["src_ip", LOG_ODDS]).with_row_index()
    ranked = ranked.sort(LOG_ODDS, "src_ip", descending=[True, False])
    order, room = ranked["index"].to_numpy(), np.empty(ties.count, np.int64)
    sizes = ties.sizes()[order]
    fitting = _within(MAX_CHANNELS, sizes, Grouping.by(ranked, "src_ip"))
    room[order] = fitting = _within(_MAX_IN_SHARD, fitting, Grouping(shards_of(ranked["src_ip"])))
    if (fitting < sizes).any():
        rows = rows.hstack([pl.Series("tie", ties.of_row)])
        rows = where(rows, ties.spread(room > 0)).sort(ORDER)
        rows = where(rows, Grouping.by(rows, "tie").places() < room[rows["tie"].to_numpy()])
    return rows["index"].to_numpy()


def _within(limit: int, sizes: Numbers, groups: Grouping) -> Numbers:
    """How much of each size fits, when those of a group fill its limit in turn."""
    return (limit - groups.running_sum(sizes)).clip(0, sizes)
