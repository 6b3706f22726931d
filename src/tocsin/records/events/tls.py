"""The `tls` event."""

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.flow import TIME
from tocsin.records.schema import Column

TLS = EventType(
    "tls",
    "A TLS or QUIC handshake, with the server's certificate where that is visible.",
    Column("server_name", pl.String(), "The SNI, in lower case. Null if the client sent none."),
    Column("version", pl.String(), "The version that the server chose, such as `TLSv1.3`."),
    Column("alpn", pl.String(), "The application protocols offered, joined by commas."),
    Column("ja3", pl.String(), "The client's JA3 fingerprint."),
    Column("ja4", pl.String(), "The client's JA4 fingerprint."),
    Column("subject", pl.String(), "Of the server's certificate, as in RFC 4514."),
    Column("issuer", pl.String(), "Of that certificate."),
    Column("not_before", TIME, "When it becomes valid."),
    Column("not_after", TIME, "When it expires."),
    Column("self_signed", pl.Boolean(), "Its issuer is its subject."),
    Column("covers_name", pl.Boolean(), "It is valid for `server_name`."),
    noun="TLS handshakes",
)
