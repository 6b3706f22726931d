"""Leaves out the flows, queries and ARP messages that an earlier input had too."""

import math
from collections import defaultdict

import polars as pl

from tocsin.records import flow
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sources.temporary.ledger import Ledger

# Microseconds by which two records of one event may differ in time.
SAME_TOOL_SLACK = 100_000
OTHER_TOOL_SLACK = 1_000_000  # Some formats have whole seconds.
_FAR_MORE = 2  # Times the bytes. Tools count headers differently, and lose some packets.


class Repeats:
    """Drops rows that an earlier `origin` had too. Rows of one origin never repeat each other.

    Two rows are the same traffic if they have the same ends and overlap in time, unless the later
    one saw a side send far more: then the earlier one is a small part, or the other direction.
    """

    def __init__(self, tally: Tally, slack: int) -> None:
        self._tally, self._slack = tally, slack
        self._ledgers: defaultdict[str, Ledger] = defaultdict(Ledger)
        self._origins: set[int] = set()

    def new(self, batch: Batch) -> Batch:
        flows, queries = self.new_flows(batch.flows), self.new_queries(batch.queries)
        spans = _moments("sender_ip", "sender_mac", "target_ip", "is_reply")
        return Batch(flows, queries, self._new(batch.arp, spans, "repeated_arp"), batch.host_names)

    def new_flows(self, flows: pl.DataFrame) -> pl.DataFrame:
        if flows.is_empty():
            return flows
        rate = pl.col("sampling_rate").fill_null(1) if "sampling_rate" in flows.columns else 1
        sent, returned = (pl.col(f"{side}_bytes") / rate for side in ("src", "dst"))
        is_forward = _endpoint("src") < _endpoint("dst")
        seen = {
            "forward": pl.when(is_forward).then(sent).otherwise(returned),
            "backward": pl.when(is_forward).then(returned).otherwise(sent),
        }
        return self._new(flows, flow_spans() | seen, "repeated_flow")

    def new_queries(self, queries: pl.DataFrame) -> pl.DataFrame:
        return self._new(queries, _moments("src_ip", "dst_ip", "name"), "repeated_query")

    def _new(self, rows: pl.DataFrame, columns: dict[str, pl.Expr], reason: str) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        last = pl.max_horizontal("end", pl.col("first") + self._slack)
        spans = rows.select("origin", **columns).with_columns(last=last)
        self._origins.update(spans.select(least=pl.min("origin"), most=pl.max("origin")).row(0))
        earlier = self._ledgers[reason].matching(spans) if len(self._origins) > 1 else []
        self._ledgers[reason].add(spans)
        both = pl.concat([spans.with_row_index("row"), *earlier], how="diagonal")
        if both["origin"].min() == both["origin"].max():
            return rows
        repeated = _repeated(both)
        self._tally.skip(reason, len(repeated))
        return rows.filter(~pl.int_range(pl.len()).is_in(repeated.implode()))


def without_origins(batch: Batch) -> Batch:
    frames = (batch.flows, batch.queries, batch.arp)
    flows, queries, arp = (frame.drop("origin", strict=False) for frame in frames)
    return Batch(flows, queries, arp, batch.host_names)


def flow_spans() -> dict[str, pl.Expr]:
    """Tools differ on who opened a connection, so its key is the same both ways."""
    return {
        "key": (_endpoint("src") + _endpoint("dst")) ^ pl.col("protocol").to_physical().hash(4),
        "first": pl.col("start").to_physical(),
        "end": flow.end.to_physical(),
    }


def _endpoint(side: str) -> pl.Expr:
    return (pl.col(f"{side}_ip").hash(1) ^ pl.col(f"{side}_port").hash(2)).hash(3)


def _moments(*identity: str) -> dict[str, pl.Expr]:
    time = pl.col("time").to_physical()
    return {"key": pl.struct(identity).hash(), "first": time, "end": time}


def _repeated(spans: pl.DataFrame) -> pl.Series:
    """The rows that overlap a span with the same key and a lower origin."""
    origin, first, last = pl.col("origin"), pl.col("first"), pl.col("last")
    shared = spans.filter(origin.min().over("key") != origin.max().over("key")).sort("key", "first")
    after_gap = first >= last.cum_max().shift().over("key")
    chains = shared.with_columns(chain=after_gap.fill_null(True).cum_sum())
    chains = chains.with_columns(original=origin == origin.min().over("chain"))

    def of_originals(column: str) -> pl.Expr:
        return pl.when("original").then(column)

    # Where one origin has many rows close together, the next file's are its sequel, not a copy.
    is_alone = pl.col("original").sum().over("chain") == 1
    until = (
        pl.when(is_alone)
        .then(of_originals("last").max().over("chain"))
        .otherwise(
            pl.max_horizontal(of_originals("end"), of_originals("first") + 1).max().over("chain")
        )
    )
    reach = pl.when(is_alone).then(last).otherwise("end")
    overlaps = (first < until) & (reach >= of_originals("first").min().over("chain"))
    for side in {"forward", "backward"}.intersection(spans.columns):
        known = pl.when("original").then(pl.col(side).fill_null(math.inf)).sum().over("chain")
        overlaps &= (pl.col(side) <= _FAR_MORE * known).fill_null(True)
    repeats = chains.filter(~pl.col("original") & overlaps)
    return repeats["row"].drop_nulls().cast(pl.Int64)
