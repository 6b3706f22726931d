"""`tls` and `quic`."""

import polars as pl

from tocsin.records.events.tls import TLS
from tocsin.sources import derived, event_columns
from tocsin.sources.readers.eve_events.event import TEXTS, eve_event, text
from tocsin.sources.tabular import values
from tocsin.sources.tabular.joins import SERVER_NAMES
from tocsin.sources.tabular.layout import Field, Records

_ALPN_EXTENSION = "16"
_EXTENSIONS = values.nested(pl.List(pl.Struct({"type": pl.String, "values": pl.List(pl.String)})))


def _as_in_rfc_4514(name: pl.Expr) -> pl.Expr:
    """Suricata writes `C=US, O=Shop, Inc., CN=a`, which is `CN=a,O=Shop\\, Inc.,C=US`."""
    marked = name.str.replace_all(r"(?:, |/)([A-Za-z]{1,24}|[0-9.]{5,40})=", "\n${1}=")
    escaped = marked.str.replace_all(r'[,+"<>;\\]', r"\${0}")
    return escaped.str.split("\n").list.reverse().list.join(",")


def _handshakes(rows: pl.DataFrame) -> Records:
    names = pl.col("names").list.join(",").str.to_lowercase()
    handshakes = rows.with_columns(
        derived.domain(pl.col("server_name")),
        _as_in_rfc_4514(pl.col("subject", "issuer")),
        pl.col("not_before", "not_after").str.to_datetime(
            "%Y-%m-%dT%H:%M:%S", time_zone="UTC", strict=False
        ),
        alpn=pl.col("alpn").list.join(","),
        self_signed=pl.col("subject") == pl.col("issuer"),
    ).with_columns(covers_name=event_columns.covers("," + names + ",", pl.col("server_name")))
    return Records(events={TLS: handshakes}, notes={SERVER_NAMES: handshakes})


def _quic_hellos(rows: pl.DataFrame) -> Records:
    extension = pl.element().struct
    offers = pl.element().filter(extension.field("type") == _ALPN_EXTENSION).struct.field("values")
    hellos = rows.with_columns(
        derived.domain(pl.col("server_name")),
        alpn=pl.col("extensions").list.eval(offers).list.first().list.join(","),
        # Only Google's early QUIC, which has no fingerprint, has a handshake other than TLS 1.3.
        version=pl.when(pl.col("ja3").is_not_null()).then(pl.lit("TLSv1.3")),
    )
    return Records(events={TLS: hellos}, notes={SERVER_NAMES: hellos})


TLS_EVENT = eve_event(
    "tls",
    {
        "server_name": text("tls/sni"),
        "version": Field(
            values.words(event_columns.tls_version, pl.String(), may_be_null=True), "tls/version"
        ),
        "alpn": Field(TEXTS, "tls/client_alpns"),
        "ja3": text("tls/ja3/hash"),
        "ja4": text("tls/ja4"),
        "subject": text("tls/subject"),
        "issuer": text("tls/issuerdn"),
        "not_before": text("tls/notbefore"),
        "not_after": text("tls/notafter"),
        "names": Field(TEXTS, "tls/subjectaltname"),
    },
    convert=_handshakes,
)
QUIC_EVENT = eve_event(
    "quic",
    {
        "server_name": text("quic/sni"),
        "ja3": text("quic/ja3/hash"),
        "ja4": text("quic/ja4"),
        "extensions": Field(_EXTENSIONS, "quic/extensions"),
    },
    where=pl.any_horizontal(pl.col("server_name", "ja3", "ja4").is_not_null()),
    convert=_quic_hellos,
)
