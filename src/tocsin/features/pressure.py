"""The unanswered or empty traffic that each target receives in each minute.

Pressure counts flows that lead to no conversation. A flow that goes on counts as more than one,
by its rate, since one record may stand for an hour.
"""

import numpy as np
import polars as pl

from tocsin.features.flow_arrays import Outcome
from tocsin.features.merging import SUM
from tocsin.features.outcomes import ClassifiedFlows, classified, family
from tocsin.features.summary import Summary
from tocsin.records.batch import Batch

# `by_silence` marks flows that count only because no reply was seen.
_KEYS = ("target", "protocol", "unsolicited", "by_silence", "minute")
_COLUMNS = (
    pl.when("unsolicited").then("src_ip").otherwise("dst_ip").alias("target"),
    family.alias("protocol"),
    pl.col(*_KEYS[2:], "pressure"),
)


def as_pressure(flows: ClassifiedFlows) -> pl.DataFrame:
    """A row of the summary for each flow. Some have a `pressure` of 0."""
    return _pressure_columns(flows).select(_COLUMNS)


def _pressure_columns(flows: ClassifiedFlows) -> pl.DataFrame:
    height = flows.frame.height
    pressure, minute = np.empty(height, np.int64), np.empty(height, np.int32)
    by_silence = np.empty(height, np.bool_)
    if height:
        from tocsin.features.pressure_kernels import weigh  # Numba is slow to load.

        weigh(flows.arrays, flows.outcomes, pressure, by_silence, minute)
    keys = {"unsolicited": flows.are(Outcome.UNSOLICITED), "by_silence": by_silence}
    columns = pl.DataFrame({**keys, "minute": minute, "pressure": pressure})
    return columns.hstack(flows.frame["src_ip", "dst_ip", "protocol"])


def _rows(batch: Batch) -> pl.LazyFrame:
    return (
        _pressure_columns(classified(batch)).lazy().filter(pl.col("pressure") > 0).select(_COLUMNS)
    )


PRESSURE = Summary("pressure", _rows, _KEYS, {"pressure": SUM}, shard_by="target")
