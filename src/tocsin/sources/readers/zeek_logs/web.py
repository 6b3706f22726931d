"""http.log."""

import polars as pl

from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.requests import safe_requests
from tocsin.records.windows_names import account_columns
from tocsin.sources import event_columns
from tocsin.sources.readers.zeek_logs.log import LIST, has, text, zeek_log
from tocsin.sources.tabular import values
from tocsin.sources.tabular.joins import SERVER_NAMES
from tocsin.sources.tabular.layout import Field, Records


def _requests(rows: pl.DataFrame) -> Records:
    was_asked, status = pl.col("method").is_not_null(), pl.col("status")
    requests = safe_requests(rows).with_columns(
        pl.when(was_asked).then(pl.col("user_agent", "referrer").fill_null("")),
        pl.when(was_asked).then("request_bytes"),
        pl.when(status.is_not_null()).then("response_bytes"),
        pl.col("headers", "response_headers").list.join(","),
        event_columns.content_of(rows["request_content"].list.first()),
        event_columns.content_of(rows["response_content"].list.first()),
        transport=event_columns.TCP,
    )
    # Zeek names the user of basic authentication only. Some clients put a token in its place.
    logins = requests.filter(has("account")).with_columns(
        **account_columns(event_columns.unless_token(pl.col("account"))),
        protocol=pl.lit("http"),
        method=pl.lit("basic"),
        success=~status.is_in([401, 407]),
        error=pl.when(status.is_in([401, 407])).then(status.cast(pl.String)),
    )
    return Records(
        events={HTTP: requests, LOGIN: logins},
        notes={SERVER_NAMES: requests.with_columns(server_name="host")},
    )


HTTP_LOG = zeek_log(
    "http",
    {
        "depth": Field(None, "trans_depth"),
        "call": Field(None, "call_id"),
        "method": text("method"),
        "host": text("host"),
        "uri": text("uri"),
        "referrer": text("referrer"),
        "version": text("version"),
        "user_agent": text("user_agent"),
        "request_bytes": Field(values.COUNT, "request_body_len"),
        "response_bytes": Field(values.COUNT, "response_body_len"),
        "status": Field(values.CODE, "status_code"),
        "account": text("username"),
        "request_content": Field(LIST, "orig_mime_types"),
        "response_content": Field(LIST, "resp_mime_types"),
        "headers": Field(LIST, "client_header_names"),
        "response_headers": Field(LIST, "server_header_names"),
    },
    marks=("depth",),
    where=has("method", "host", "status") & ~has("call"),  # Not smtp.log, nor sip.log.
    convert=_requests,
)
