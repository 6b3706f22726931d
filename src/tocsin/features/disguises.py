"""Probes that pass for replies, so that the flow has its two sides the wrong way round.

A SYN-ACK, or an ACK from port 80, looks like a server's. One such flow cannot be told from a reply.
Many between two hosts can: no client calls from the ports of services, or on hundreds of ports.
So these flows are summarised both ways, and the way is chosen once they have all been counted.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import permutations

import polars as pl

from tocsin.features.contacts import CONTACTS, is_doubtful
from tocsin.features.outcomes import has_a_replys_flags, with_outcomes
from tocsin.features.pressure import PRESSURE, with_pressure
from tocsin.features.summary import SUM, Amended, Shard, Store, Summary, gather
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW

_LEAST_TO_SERVICES, _LEAST_SENDER_PORTS = 15, 150
_PAIR = ["sender", "target"]
_SIDES = [name.removeprefix("src_") for name in FLOW.schema if name.startswith("src_")]
_TURNED = {
    f"{side}_{name}": f"{other}_{name}"
    for side, other in permutations(("src", "dst"))
    for name in _SIDES
}

_Rows = Callable[[pl.DataFrame], pl.LazyFrame]


def _of_doubtful_flows(rows: _Rows, batch: Batch) -> pl.LazyFrame:
    # The flags alone rule out nearly every flow, and cost little.
    flows = batch.flows.filter(has_a_replys_flags)
    if flows.is_empty():
        return _no_rows(rows).lazy()
    return rows(with_outcomes(flows.lazy()).filter("doubtful").select(flows.columns).collect())


@cache
def _no_rows(rows: _Rows) -> pl.DataFrame:
    return rows(Batch().flows).collect()


def _contacts_as_probes(flows: pl.DataFrame) -> pl.LazyFrame:
    return CONTACTS.rows(Batch(flows.with_columns(**_TURNED)))


def _pressure_as_probes(flows: pl.DataFrame) -> pl.LazyFrame:
    """What they weigh as probes, less what they have been given as replies."""
    replies = flows.lazy().with_columns(sender="dst_ip", sender_port="dst_port")
    as_replies = with_pressure(replies).with_columns(-pl.col("pressure"), to_services=False)
    as_probes = with_pressure(replies.with_columns(**_TURNED)).with_columns(
        to_services=pl.col("dst_port") < 1024
    )
    return pl.concat([as_replies, as_probes]).select(
        *_PRESSURE_CHANGES.keys, "pressure", pl.col("to_services").cast(pl.Int64)
    )


_PROBES = replace(CONTACTS, name="disguised", rows=partial(_of_doubtful_flows, _contacts_as_probes))
_PRESSURE_CHANGES = Summary(
    "disguised_pressure",
    partial(_of_doubtful_flows, _pressure_as_probes),
    keys=(*PRESSURE.keys, "sender", "sender_port"),
    values={"pressure": SUM, "to_services": SUM},
    shard_by="target",
)
DISGUISES = (_PROBES, _PRESSURE_CHANGES)


def with_probes_turned(store: Store) -> Store:
    """The same summaries, with the sender of such probes as their source."""
    pairs = gather(store, _probing_pairs)
    return store if pairs.is_empty() else Amended(store, partial(_turned_rows, pairs))


def _probing_pairs(shard: Shard) -> pl.LazyFrame:
    pairs = shard.unmerged(_PRESSURE_CHANGES).group_by(_PAIR)
    return pairs.agg(pl.sum("to_services"), pl.n_unique("sender_port")).filter(
        (pl.col("to_services") >= _LEAST_TO_SERVICES)
        | (pl.col("sender_port") >= _LEAST_SENDER_PORTS)
    )


def _turned_rows(pairs: pl.DataFrame, shard: Shard, summary: Summary) -> pl.LazyFrame:
    def is_probing(sender: str, target: str) -> pl.Expr:
        pair = pl.struct(sender=sender, target=target)
        return pair.is_in(pairs.select(_PAIR).to_struct().implode())

    rows = shard.unmerged(summary)
    if summary == CONTACTS:
        others = rows.filter(~(is_doubtful & is_probing("dst_ip", "src_ip")))
        return pl.concat([others, shard.unmerged(_PROBES).filter(is_probing("src_ip", "dst_ip"))])
    if summary == PRESSURE:
        changes = shard.unmerged(_PRESSURE_CHANGES).filter(is_probing(*_PAIR))
        return pl.concat([rows, changes.select(rows.collect_schema().names())])
    return rows
