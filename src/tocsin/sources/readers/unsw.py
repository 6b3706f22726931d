"""UNSW-NB15's full records, which Argus made. Its training and testing sets are plain tables."""

import polars as pl

from tocsin.sources import derived
from tocsin.sources.readers import argus
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Headerless, Layout, Records
from tocsin.sources.tabular.times import EPOCH

COLUMNS = (
    "srcip", "sport", "dstip", "dsport", "proto", "state", "dur", "sbytes", "dbytes", "sttl",
    "dttl", "sloss", "dloss", "service", "Sload", "Dload", "Spkts", "Dpkts", "swin", "dwin",
    "stcpb", "dtcpb", "smeansz", "dmeansz", "trans_depth", "res_bdy_len", "Sjit", "Djit", "Stime",
    "Ltime", "Sintpkt", "Dintpkt", "tcprtt", "synack", "ackdat", "is_sm_ips_ports", "ct_state_ttl",
    "ct_flw_http_mthd", "is_ftp_login", "ct_ftp_cmd", "ct_srv_src", "ct_srv_dst", "ct_dst_ltm",
    "ct_src_ltm", "ct_src_dport_ltm", "ct_dst_sport_ltm", "ct_dst_src_ltm", "attack_cat", "label",
)  # fmt: skip


def _is_row(row: tuple[str, ...]) -> bool:
    return row[0].count(".") == row[2].count(".") == 3 and row[5].isalpha()


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    spoke, answered = (pl.col(f"{side}_packets") > 0 for side in derived.SIDES)
    verdict = (
        pl.when("is_attack")
        .then(pl.lit("Attack"))
        .when(~pl.col("is_attack"))
        .then(pl.lit("Normal"))
    )
    flows = rows.lazy().with_columns(
        derived.real_ports(),
        derived.total_packets(),
        derived.zeek_state(argus.tcp_state(rows["word"], pl.lit(True), answered), spoke, answered),
        label=pl.coalesce("label", verdict.cast(pl.Categorical)),
    )
    return Records(flows.collect())


LAYOUT = Layout(
    name="UNSW-NB15",
    fields={
        "start": Field(EPOCH, "Stime"),
        "duration": Field(values.SECONDS, "dur"),
        "src_ip": Field(values.ADDRESS, "srcip"),
        "src_port": Field(values.PORT_OR_NAME, "sport", unless=argus.LACKS_PORTS),
        "dst_ip": Field(values.ADDRESS, "dstip"),
        "dst_port": Field(values.PORT_OR_NAME, "dsport", unless=argus.LACKS_PORTS),
        "protocol": Field(values.PROTOCOL, "proto"),
        "service": Field(values.WORD, "service"),
        "word": Field(values.CODED, "state"),
        "src_packets": Field(values.COUNT, "Spkts"),
        "dst_packets": Field(values.COUNT, "Dpkts"),
        "src_bytes": Field(values.COUNT, "sbytes"),
        "dst_bytes": Field(values.COUNT, "dbytes"),
        "label": Field(values.WORD, "attack_cat"),
        "is_attack": Field(values.BOOLEAN, "label"),
    },
    marks=("start", "src_ip", "dst_ip", "src_bytes"),
    headerless=Headerless(COLUMNS, _is_row),
    convert=_convert,
)
