"""Probes that pass for replies, so that the flow has its two sides the wrong way round.

A SYN-ACK, or an ACK from port 80, looks like a server's. One such flow cannot be told from a reply.
Many between two hosts can: no client calls from the ports of services, or on hundreds of ports.
"""

from itertools import permutations

import polars as pl

from tocsin.features.outcomes import with_outcomes
from tocsin.records.flow import FLOW, TcpFlag

_LEAST_FROM_SERVICES, _LEAST_PORTS = 15, 150
_SYN_FIN_PSH = int(TcpFlag.SYN | TcpFlag.FIN | TcpFlag.PSH)
_ACK_RST_PSH = int(TcpFlag.ACK | TcpFlag.RST | TcpFlag.PSH)
_PAIR = ("src_ip", "dst_ip")
_SIDES = [name.removeprefix("src_") for name in FLOW.schema if name.startswith("src_")]
_TURNED = {
    f"{side}_{name}": f"{other}_{name}"
    for side, other in permutations(("src", "dst"))
    for name in _SIDES
}
_are_many = (
    ((pl.col("src_port") < 1024).sum() >= _LEAST_FROM_SERVICES)
    | (pl.col("dst_port").n_unique() >= _LEAST_PORTS)
).over(_PAIR)


def with_probes_turned(flows: pl.DataFrame) -> pl.DataFrame:
    """The same flows, with the sender of such probes as their source."""
    # The flags alone rule out nearly every flow, and cost little.
    could_be = (pl.col("src_flags").fill_null(0) & _SYN_FIN_PSH == 0) & (
        pl.col("dst_flags") & _ACK_RST_PSH == int(TcpFlag.ACK)
    )
    rows = flows.select(could_be.arg_true()).to_series()
    if len(rows) < _LEAST_FROM_SERVICES:
        return flows
    ends = flows.select(*_PAIR, "src_port", "dst_port")[rows].with_columns(row=rows)
    rows = ends.filter(_are_many)["row"]
    if rows.is_empty():
        return flows
    suspects = with_outcomes(flows[rows].with_columns(row=rows).lazy()).filter("unasked", "empty")
    probes = suspects.filter(_are_many).select("row").collect()["row"]
    others = flows.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(probes.implode()))
    return others.vstack(flows[probes].with_columns(**_TURNED))
