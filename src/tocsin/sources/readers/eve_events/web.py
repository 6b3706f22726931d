"""`http`, and `fileinfo`, which says what a body or a file written over SMB is."""

import polars as pl

from tocsin.records.events.http import HTTP
from tocsin.records.requests import safe_requests
from tocsin.records.windows_names import within_share
from tocsin.sources import event_columns
from tocsin.sources.readers.eve_events.event import each, eve_event, records_with, text
from tocsin.sources.tabular import values
from tocsin.sources.tabular.joins import (
    REQUEST_BODIES,
    RESPONSE_BODIES,
    SERVER_NAMES,
    WRITTEN_FILES,
)
from tocsin.sources.tabular.layout import Field, Records


def _sent_by(side: str) -> pl.Expr:
    """The link of the body that one side sent in a transaction."""
    return event_columns.link("link", "transaction", f"{side}_port")


def _requests(rows: pl.DataFrame) -> Records:
    """Only the extended log has the method, and with it the referrer and the response."""
    uri = pl.col("uri")
    rows = rows.with_columns(pl.when(~uri.str.starts_with("/libhtp::")).then(uri))
    requests = safe_requests(rows).with_columns(
        pl.when(uri.is_not_null()).then(pl.col("user_agent").fill_null("")),
        pl.when(pl.col("method").is_not_null()).then(pl.col("referrer").fill_null("")),
        pl.when(pl.col("status").is_not_null()).then("response_bytes"),
        pl.col("version").str.strip_prefix("HTTP/"),
        pl.col("response_type").str.to_lowercase(),
        *(each(it, "name").list.join(",") for it in ("headers", "response_headers")),
        _sent_by("src").alias(REQUEST_BODIES.column),
        _sent_by("dst").alias(RESPONSE_BODIES.column),
    )
    return Records(
        events={HTTP: requests}, notes={SERVER_NAMES: requests.with_columns(server_name="host")}
    )


def _files(rows: pl.DataFrame) -> Records:
    """It is addressed from the file's sender, and has `magic` only if Suricata is asked for it."""
    rows = rows.with_columns(content=event_columns.content_of(rows["magic"]))
    bodies = rows.filter(pl.col("service") == "http").with_columns(
        link=_sent_by("src"), request_content="content", response_content="content"
    )
    # Only the ports tell which way a body went, and only a request's size is not logged with it.
    sent = bodies.filter(pl.col("src_port") > pl.col("dst_port")).with_columns(
        request_bytes=pl.when(pl.col("state") == "CLOSED").then("size")
    )
    written = rows.filter(pl.col("service") == "smb").with_columns(
        link=event_columns.link("link", within_share(pl.col("name")))
    )
    return Records(notes={REQUEST_BODIES: sent, RESPONSE_BODIES: bodies, WRITTEN_FILES: written})


HTTP_EVENT = eve_event(
    "http",
    {
        "transaction": text("tx_id"),
        "method": text("http/http_method"),
        "host": text("http/hostname"),
        "uri": text("http/url"),
        "version": text("http/protocol"),
        "user_agent": text("http/http_user_agent"),
        "referrer": text("http/http_refer"),
        "status": Field(values.CODE, "http/status", unless=pl.col("event").is_not_null()),
        "response_bytes": Field(values.COUNT, "http/length"),
        "response_type": text("http/http_content_type"),
        "headers": Field(records_with("name"), "http/request_headers"),
        "response_headers": Field(records_with("name"), "http/response_headers"),
    },
    # Suricata also logs a transaction for stray bytes, with nothing in it.
    where=pl.any_horizontal(pl.col("method", "host", "uri", "status").is_not_null()),
    convert=_requests,
)
FILEINFO_EVENT = eve_event(
    "fileinfo",
    {
        "service": text("app_proto"),
        "transaction": text("fileinfo/tx_id"),
        "name": text("fileinfo/filename"),
        "magic": text("fileinfo/magic"),
        "state": text("fileinfo/state"),
        "size": Field(values.COUNT, "fileinfo/size"),
    },
    convert=_files,
)
