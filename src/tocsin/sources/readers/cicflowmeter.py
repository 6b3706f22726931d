"""CICFlowMeter's CSV, in the spellings of its versions. Without addresses it is a plain table."""

import polars as pl

from tocsin.records.flow import PROTOCOL, TcpFlag
from tocsin.sources import derived
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import DATE

_UNLABELLED = ("needmanuallabel", "no label")
_MAX_TCP_HEADER_BYTES = 60


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    is_tcp, answered = derived.protocol_is("tcp"), pl.col("dst_packets") > 0
    opened = is_tcp & (pl.col("syns") > 0)
    # Flags are counted for both sides together, so they are known only where one is silent.
    only_syns = opened & ~answered & (pl.col("acks") == 0)
    refused = opened & (pl.col("packets") == 2) & answered & (pl.col("resets") == 1)
    of_tcp = pl.when(only_syns).then(derived.state("S0")).when(refused).then(derived.state("REJ"))
    flows = (
        rows.lazy()
        .with_columns(derived.total_packets())
        .with_columns(
            derived.real_ports(),
            derived.zeek_state(of_tcp, pl.lit(True), answered),
            *map(_ip_bytes, derived.SIDES),
            protocol=pl.when(derived.protocol_is("ip-0"))
            .then(pl.lit("other", PROTOCOL))
            .otherwise("protocol"),
            duration=pl.when(pl.col("duration").is_between(0, 1e15)).then(pl.col("duration") / 1e6),
            src_flags=pl.when(only_syns).then(int(TcpFlag.SYN)),
            dst_flags=pl.when(only_syns).then(0),
            direction_known=opened.fill_null(False),
        )
    )
    return Records(derived.oriented(flows).collect())


def _ip_bytes(side: str) -> pl.Expr:
    """It counts payload and transport headers apart, and the latter can overflow."""
    packets, stated = pl.col(f"{side}_packets"), pl.col(f"{side}_headers")
    minimum = packets * pl.when(derived.protocol_is("tcp")).then(20).otherwise(8)
    is_credible = stated.is_between(minimum, packets * _MAX_TCP_HEADER_BYTES)
    headers = pl.when(is_credible).then(stated.cast(pl.Int64, strict=False)).otherwise(minimum)
    return (pl.col(f"{side}_payload") + headers + packets * derived.ip_header()).alias(
        f"{side}_bytes"
    )


def _label(word: str) -> str | None:
    return None if word.lower() in _UNLABELLED else word


LAYOUT = Layout(
    name="CICFlowMeter",
    fields={
        "start": Field(DATE, "Timestamp"),
        "duration": Field(values.NUMBER, "Flow Duration"),
        "src_ip": Field(values.ADDRESS, "Src IP", "Source IP"),
        "src_port": Field(values.PORT, "Src Port", "Source Port"),
        "dst_ip": Field(values.ADDRESS, "Dst IP", "Destination IP"),
        "dst_port": Field(values.PORT, "Dst Port", "Destination Port"),
        "protocol": Field(values.PROTOCOL, "Protocol"),
        "src_packets": Field(values.COUNT, "Total Fwd Packet", "Total Fwd Packets", "Tot Fwd Pkts"),
        "dst_packets": Field(
            values.COUNT, "Total Bwd packets", "Total Backward Packets", "Tot Bwd Pkts"
        ),
        "src_payload": Field(
            values.ROUNDED_COUNT,
            "Total Length of Fwd Packet", "Total Length of Fwd Packets", "TotLen Fwd Pkts",
        ),
        "dst_payload": Field(
            values.ROUNDED_COUNT,
            "Total Length of Bwd Packet", "Total Length of Bwd Packets", "TotLen Bwd Pkts",
        ),
        "src_headers": Field(values.NUMBER, "Fwd Header Length", "Fwd Header Len"),
        "dst_headers": Field(values.NUMBER, "Bwd Header Length", "Bwd Header Len"),
        "syns": Field(values.COUNT, "SYN Flag Count", "SYN Flag Cnt"),
        "acks": Field(values.COUNT, "ACK Flag Count", "ACK Flag Cnt"),
        "resets": Field(values.COUNT, "RST Flag Count", "RST Flag Cnt"),
        "label": Field(values.words(_label, pl.Categorical(), may_be_null=True), "Label", "Stage"),
    },
    marks=("start", "src_ip", "dst_ip", "duration", "src_packets"),
    day_first=True,
    convert=_convert,
)  # fmt: skip
