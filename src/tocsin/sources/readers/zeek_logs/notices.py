"""notice.log. A notice's message is not kept, since it may quote a URL or a password."""

import polars as pl

from tocsin.records.events.alert import ALERT
from tocsin.sources.readers.zeek_logs.log import has, text, zeek_log
from tocsin.sources.tabular import values
from tocsin.sources.tabular.layout import Field, Records


def _alerts(rows: pl.DataFrame) -> Records:
    alerts = rows.with_columns(
        src_ip=pl.coalesce("src_ip", "accused"),
        dst_ip=pl.coalesce("dst_ip", "target"),
        dst_port=pl.coalesce("dst_port", "port"),
        tool=pl.lit("zeek"),
        category=pl.col("signature").str.extract(r"^(.+)::"),
    )
    return Records(events={ALERT: alerts})


NOTICE_LOG = zeek_log(
    "notice",
    {
        "signature": text("note"),
        "transport": Field(values.PROTOCOL, "proto"),
        "accused": Field(values.ADDRESS, "src"),
        "target": Field(values.ADDRESS, "dst"),
        "port": Field(values.PORT, "p"),
    },
    marks=("signature",),
    where=has("src_ip", "accused"),  # The others are about Zeek itself.
    required=("start",),
    convert=_alerts,
)
