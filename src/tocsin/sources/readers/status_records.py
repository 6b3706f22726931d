"""Merges the periodic status records of one connection, such as Argus writes, into one flow."""

from collections.abc import Iterator
from functools import reduce
from itertools import chain, pairwise
from operator import xor

import polars as pl

from tocsin.records import flow
from tocsin.records.batch import Batch
from tocsin.records.flow import TcpFlag
from tocsin.sources import derived
from tocsin.sources.stitching.connections import ACTIVE, OTHER_IDLE, TCP_IDLE

BATCH_ROWS = 1 << 19  # Large, since rows keep their order only within a batch.
MAX_HELD = 1 << 18

_IDENTITY = (
    "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "icmp_type", "icmp_code", "label",
)  # fmt: skip
_KEY = reduce(xor, (pl.col(name).to_physical().hash(at) for at, name in enumerate(_IDENTITY)))
_COUNTS = (
    "packets", "src_packets", "dst_packets", "src_bytes", "dst_bytes", "src_payload", "dst_payload",
)  # fmt: skip
_IS_TCP = derived.protocol_is("tcp")
_IDLE = pl.when(_IS_TCP).then(TCP_IDLE).otherwise(OTHER_IDLE) * 1_000_000
_START, _END = pl.col("start").to_physical(), flow.end.to_physical()
_IS_OPEN = (
    pl.when(_IS_TCP)
    .then(pl.col("state").is_in(["S1", "S2", "S3", "OTH"]))
    .otherwise(~derived.protocol_is("arp", "other"))
)


def merge_status_records(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Expects rows roughly in time order. Open connections wait for the next batch."""
    held: list[pl.DataFrame] = []
    for rows, following in pairwise(chain(_in_equal_parts(batches), [None])):
        assert rows is not None
        flows = _merge_records(pl.concat([*held, rows.with_columns(key=_KEY, since=_START)]))
        if following is not None:
            now = rows["start"].to_physical()[-1]
            is_recent = (now <= _END + _IDLE) & (now >= _START - _IDLE)
            may_go_on = flows.select((_IS_OPEN & is_recent).fill_null(False)).to_series()
            waits = may_go_on & (may_go_on.cum_sum(reverse=True) <= MAX_HELD)
            held, flows = [flows.filter(waits)], flows.filter(~waits)
        yield Batch(flows.drop("key", "since"))


def _in_equal_parts(batches: Iterator[Batch]) -> Iterator[pl.DataFrame]:
    """Where rows are out of order, the cuts matter. So they may not depend on how a log is read."""
    waiting = flow.FLOW.empty()
    for batch in batches:
        waiting = waiting.vstack(batch.flows)
        while waiting.height >= BATCH_ROWS:
            yield waiting[:BATCH_ROWS]
            waiting = waiting[BATCH_ROWS:]
    if waiting.height:
        yield waiting


def _merge_records(flows: pl.DataFrame) -> pl.DataFrame:
    """`since` is when a row's connection began, from which hours are counted."""
    key = pl.col("key")
    is_shared = derived.is_shared(flows["key"])
    if not is_shared.any():
        return flows
    flows = flows.with_row_index("row")
    has_syn = ((pl.col("src_flags") & int(TcpFlag.SYN)) > 0) | (pl.col("state") == "S0")
    goes_on = (
        (key == key.shift())
        & _IS_OPEN.shift()
        & (_START - _END.shift() <= _IDLE)
        & ~(_IS_TCP & has_syn.fill_null(False))
    )
    parts = (
        flows.filter(is_shared)
        .rechunk()
        .sort("key", "start", "row")
        .with_columns(begins=~goes_on.fill_null(False))
        .with_columns(pl.when("begins").then("since").forward_fill())
    )
    hour = (_START - pl.col("since")) // (ACTIVE * 1_000_000)
    parts = parts.with_columns(group=(pl.col("begins") | hour.ne_missing(hour.shift())).cum_sum())
    wholes = _wholes(parts).select(flows.columns)
    return pl.concat([flows.filter(~is_shared), wholes], rechunk=True).sort("row").drop("row")


def _wholes(parts: pl.DataFrame) -> pl.DataFrame:
    combined = ("duration", "state", "src_flags", "dst_flags", *_COUNTS)
    totals = parts.group_by("group", maintain_order=True).agg(
        *(pl.when(~pl.col(name).has_nulls()).then(pl.sum(name)) for name in _COUNTS),
        pl.col("src_flags", "dst_flags").bitwise_or(),
        pl.last("state"),
        pl.last("duration"),
        span=(_END.max() - _START.min()) / 1e6,
        is_merged=pl.len() > 1,
    )
    firsts = parts.filter(pl.col("group").is_first_distinct()).drop("group", *combined)
    # The word for a reset in the last interval alone looks like that for a refusal.
    by_word = pl.when(~pl.col("state").is_in(["REJ", "RSTOS0"])).then("state")
    spoke, answered = (pl.col(f"{side}_bytes") > 0 for side in derived.SIDES)
    state = derived.zeek_state(pl.coalesce(derived.state_from_flags(), by_word), spoke, answered)
    return firsts.hstack(totals).with_columns(
        state=pl.when("is_merged").then(state).otherwise("state"),
        duration=pl.when("is_merged").then("span").otherwise("duration"),
    )
