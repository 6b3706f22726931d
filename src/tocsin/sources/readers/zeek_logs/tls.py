"""ssl.log, x509.log and quic.log."""

import polars as pl

from tocsin.records.events.tls import TLS
from tocsin.sources import derived, event_columns
from tocsin.sources.readers.zeek_logs.log import LIST, has, text, zeek_log
from tocsin.sources.tabular import values
from tocsin.sources.tabular.joins import CERTIFICATES, SERVER_NAMES, TRANSPORTS
from tocsin.sources.tabular.layout import Field, Records
from tocsin.sources.tabular.times import EPOCH

_SELF_SIGNED = pl.col("subject") == pl.col("issuer")


def _handshakes(rows: pl.DataFrame) -> Records:
    handshakes = rows.with_columns(
        derived.domain(pl.col("server_name")),
        pl.coalesce("chain", "old_chain").list.first().alias(CERTIFICATES.column),
        pl.col("link").alias(TRANSPORTS.column),
        alpn=pl.coalesce(pl.col("offered").list.join(","), "chosen"),
        self_signed=_SELF_SIGNED,
        transport=pl.when(pl.col("version").str.starts_with("D") | (pl.col("chosen") == "h3")).then(
            event_columns.UDP
        ),
        usual_transport=event_columns.TCP,
    )
    return Records(events={TLS: handshakes}, notes={SERVER_NAMES: handshakes})


def _certificates(rows: pl.DataFrame) -> Records:
    common_name = pl.col("subject").str.extract(r"(?:^|,)CN=([^,]+)")
    names = pl.coalesce(pl.col("names").list.join(",").replace("", None), common_name, pl.lit(""))
    notes = rows.with_columns(
        link=pl.coalesce("fingerprint", "file"),
        self_signed=_SELF_SIGNED,
        certified_names="," + names.str.to_lowercase() + ",",
    )
    return Records(notes={CERTIFICATES: notes.drop("src_ip", "dst_ip")})


def _quic(rows: pl.DataFrame) -> Records:
    """The handshake itself is in ssl.log, which does not say that it ran over UDP."""
    notes = rows.with_columns(derived.domain(pl.col("server_name")), transport=event_columns.UDP)
    return Records(notes={SERVER_NAMES: notes, TRANSPORTS: notes})


SSL_LOG = zeek_log(
    "ssl",
    {
        "established": Field(None, "established"),
        "resumed": Field(None, "resumed"),
        "version": Field(
            values.words(event_columns.tls_version, pl.String(), may_be_null=True), "version"
        ),
        "server_name": text("server_name"),
        "offered": Field(LIST, "orig_alpn"),
        "chosen": text("next_protocol"),
        "ja3": text("ja3"),
        "ja4": text("ja4"),
        "subject": text("subject"),
        "issuer": text("issuer", "issuer_subject"),
        "covers_name": Field(values.BOOLEAN, "sni_matches_cert"),
        "chain": Field(LIST, "cert_chain_fps"),
        "old_chain": Field(LIST, "cert_chain_fuids"),
    },
    marks=("established", "resumed", "server_name"),
    convert=_handshakes,
)
X509_LOG = zeek_log(
    "x509",
    {
        "src_ip": Field(values.ADDRESS, "none"),  # Its `id` is a file's, not a connection's.
        "src_port": Field(None, "none"),
        "dst_ip": Field(values.ADDRESS, "none"),
        "dst_port": Field(None, "none"),
        "fingerprint": text("fingerprint"),
        "file": text("id"),
        "subject": text("certificate.subject"),
        "issuer": text("certificate.issuer"),
        "not_before": Field(EPOCH, "certificate.not_valid_before", unless=has("start")),
        "not_after": Field(EPOCH, "certificate.not_valid_after", unless=has("start")),
        "names": Field(LIST, "san.dns"),
    },
    marks=("subject", "issuer"),
    required=("start",),
    convert=_certificates,
)
QUIC_LOG = zeek_log(
    "quic",
    {"connection_id": Field(None, "client_initial_dcid"), "server_name": text("server_name")},
    marks=("connection_id",),
    convert=_quic,
)
