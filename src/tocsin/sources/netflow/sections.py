"""Decodes sampled packet headers (sFlow, and IPFIX packet sections) into a record's fields."""

import numpy as np
import polars as pl

from tocsin.capture import packets
from tocsin.capture.decoding.decode import decode
from tocsin.capture.wire import Bytes

_ETHERNET, _RAW_IP, _UNKNOWN = 1, 101, 0xFFFF
# sFlow's numbers for header protocols, and pcap's.
_LINK_TYPES = {1: _ETHERNET, 7: 9, 11: _RAW_IP, 12: _RAW_IP, 14: 50, 15: 105}


def with_sections(data: Bytes, records: pl.DataFrame) -> pl.DataFrame:
    """Fill in fields from the sampled header, in sFlow's records and those without addresses."""
    has_fields = pl.col("src_ipv4").is_not_null() | pl.col("src_ipv6").is_not_null()
    offset = pl.coalesce("frame", "ip_packet")
    wanted = offset.is_not_null() & (~has_fields | pl.col("link").is_not_null())
    chosen = records.select(wanted).to_series()
    if not chosen.any():
        return records
    sampled = records.filter(chosen)
    link_type = pl.col("link").fill_null(1).replace_strict(_LINK_TYPES, default=_UNKNOWN)
    frames = np.zeros(sampled.height, packets.PACKET)
    for column in sampled.select(
        offset=offset,
        length=pl.coalesce("frame_length", "ip_packet_length"),
        wire_length=pl.col("frame_bytes").fill_null(0).clip(0, 1 << 20),
        link_type=pl.when(pl.col("frame").is_null()).then(_RAW_IP).otherwise(link_type),
    ):
        frames[column.name] = column.to_numpy()
    headers = decode(packets.Block(data, frames))
    is_ip = pl.lit(pl.Series(headers["kind"] == packets.IP))
    decoded = sampled.with_columns(
        pl.when(is_ip).then(value).otherwise(name).cast(pl.Int64).alias(name)
        for name, value in _fields(headers).items()
    )
    return pl.concat([records.filter(~chosen), decoded])


def _fields(headers: np.ndarray) -> dict[str, pl.Expr]:
    def header(name: str) -> pl.Expr:
        return pl.lit(pl.Series(np.ascontiguousarray(headers[name])))

    with_ports = pl.when(header("addressing") == packets.PORTS)
    with_types = pl.when(header("addressing") == packets.ICMP_TYPES)
    return {
        "src_ipv6": header("src_high"),  # IPv4 comes mapped.
        "src_ipv6_low": header("src_low"),
        "dst_ipv6": header("dst_high"),
        "dst_ipv6_low": header("dst_low"),
        "protocol": header("protocol"),
        "src_port": with_ports.then(header("src_port")),
        "dst_port": with_ports.then(header("dst_port")),
        "flags": with_ports.then(header("flags")),
        "icmp_type": with_types.then(header("src_port")),
        "icmp_code": with_types.then(header("flags")),
        "bytes": header("size"),
        "packets": pl.lit(1),
    }
