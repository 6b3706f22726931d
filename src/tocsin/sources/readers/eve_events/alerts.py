"""`alert`. The payload, and what else an alert quotes of the traffic, is not read."""

import polars as pl

from tocsin.records.events.alert import ALERT
from tocsin.sources.readers.eve_events.event import TEXTS, eve_event, reverse_where, text
from tocsin.sources.tabular import values
from tocsin.sources.tabular.layout import Field, Records


def _alerts(rows: pl.DataFrame) -> Records:
    """An alert has its packet's direction. Before version 7, only the ports show the client."""
    sender_port, receiver_port = pl.col("src_port"), pl.col("dst_port")
    is_client = (pl.col("src_ip") == pl.col("client")) & sender_port.eq_missing(
        pl.col("client_port")
    )
    from_client = pl.coalesce(
        pl.col("direction") == "to_server",
        pl.when(pl.col("client").is_not_null()).then(is_client),
        pl.when(pl.min_horizontal(sender_port, receiver_port) < 1024).then(
            receiver_port < sender_port
        ),
    )
    alerts = rows.with_columns(
        pl.col("signature_severity", "confidence").list.first().str.to_lowercase(),
        pl.col("technique").list.first(),
        tool=pl.lit("suricata"),
        from_client=from_client,
        blocked=pl.col("action") == "blocked",
    ).with_columns(pl.col("category").replace("", None))
    return Records(events={ALERT: reverse_where(alerts, ~pl.col("from_client"))})


ALERT_EVENT = eve_event(
    "alert",
    {
        "direction": text("direction"),
        "client": Field(values.ADDRESS, "flow/src_ip"),
        "client_port": Field(values.PORT, "flow/src_port"),
        "signature": text("alert/signature"),
        "signature_id": Field(values.COUNT, "alert/signature_id"),
        "severity": Field(values.BYTE, "alert/severity"),
        "category": text("alert/category"),
        "action": text("alert/action"),
        "signature_severity": Field(TEXTS, "alert/metadata/signature_severity"),
        "confidence": Field(TEXTS, "alert/metadata/confidence"),
        "technique": Field(TEXTS, "alert/metadata/mitre_technique_id"),
    },
    # An alert of the decoder has no addresses.
    where=pl.col("signature_id").is_not_null() & pl.col("src_ip").is_not_null(),
    convert=_alerts,
)
