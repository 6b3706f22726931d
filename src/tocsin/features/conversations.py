"""Summaries of what hosts say to servers: requests, handshakes, first bytes and others' alerts.

Each is keyed like a channel, with a row for each hour and each way of talking.
"""

import polars as pl

from tocsin.features.contacts import contact_name
from tocsin.features.grouping import of_each_value
from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.summary import HOUR, Summary, has_events, has_values, minute_of
from tocsin.records.batch import Batch
from tocsin.records.events.alert import ALERT
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.tls import TLS
from tocsin.records.masking import MASK, quick

_ENDS = ("src_ip", "dst_ip", "protocol", "port", "name", "minute")
_REQUEST_KEYS = (
    "method", "version", "user_agent", "headers", "request_type", "request_content", "status",
    "response_type", "response_content",
)  # fmt: skip
_HANDSHAKE_KEYS = ("ja4", "alpn", "subject", "self_signed", "covers_name")
_ALERT_KEYS = ("tool", "signature", "signature_id", "severity", "category")
_MAX_PATH = 120  # Characters kept as an example.
_EXTENSION = quick(r"/[^/]*\.([A-Za-z]\w{0,5})$")
_ONE = pl.lit(1, pl.Int64)


def _ends(name: pl.Expr, time: str = "time", protocol: str = "transport") -> list[pl.Expr]:
    return [
        pl.col("src_ip", "dst_ip"),
        pl.col(protocol).fill_null("tcp").alias("protocol"),
        pl.col("dst_port").alias("port"),
        name.alias("name"),
        (minute_of(pl.col(time)) // HOUR * HOUR).alias("minute"),
    ]


def _percent(share: pl.Expr) -> pl.Expr:
    return (share * 100).round().cast(pl.Int64)


def _request_rows(batch: Batch) -> pl.LazyFrame:
    path, answered = pl.col("uri").str.splitn("?", 2).struct[0], pl.col("response_headers")
    # Masking makes different paths alike, so what is known of the original follows a `?`.
    is_masked = path.str.contains(MASK, literal=True)
    unmasked = pl.format("?{}:{}", "uri_length", _percent(pl.col("uri_entropy"))).fill_null("")
    requests = of_each_value(
        batch[HTTP],
        ["uri", "uri_length", "uri_entropy"],
        path=path.str.head(_MAX_PATH) + pl.when(is_masked).then(unmasked).otherwise(pl.lit("")),
        extension=path.str.extract(_EXTENSION).str.to_lowercase(),
    )
    # How many headers came back, and whether the server named its software in one.
    requests = of_each_value(
        requests,
        ["response_headers"],
        answer_headers=(answered.str.count_matches(",", literal=True) + 1).cast(pl.Int64),
        names_software=answered.str.contains("(?i)(^|,)server(,|$)"),
    )
    sent = pl.col("request_bytes").fill_null(0)
    return requests.lazy().select(
        *_ends(pl.col("host")),
        *_REQUEST_KEYS,
        (pl.col("referrer").is_not_null() & (pl.col("referrer") != "")).alias("referred"),
        pl.col("extension", "answer_headers", "names_software"),
        requests=_ONE,
        path="path",
        other_path="path",
        sent=sent,
        entropy=pl.when(sent > 0).then(_percent(pl.col("request_entropy"))),
        received=pl.col("response_bytes").fill_null(0),
    )


def _handshake_rows(batch: Batch) -> pl.LazyFrame:
    return (
        batch[TLS]
        .lazy()
        .select(
            *_ends(pl.col("server_name")),
            *_HANDSHAKE_KEYS,
            handshakes=_ONE,
            age_days=(pl.col("time") - pl.col("not_before")).dt.total_days(),
        )
    )


def _payload_rows(batch: Batch) -> pl.LazyFrame:
    """DNS is left out: its queries say more, and it is most of the flows."""
    seen, bursts = pl.col("service_seen"), pl.col("bursts").cast(pl.Int64)
    is_timed = pl.col("burst_jitter") <= 0.5
    return (
        batch.flows.lazy()
        .filter(seen.is_not_null(), ~(seen & pl.col("service").eq_missing("dns")))
        .select(
            *_ends(contact_name(), "start", "protocol"),
            service=pl.when(seen).then(pl.col("service").cast(pl.String)),
            server_first=pl.col("payload_1") < 0,
            payloads=_ONE,
            entropy=_percent(pl.col("src_entropy")),
            printable=_percent(pl.col("src_printable")),
            timed_bursts=pl.when(is_timed).then(bursts),
            burst_period=pl.when(is_timed).then(pl.col("burst_period").round().cast(pl.Int64)),
        )
    )


def _ftp_login_rows(batch: Batch) -> pl.LazyFrame:
    anonymous = pl.col("user").str.to_lowercase().is_in(["anonymous", "ftp"])
    logins = batch[LOGIN].lazy().filter(protocol="ftp")
    return logins.select(*_ends(pl.lit(None, pl.String)), anonymous=anonymous, logins=_ONE)


def _window_rows(batch: Batch) -> pl.LazyFrame:
    hour = minute_of(pl.col("start")) // HOUR * HOUR
    coarse = batch.flows.lazy().filter(pl.col("time_resolution").is_not_null())
    return coarse.select("src_ip", minute=hour, window=pl.col("time_resolution").cast(pl.Int64))


def _alert_rows(batch: Batch) -> pl.LazyFrame:
    ends = _ends(pl.lit(None, pl.String))
    unnamed = pl.format("rule {}", "signature_id").fill_null("unnamed rule")
    return (
        batch[ALERT]
        .lazy()
        .filter(pl.col("src_ip").is_not_null())
        .with_columns(pl.col("dst_ip").fill_null(pl.col("src_ip")))  # A notice may name one host.
        .with_columns(pl.col("signature").fill_null(unnamed))
        .select(*ends, *_ALERT_KEYS, alerts=_ONE, first="time", last="time")
    )


REQUESTS = Summary(
    "requests",
    _request_rows,
    keys=(*_ENDS, *_REQUEST_KEYS, "referred", "extension", "names_software"),
    values={
        **dict.fromkeys(("requests", "sent", "received"), SUM),
        "path": MIN,
        # It equals `path` only if every request had the same one.
        **dict.fromkeys(("other_path", "entropy", "answer_headers"), MAX),
    },
    shard_by="src_ip",
    applies=has_events(HTTP),
)
HANDSHAKES = Summary(
    "handshakes",
    _handshake_rows,
    keys=(*_ENDS, *_HANDSHAKE_KEYS),
    values={"handshakes": SUM, "age_days": MAX},
    shard_by="src_ip",
    applies=has_events(TLS),
)
PAYLOADS = Summary(
    "payloads",
    _payload_rows,
    keys=(*_ENDS, "service", "server_first"),
    values={
        "payloads": SUM,
        **dict.fromkeys(("entropy", "printable"), MAX),
        **dict.fromkeys(("timed_bursts", "burst_period"), MAX),
    },
    shard_by="src_ip",
    applies=has_values("service_seen"),
)
FTP_LOGINS = Summary(
    "ftp_logins",
    _ftp_login_rows,
    (*_ENDS, "anonymous"),
    {"logins": SUM},
    "src_ip",
    applies=has_events(LOGIN),
)
# Cloud logs give the time of the window in which a flow was seen, and not the flow's own.
WINDOWS = Summary(
    "windows",
    _window_rows,
    ("src_ip", "minute"),
    {"window": MAX},
    "src_ip",
    applies=has_values("time_resolution"),
)
ALERTS = Summary(
    "alerts",
    _alert_rows,
    keys=(*_ENDS, *_ALERT_KEYS),
    values={"alerts": SUM, "first": MIN, "last": MAX},
    shard_by="src_ip",
    applies=has_events(ALERT),
)
