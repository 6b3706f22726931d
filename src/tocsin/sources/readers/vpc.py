"""AWS VPC flow logs: the default format, and custom ones that have their header."""

import polars as pl

from tocsin.records.flow import TcpFlag
from tocsin.sources import derived
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Headerless, Layout, Records
from tocsin.sources.tabular.times import EPOCH

_DEFAULT_COLUMNS = (
    "version", "account-id", "interface-id", "srcaddr", "dstaddr", "srcport", "dstport",
    "protocol", "packets", "bytes", "start", "end", "action", "log-status",
)  # fmt: skip
# Seconds. A record's times are those of its aggregation window, which is one minute or ten.
_WINDOWS = (60, 600)


def _is_default_row(row: tuple[str, ...]) -> bool:
    return row[0] == "2" and row[-1].upper() in ("OK", "NODATA", "SKIPDATA")


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    flags, size, packets = pl.col("src_flags"), pl.col("src_bytes"), pl.col("src_packets")
    has_syn = (flags & TcpFlag.SYN) > 0
    # ACK is logged only with SYN. Repeated SYNs are of one size, so other sizes show a session.
    is_session = (size > packets * derived.MAX_SYN_BYTES) | (
        (size % packets != 0) & ((flags & TcpFlag.RST) == 0)
    )
    return Records(
        one_way=rows.select(
            "start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "src_packets",
            "src_bytes", "sensor",
            duration=derived.seconds_until("end"),
            time_resolution=derived.seconds_until("end").clip(*_WINDOWS).fill_null(_WINDOWS[0]),
            src_flags=pl.when(is_session | ~has_syn).then(flags | TcpFlag.ACK).otherwise(flags),
            opened=pl.when(has_syn).then((flags & TcpFlag.ACK) == 0),
        )
    )  # fmt: skip


LAYOUT = Layout(
    name="AWS VPC flow log",
    fields={
        "start": Field(EPOCH, "start"),
        "end": Field(EPOCH, "end"),
        "src_ip": Field(values.ADDRESS, "srcaddr"),
        "dst_ip": Field(values.ADDRESS, "dstaddr"),
        "packet_src": Field(None, "pkt-srcaddr"),
        "packet_dst": Field(None, "pkt-dstaddr"),
        "src_port": Field(values.PORT, "srcport"),
        "dst_port": Field(values.PORT, "dstport"),
        "protocol": Field(values.PROTOCOL, "protocol"),
        "src_packets": Field(values.COUNT, "packets"),
        "src_bytes": Field(values.COUNT, "bytes"),
        "src_flags": Field(values.BYTE, "tcp-flags"),
        "sensor": Field(values.WORD, "interface-id"),
        "status": Field(None, "log-status"),
    },
    marks=("start", "src_ip", "dst_ip", "protocol"),
    headerless=Headerless(_DEFAULT_COLUMNS, _is_default_row),
    # Behind a gateway, the interface's address stands in for the one in the packet.
    merged=(
        pl.coalesce("packet_src", "src_ip").alias("src_ip"),
        pl.coalesce("packet_dst", "dst_ip").alias("dst_ip"),
    ),
    required=("start", "src_ip", "dst_ip", "protocol"),
    wanted=~pl.col("status").is_in(["NODATA", "SKIPDATA"]).fill_null(False),
    unwanted_as="interval_without_data",
    blanks=("-",),
    convert=_convert,
)
