"""Corrects implausible values in logs and exports: absurd durations, and unanswered tunnels."""

import polars as pl

from tocsin.records.address import PRIVATE, literal, within
from tocsin.records.flow import FLOW
from tocsin.sources import derived

MAX_DURATION = 90 * 86_400  # Seconds.
MAX_MEAN_GAP = 6 * 3600  # Seconds between packets. TCP's keep-alives come every two hours.

# GTP-U, GRE in UDP, VXLAN, its GPE, Geneve, MPLS in UDP, Linux's VXLAN, and TZSP.
_TUNNEL_PORTS = (2152, 4754, 4789, 4790, 6081, 6635, 8472, 37008)
_TUNNEL_SERVICES = "vxlan|geneve|gtp"
_MIN_TUNNEL_PACKET = 48  # IP bytes: two IP headers, and one of transport.


def is_absurd_duration(seconds: pl.Expr, packets: pl.Expr) -> pl.Expr:
    """Whether a duration exceeds any tool's timeouts, as when one timestamp is unset."""
    return seconds > pl.min_horizontal(MAX_DURATION, packets.clip(1) * MAX_MEAN_GAP)


def without_absurd_durations(records: pl.DataFrame) -> pl.DataFrame:
    """Set absurd durations to null, in flows or one-way records."""
    if "duration" not in records.columns or not (records["duration"] > MAX_MEAN_GAP).any():
        return records
    counts = [name for name in ("packets", "src_packets") if name in records.columns]
    packets = pl.coalesce(*counts, pl.lit(None, pl.Int64))
    return records.with_columns(
        pl.when(~is_absurd_duration(pl.col("duration"), packets)).then("duration")
    )


def with_tunnels_unjudged(flows: pl.DataFrame) -> pl.DataFrame:
    """Set the replies of overlay and mirror tunnels to null: one-way is normal for them.

    A port is easy to choose, so unless the sensor recognised the tunnel, its ends must also be
    neighbours or both send to that port. A flood or a scan from outside stays unanswered.
    """
    by_protocol = derived.protocol_is("gre", "ipip", "ipv6") | (
        derived.protocol_is("udp") & pl.col("dst_port").is_in(_TUNNEL_PORTS)
    )
    if "dst_port" not in flows.columns or not flows.select(by_protocol.any()).item():
        return flows
    flows = flows.with_columns(FLOW.conform(flows))
    is_recognised = pl.col("service").cast(pl.String).str.contains(_TUNNEL_SERVICES)
    has_room = pl.col("src_bytes") >= _MIN_TUNNEL_PACKET * pl.col("src_packets").fill_null(1)
    is_unanswered = pl.coalesce("dst_packets", "dst_bytes") == 0
    are_peers = _are_neighbours() | _is_mutual(by_protocol & has_room)
    is_tunnel = by_protocol & is_unanswered & (is_recognised | (has_room & are_peers))
    replies = pl.col("state", "dst_packets", "dst_bytes", "dst_payload")
    return flows.with_columns(pl.when(~is_tunnel.fill_null(False)).then(replies))


def _is_mutual(among: pl.Expr) -> pl.Expr:
    """Whether one of these flows goes the other way, to the same port."""
    there, back = (
        pl.struct(sender=sender, receiver=receiver, port="dst_port").hash()
        for sender, receiver in (("src_ip", "dst_ip"), ("dst_ip", "src_ip"))
    )
    return back.is_in(there.filter(among).implode())


def _are_neighbours() -> pl.Expr:
    """Both private, or within one /16 of IPv4 or /32 of IPv6."""
    src, dst = pl.col("src_ip"), pl.col("dst_ip")
    block = pl.when(derived.is_ipv4()).then(literal(1 << 16)).otherwise(literal(1 << 96))
    return (within(src, PRIVATE) & within(dst, PRIVATE)) | ((src ^ dst) < block)
