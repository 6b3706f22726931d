"""What became of a flow, from whatever its source could know."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.flow_arrays import MIN_ECHOES, FlowArrays, Outcome, OutcomeArrays, flow_arrays
from tocsin.records import flow
from tocsin.records.batch import Batch

OTHER_PROTOCOL = pl.lit("other", flow.PROTOCOL)

is_tcp = pl.col("protocol") == "tcp"
is_udp = pl.col("protocol") == "udp"
is_icmp = pl.col("protocol").is_in(["icmp", "icmp6"])
# The protocol, with all the rare ones as "other": a probe or a flood may draw them at random.
family = (
    pl.when(pl.col("protocol").is_in(["tcp", "udp", "sctp", "icmp", "icmp6", "arp"]))
    .then("protocol")
    .otherwise(OTHER_PROTOCOL)
)
# Of pings. A true echo is as large as its ping.
has_changing_content = pl.col("echo_data") * 4 > pl.col("src_bytes")
ping_size, echo_size = (pl.col(f"{it}_bytes") / pl.col(f"{it}_packets") for it in ("src", "dst"))
has_unlike_echoes = (pl.col("dst_packets") >= MIN_ECHOES) & (
    (ping_size - echo_size).abs() > 0.1 * ping_size
)


def spoke(side: str) -> pl.Expr:
    """Whether `src` or `dst` sent anything. Null where the source cannot tell."""
    return pl.coalesce(f"{side}_packets", f"{side}_bytes") > 0


def packets(side: str) -> pl.Expr:
    """A side's packets. Where only the total is known, all or half; with no count, at least one."""
    other = "dst" if side == "src" else "src"
    share = pl.when(~spoke(side)).then(0).when(spoke(other)).then((pl.col("packets") + 1) // 2)
    return pl.coalesce(f"{side}_packets", share.otherwise(pl.col("packets")), spoke(side), 0)


@dataclass(frozen=True)
class ClassifiedFlows:
    """Flows with their outcomes, and what else several summaries want of them."""

    frame: pl.DataFrame
    arrays: FlowArrays
    outcomes: OutcomeArrays

    def are(self, outcome: Outcome) -> NDArray[np.bool_]:
        return (self.outcomes.bits & int(outcome)).astype(np.bool_)

    @cached_property
    def ends(self) -> NDArray[np.int64]:
        """As `flow.end`, in microseconds."""
        ends = self.arrays.start + (self.arrays.duration * 1e6).astype(np.int64)
        ends.flags.writeable = False
        return ends


def classify_flows(flows: pl.DataFrame) -> ClassifiedFlows:
    arrays, counts = flow_arrays(flows), np.empty((2, flows.height), np.int64)
    outcomes = OutcomeArrays(np.empty(flows.height, np.uint16), counts[0], counts[1])
    if flows.height:
        from tocsin.features.outcome_kernels import classify  # Numba is slow to load.

        classify(arrays, outcomes)
    return ClassifiedFlows(flows, arrays, outcomes)


def classified(batch: Batch) -> ClassifiedFlows:
    return batch.derived(_classify_batch)


def _classify_batch(batch: Batch) -> ClassifiedFlows:
    return classify_flows(batch.flows)


def with_outcomes(flows: pl.DataFrame) -> pl.DataFrame:
    """Add a Boolean column for each `Outcome`, named in lower case."""
    found = classify_flows(flows)
    columns = {name.lower(): found.are(it) for name, it in Outcome.__members__.items()}
    return flows.with_columns(pl.col("protocol").fill_null(OTHER_PROTOCOL), **columns)
