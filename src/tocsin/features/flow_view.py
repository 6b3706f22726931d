"""A way to turn each flow into features, with the help of the flows around it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from tocsin.features import outcomes
from tocsin.features.home import Home
from tocsin.features.summary import Summary, minute_of
from tocsin.records.batch import Batch
from tocsin.records.flow import end

# Which flow a row is. In this order, flows that differ in anything that matters are told apart.
IDENTITY = ("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol")
ORDER = (*IDENTITY, "port", "last", "state", "src_bytes", "dst_bytes")


class FeatureMeaning(NamedTuple):
    words: str
    unit: str = ""  # None is needed for a count, whose words say what is counted.


@dataclass(frozen=True)
class FlowView:
    summary: Summary  # Keeps a row for each flow. Its shards hold all that a feature looks at.
    meanings: Mapping[str, FeatureMeaning]  # For each feature.
    # Adds the features to whole shards of rows, which it may put in another order.
    add_features: Callable[[pl.DataFrame, Home], pl.DataFrame]


def flow_rows(batch: Batch, *columns: str, **values: pl.Expr) -> pl.LazyFrame:
    """What every view keeps of a flow, and more. The rows stay in order, and have no label."""
    return (
        outcomes.with_outcomes(batch.flows)
        .lazy()
        .select(
            *IDENTITY,
            *("state", "duration", "src_bytes", "dst_bytes", *columns),
            port=pl.coalesce("dst_port", pl.col("icmp_type").cast(pl.UInt16)),
            minute=minute_of(pl.col("start")),
            last=end,
            **values,
        )
    )
