"""Features of a flow and of its source's traffic around it. None holds an address or a time."""

import polars as pl

from tocsin.features.flow_view import ORDER, FeatureMeaning, FlowView, flow_rows
from tocsin.features.home import Home
from tocsin.features.outcomes import packets
from tocsin.features.summary import HOUR, Summary
from tocsin.records.batch import Batch

STEPS = 8  # Flows in a sequence: the one that is judged, and those before it.

_sent, _received = pl.col("src_bytes"), pl.col("dst_bytes")
_FLOW_FEATURES = {
    "protocol": FeatureMeaning("protocol"),
    "state": FeatureMeaning("connection state"),
    "direction": FeatureMeaning("direction"),
    "port": FeatureMeaning("port called, or ICMP type"),
    "duration": FeatureMeaning("duration", "s"),
    "src_packets": FeatureMeaning("packets sent"),
    "dst_packets": FeatureMeaning("packets received"),
    "src_bytes": FeatureMeaning("data sent", "bytes"),
    "dst_bytes": FeatureMeaning("data received", "bytes"),
    "src_packet_size": FeatureMeaning("mean packet sent", "bytes"),
    "dst_packet_size": FeatureMeaning("mean packet received", "bytes"),
    "sent_share": FeatureMeaning("share of the data that was sent", "%"),
}
# Each scope is a group of the source's flows: its words, its keys, and what is counted in it.
_SCOPES = {
    "minute": ("in that minute", ("minute",), ("flows", "hosts", "ports", "failed")),
    "hour": ("in that hour", ("hour",), ("flows", "hosts", "ports", "failed")),
    "service": ("on this port in that hour", ("hour", "protocol", "port"), ("hosts", "failed")),
    "channel": (
        "on this port of this server in that hour",
        ("hour", "protocol", "port", "dst_ip"),
        ("flows", "minutes", "failed"),
    ),
}
_COUNTS = {
    "flows": FeatureMeaning("connections by this host"),
    "hosts": FeatureMeaning("hosts that it called"),
    "ports": FeatureMeaning("ports that it called"),
    "minutes": FeatureMeaning("minutes with a connection"),
    "failed": FeatureMeaning("share of its connections that failed", "%"),
}
_DISTINCT = {"hosts": "dst_ip", "ports": "port", "minutes": "minute"}
_CONTEXT_FEATURES = {
    f"{scope}_{count}": FeatureMeaning(f"{_COUNTS[count].words} {words}", _COUNTS[count].unit)
    for scope, (words, _, counts) in _SCOPES.items()
    for count in counts
}
# "failed" is never null for a real flow, so a null there marks a missing step.
_STEP = {
    "failed": FeatureMeaning("failure"),
    "pause": FeatureMeaning("pause before it", "s"),
    "new_server": FeatureMeaning("change of server"),
    **{name: _FLOW_FEATURES[name] for name in ("port", "duration", "src_bytes", "dst_bytes")},
}
_SEQUENCE = {
    f"{name}_{back}": FeatureMeaning(f"{words}, in flow {STEPS - back} of the last {STEPS}", unit)
    for back in reversed(range(STEPS))
    for name, (words, unit) in _STEP.items()
}


def _rows(batch: Batch) -> pl.LazyFrame:
    return flow_rows(batch, "failed", src_packets=packets("src"), dst_packets=packets("dst"))


def _with_context(rows: pl.DataFrame, home: Home) -> pl.DataFrame:
    side = home.holds("src_ip").cast(pl.UInt32) * 2 + home.holds("dst_ip")
    rows = rows.with_columns(
        hour=pl.col("minute") // HOUR,
        direction=pl.lit(pl.Series(["transit", "inbound", "outbound", "internal"])).gather(side),
        src_packet_size=_sent / pl.col("src_packets"),
        dst_packet_size=_received / pl.col("dst_packets"),
        sent_share=100 * _sent / (_sent + _received),
    )
    for scope, (_, keys, counts) in _SCOPES.items():
        # One narrow key is far quicker to group by than addresses are.
        rows = rows.with_columns(key=pl.struct("src_ip", *keys).hash())
        rows = rows.with_columns(
            _distinct_count(count).alias(f"{scope}_{count}") for count in counts
        )
    return rows.drop("key", "hour")


def _distinct_count(count: str) -> pl.Expr:
    if count == "flows":
        return pl.len().over("key")
    if count == "failed":
        return 100 * pl.sum("failed").over("key") / pl.len().over("key")
    return pl.col(_DISTINCT[count]).hash().n_unique().over("key")


def _with_sequences(rows: pl.DataFrame, home: Home) -> pl.DataFrame:
    def earlier(column: str, back: int) -> pl.Expr:
        return pl.when(pl.col("src_ip") == pl.col("src_ip").shift(back)).then(
            pl.col(column).shift(back)
        )

    steps = (
        _with_context(rows, home)
        .sort("src_ip", *(name for name in ORDER if name != "src_ip"))
        .with_columns(
            pause=(pl.col("start") - earlier("start", 1)).dt.total_seconds(fractional=True),
            new_server=pl.col("dst_ip") != earlier("dst_ip", 1),
        )
    )
    return steps.with_columns(
        earlier(name, back).cast(pl.Float32).alias(f"{name}_{back}")
        for back in range(STEPS)
        for name in _STEP
    )


_FLOWS = Summary("flows", _rows, keys=("minute",), values={}, shard_by="src_ip")
CONTEXT = FlowView(_FLOWS, _FLOW_FEATURES | _CONTEXT_FEATURES, _with_context)
SEQUENCES = FlowView(_FLOWS, _FLOW_FEATURES | _CONTEXT_FEATURES | _SEQUENCE, _with_sequences)
