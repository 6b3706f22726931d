"""NetFlow records as `nfdump -o csv` and `nfdump -o json` print them."""

import re
from dataclasses import replace

import polars as pl

from tocsin.records.address import ADDRESS, IPV4_BASE
from tocsin.sources import derived
from tocsin.sources.sampling import rate_of_scaled
from tocsin.sources.stitching.firewall_events import CREATED, DELETED, with_events
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import DATE

SIGNATURES = (b"\x0c\xa5", b"\xa5\x0c")  # Of its binary files, in either byte order.
COMMAND = "nfdump -r FILE -o json"
_UNSET = pl.Series([0, IPV4_BASE], dtype=ADDRESS)
_MAX_UNSET_TIME = 14 * 3600 * 10**6  # Microseconds: 0, as any time zone prints it.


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
    records = _with_times(rows).select(
        "start", "duration", "src_ip", "src_port", "protocol", "src_packets", "src_bytes",
        "src_flags", "dst_packets", "dst_bytes", "sensor", "event", "final_total", "serial",
        opened=pl.when(pl.col("event").is_not_null()).then(True),
        sampling_rate=rate_of_scaled(rows),
        dst_ip=pl.when(is_translated).then("translated_ip").otherwise("dst_ip"),
        dst_port=pl.coalesce(pl.col("translated_port").replace(0, None), "dst_port"),
        icmp_type=pl.coalesce("icmp_type", (icmp // 256).cast(pl.UInt8, strict=False)),
        icmp_code=pl.coalesce("icmp_code", (icmp % 256).cast(pl.UInt8)),
    )  # fmt: skip
    records = with_events(records.lazy()).collect()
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
    both = pl.concat([records, replies.select(records.columns).with_columns(~pl.col("opened"))])
    return Records(one_way=both.drop("dst_packets", "dst_bytes"))


def _with_times(rows: pl.DataFrame) -> pl.DataFrame:
    """A firewall's events lack a start or an end, for which nfdump prints 1970.

    Its CSV names no event, so there any of a session's records may be the one with the total.
    """

    def if_set(time: str) -> pl.Expr:
        return pl.when(pl.col(time).to_physical() > _MAX_UNSET_TIME).then(time)

    event, start, end = pl.col("event").replace(0, None), if_set("start"), if_set("end")
    last = pl.coalesce(end, if_set("event_time"))
    lacks_end = start.is_not_null() & end.is_null() & pl.col("end").is_not_null()
    lacks_start = start.is_null() & last.is_not_null()
    is_unnamed = lacks_end & event.is_null()
    rows = rows.with_columns(
        start=pl.coalesce(start, last, "start"),
        end=pl.when(lacks_end).then(last).otherwise(pl.coalesce(last, "end")),
        duration=pl.when(~lacks_start & ~lacks_end).then("duration"),
        event=event.fill_null(pl.when(is_unnamed).then(CREATED)),
        final_total=is_unnamed | (event == DELETED),
        serial=pl.when(lacks_end).then(pl.lit(0, pl.UInt64)),
    )
    if rows["serial"].count():  # A steady transfer's updates look alike, but each one counts.
        alike = ("origin", "start", "src_ip", "src_port", "dst_ip", "dst_port", "src_bytes")
        rows = rows.with_columns(
            pl.col("serial") + pl.int_range(pl.len(), dtype=pl.UInt64).over(alike)
        )
    return rows.with_columns(duration=pl.coalesce("duration", derived.seconds_until("end")))


_IS_ICMP = pl.col("protocol").cast(pl.String).str.contains(r"(?i)icmp|^\s*(1|58)\s*$")


def _is_json(header: Header) -> bool:
    return header.syntax == "json" and {"export_sysid", "proto"} <= set(header.names)


CSV = Layout(
    name="nfdump",
    fields={
        "start": Field(DATE, "first", "t_first", "ts", "firstSeen"),
        "end": Field(DATE, "last", "t_last", "te", "lastSeen"),
        "event_time": Field(DATE, "t_event", unless=pl.col("event_time").is_not_null()),
        "event": Field(values.BYTE, "event_id"),
        "sampled": Field(values.BOOLEAN, "sampled"),
        "duration": Field(replace(values.SECONDS, may_be_null=True), "duration", "td"),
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
    merged=(
        *(pl.coalesce(it, f"{it}6") for it in ("src_ip", "dst_ip", "translated_ip", "sensor")),
        pl.coalesce("start", "event_time"),
    ),
    required=("start", "src_ip", "dst_ip", "protocol"),
    footer=rb"Summary",
    convert=_convert,
)
# Apart, so that records given in both forms are not stitched together: their times differ.
JSON = replace(CSV, marks=(), claims=_is_json, footer=b"")
