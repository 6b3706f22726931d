"""Probes that pass for replies, so that the flow has its two sides the wrong way round.

A SYN-ACK, or an ACK from port 80, looks like a server's. One such flow cannot be told from a reply.
Many between two hosts can: no client calls from the ports of services, or on hundreds of ports.
"""

from itertools import permutations

import polars as pl

from tocsin.features.outcomes import is_tcp, sent_flag, with_outcomes
from tocsin.records.flow import FLOW, TcpFlag

_LEAST_FROM_SERVICES, _LEAST_PORTS = 15, 150
_PAIR = ("src_ip", "dst_ip")
_SIDES = [name.removeprefix("src_") for name in FLOW.schema if name.startswith("src_")]
_TURNED = {
    f"{side}_{name}": f"{other}_{name}"
    for side, other in permutations(("src", "dst"))
    for name in _SIDES
}


def with_probes_turned(flows: pl.DataFrame) -> pl.DataFrame:
    """The same flows, with the sender of such probes as their source."""
    could_be = (
        is_tcp
        & sent_flag("dst", TcpFlag.ACK)
        & ~sent_flag("dst", TcpFlag.RST | TcpFlag.PSH)
        & ~sent_flag("src", TcpFlag.SYN | TcpFlag.PSH)
    )
    rows = flows.select(could_be.arg_true()).to_series()
    if len(rows) < _LEAST_FROM_SERVICES:
        return flows
    is_disguised = ((pl.col("src_port") < 1024).sum() >= _LEAST_FROM_SERVICES) | (
        pl.col("dst_port").n_unique() >= _LEAST_PORTS
    )
    probes = (
        with_outcomes(flows[rows].with_columns(row=rows).lazy())
        .filter("unasked", "empty")
        .filter(is_disguised.over(_PAIR))
        .select("row")
        .collect()["row"]
    )
    if probes.is_empty():
        return flows
    others = flows.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(probes.implode()))
    return others.vstack(flows[probes].with_columns(**_TURNED))
