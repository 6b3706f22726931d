"""NetFlow records as `nfdump -o csv` and `nfdump -o json` print them."""

import re
from dataclasses import replace

import polars as pl

from tocsin.records.address import ADDRESS, IPV4_BASE
from tocsin.sources import derived
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import DATE

SIGNATURES = (b"\x0c\xa5", b"\xa5\x0c")  # Of its binary files, in either byte order.
COMMAND = "nfdump -r FILE -o json"
_UNSET = pl.Series([0, IPV4_BASE], dtype=ADDRESS)


def _flags(word: str) -> int | None:
    if re.fullmatch("0x[0-9a-fA-F]{1,2}", word):
        return int(word, 16)
    return derived.flags_from_letters(word) if re.fullmatch("(?i)[.CEUAPRSF]+", word) else None


def _icmp(port: str) -> int | None:
    """In CSV, the destination "port" is 256 times the type plus the code, or "type.code"."""
    if match := re.fullmatch(r"\s*([0-9]{1,3})\.([0-9]{1,3})\s*", port):
        return int(match[1]) * 256 + int(match[2])
    return int(port) if re.fullmatch(r"\s*[0-9]{1,5}\s*", port) else None


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    is_icmp = derived.protocol_is("icmp", "icmp6")
    icmp = values.translate(
        rows.select(pl.when(is_icmp).then("icmp")).to_series(), _icmp, pl.UInt32()
    )
    is_translated = ~pl.col("translated_ip").is_in(_UNSET.implode())
    records = rows.select(
        "start", "src_ip", "src_port", "protocol", "src_packets", "src_bytes", "src_flags",
        "dst_packets", "dst_bytes", "sensor",
        dst_ip=pl.when(is_translated).then("translated_ip").otherwise("dst_ip"),
        dst_port=pl.coalesce(pl.col("translated_port").replace(0, None), "dst_port"),
        duration=pl.coalesce("duration", derived.seconds_until("end")),
        icmp_type=pl.coalesce("icmp_type", (icmp // 256).cast(pl.UInt8, strict=False)),
        icmp_code=pl.coalesce("icmp_code", (icmp % 256).cast(pl.UInt8)),
    )  # fmt: skip
    # A two-way record has one set of flags for both sides, which says nothing about either.
    is_two_way = (pl.col("dst_packets") > 0) | (pl.col("dst_bytes") > 0)
    records = records.with_columns(
        pl.when(is_two_way).then(None).otherwise("src_flags").alias("src_flags")
    )
    replies = records.filter(is_two_way).rename(
        {
            f"{side}_{part}": f"{other}_{part}"
            for side, other in (derived.SIDES, derived.SIDES[::-1])
            for part in ("ip", "port", "packets", "bytes")
        }
    )
    both = pl.concat([records, replies.select(records.columns)])
    return Records(one_way=both.drop("dst_packets", "dst_bytes"))


_IS_ICMP = pl.col("protocol").cast(pl.String).str.contains(r"(?i)icmp|^\s*(1|58)\s*$")


def _is_json(header: Header) -> bool:
    return header.syntax == "json" and {"export_sysid", "proto"} <= set(header.names)


CSV = Layout(
    name="nfdump",
    fields={
        "start": Field(DATE, "first", "t_first", "ts", "firstSeen"),
        "end": Field(DATE, "last", "t_last", "lastSeen"),
        "duration": Field(values.SECONDS, "duration", "td"),
        "protocol": Field(values.PROTOCOL, "proto", "pr"),
        "src_ip": Field(values.ADDRESS, "src4_addr", "sa", "srcAddr"),
        "dst_ip": Field(values.ADDRESS, "dst4_addr", "da", "dstAddr"),
        "src_ip6": Field(None, "src6_addr"),
        "dst_ip6": Field(None, "dst6_addr"),
        "translated_ip": Field(values.ADDRESS, "dst4_xlt_ip"),
        "translated_ip6": Field(None, "dst6_xlt_ip"),
        "translated_port": Field(values.PORT_OR_NAME, "dst_xlt_port"),  # Some versions quote it.
        "src_port": Field(values.PORT, "src_port", "sp"),
        "dst_port": Field(values.PORT, "dst_port", "dp", unless=_IS_ICMP),
        "icmp": Field(values.TEXT, "dp", "dstPort"),
        "icmp_type": Field(values.BYTE, "icmp_type"),
        "icmp_code": Field(values.BYTE, "icmp_code"),
        "src_flags": Field(
            values.words(_flags, pl.UInt8(), "TCP flags"), "tcp_flags", "flg", "flags"
        ),
        "src_packets": Field(values.COUNT, "in_packets", "ipkt", "packets"),
        "src_bytes": Field(values.COUNT, "in_bytes", "ibyt", "bytes"),
        "dst_packets": Field(values.COUNT, "out_packets", "opkt"),
        "dst_bytes": Field(values.COUNT, "out_bytes", "obyt"),
        "sensor": Field(values.WORD, "ip4_router", "ra", "routerIP"),
        "sensor6": Field(None, "ip6_router"),
    },
    marks=("start", "protocol", "src_ip", "dst_ip"),
    merged=tuple(
        pl.coalesce(name, f"{name}6") for name in ("src_ip", "dst_ip", "translated_ip", "sensor")
    ),
    required=("start", "src_ip", "dst_ip", "protocol"),
    footer=rb"Summary",
    convert=_convert,
)
# Apart, so that records given in both forms are not stitched together: their times differ.
JSON = replace(CSV, marks=(), claims=_is_json, footer=b"")
