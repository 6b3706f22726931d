"""Direction correction: probes that pass for replies, so that their flows are back to front.

A SYN-ACK, or an ACK from port 80, looks like a server's. One such flow cannot be told from a reply.
Many between two hosts can: no client calls from the ports of services, or on hundreds of ports.
So these flows are summarised both ways, and the way is chosen once they have all been counted.
"""

from dataclasses import replace
from functools import partial
from itertools import permutations

import polars as pl

from tocsin.features.contacts import CONTACTS, as_contacts, is_doubtful
from tocsin.features.flow_arrays import Outcome
from tocsin.features.merging import SUM
from tocsin.features.outcomes import ClassifiedFlows, classified, classify_flows
from tocsin.features.pressure import PRESSURE, as_pressure
from tocsin.features.summary import DerivedStore, Shard, Store, Summary, gather
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW

_MIN_TO_SERVICES, _MIN_SENDER_PORTS = 15, 150
_PAIR = ["sender", "target"]
_SIDES = [name.removeprefix("src_") for name in FLOW.schema if name.startswith("src_")]
_REVERSED = {
    f"{side}_{name}": f"{other}_{name}"
    for side, other in permutations(("src", "dst"))
    for name in _SIDES
}


def _has_doubtful_flows(batch: Batch) -> bool:
    return bool(classified(batch).are(Outcome.DOUBTFUL).any())


def _as_replies(batch: Batch) -> ClassifiedFlows:
    return classify_flows(batch.flows.filter(classified(batch).are(Outcome.DOUBTFUL)))


def _as_probes(batch: Batch) -> ClassifiedFlows:
    return reverse_flows(batch.derived(_as_replies).frame)


def reverse_flows(flows: pl.DataFrame) -> ClassifiedFlows:
    """The flows with their sides exchanged, and their outcomes then."""
    return classify_flows(flows.rename(_REVERSED, strict=False))


def _probes(batch: Batch) -> pl.LazyFrame:
    return as_contacts(batch.derived(_as_probes)).lazy()


def _pressure_changes(batch: Batch) -> pl.LazyFrame:
    """What they weigh as probes, less what they have been given as replies."""
    replies, probes = batch.derived(_as_replies), batch.derived(_as_probes)
    senders = probes.frame.select(sender="src_ip", sender_port="src_port")
    to_services = (probes.frame["dst_port"] < 1024).cast(pl.Int64)
    removed = as_pressure(replies).with_columns(-pl.col("pressure"), to_services=0)
    added = as_pressure(probes).with_columns(to_services=to_services)
    both = pl.concat((it.hstack(senders) for it in (removed, added)), how="vertical_relaxed")
    return both.lazy().select(*_PRESSURE_CHANGES.keys, *_PRESSURE_CHANGES.values)


_PROBES = replace(CONTACTS, name="disguised", rows=_probes, applies=_has_doubtful_flows)
_PRESSURE_CHANGES = Summary(
    "disguised_pressure",
    _pressure_changes,
    keys=(*PRESSURE.keys, "sender", "sender_port"),
    values={"pressure": SUM, "to_services": SUM},
    shard_by="target",
    applies=_has_doubtful_flows,
)
CORRECTION_SUMMARIES = (_PROBES, _PRESSURE_CHANGES)


def with_corrected_direction(store: Store) -> Store:
    """The same summaries, with the sender of such probes as their source. Idempotent."""
    pairs = gather(store, _probing_pairs)
    return store if pairs.is_empty() else DerivedStore(store, partial(_corrected_rows, pairs))


def _probing_pairs(shard: Shard) -> pl.LazyFrame:
    pairs = shard.unmerged(_PRESSURE_CHANGES).group_by(_PAIR)
    return pairs.agg(pl.sum("to_services"), pl.n_unique("sender_port")).filter(
        (pl.col("to_services") >= _MIN_TO_SERVICES) | (pl.col("sender_port") >= _MIN_SENDER_PORTS)
    )


def _corrected_rows(pairs: pl.DataFrame, shard: Shard, summary: Summary) -> pl.LazyFrame:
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
    return rows.clear() if summary in CORRECTION_SUMMARIES else rows
