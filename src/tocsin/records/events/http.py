"""The `http` event."""

import polars as pl

from tocsin.records.events.content import CONTENT
from tocsin.records.events.event_type import ENDPOINTS, EventType
from tocsin.records.schema import Column

HTTP = EventType(
    "http",
    "An HTTP/1 request and its response. Bodies and the values of other headers are not kept.",
    Column("method", pl.String(), "`GET`, `POST`, ..."),
    Column("host", pl.String(), "The Host header, in lower case and without its port."),
    Column("uri", pl.String(), "The target. Values that may be secrets are masked."),
    Column("uri_length", pl.UInt32(), "Of the target as it was sent, in bytes."),
    Column("uri_entropy", pl.Float32(), "How random that looks, from 0 to 1."),
    Column("syntax", pl.String(), "Terms and shapes of injection attacks in it: `sql:union`."),
    Column("version", pl.String(), "`1.1` or `1.0`."),
    Column("user_agent", pl.String(), "The User-Agent header. Empty if none was sent."),
    Column(
        "referrer", pl.String(), "The host that the Referer header names. Empty if none was sent."
    ),
    Column("headers", pl.String(), "The request's header names, as sent, joined by commas."),
    Column("cookie_length", pl.UInt32(), "Roughly that of its longest cookie, in bytes."),
    Column("request_bytes", pl.Int64(), "Size of the request's body."),
    Column("request_type", pl.String(), "Its declared media type, in lower case."),
    Column("request_content", CONTENT, "What its first bytes show it to be."),
    Column("request_entropy", pl.Float32(), "How random those look, from 0 to 1."),
    Column("status", pl.UInt16(), "The response's status. Null if none was seen."),
    Column("response_bytes", pl.Int64(), "Size of the response's body."),
    Column("response_type", pl.String(), "Its declared media type, in lower case."),
    Column("response_content", CONTENT, "What its first bytes show it to be."),
    Column("response_headers", pl.String(), "The response's header names, joined by commas."),
    noun="HTTP requests",
    # Zeek decodes a target, so only its start, up to any escape, is the same in every tool.
    identity=(*ENDPOINTS, "method", pl.col("uri").str.extract(r"^[A-Za-z0-9/._-]*", 0)),
)
