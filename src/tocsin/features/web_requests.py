"""The summary of HTTP requests that attacks on web servers are looked for in.

Ordinary requests are only counted. Those that could be a part of an attack keep their path.
"""

import polars as pl

from tocsin.features.grouping import of_each_value
from tocsin.features.merging import MAX, MIN, SUM, merge_by_key
from tocsin.features.summary import Summary, has_events, minute_of
from tocsin.records.batch import Batch
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN

PAIR = ("src_ip", "dst_ip", "port")
MIN_LARGE_COOKIE = (
    1_000  # Bytes. A session's number is far shorter, and a serialized object is not.
)
_MAX_TEXT = 120
_SCRIPT = r"(?i-u)\.(?:ph(?:p[0-9]?|tml|ar)|jspx?|as[ph]x?|asmx|asa|cfm)(?:$|[/;?])"
LOGIN_PATH = r"(?i-u)log[-_]?[io]n|sign[-_]?in|authenticate|security_check"
_PASSWORD_IN_QUERY = r"(?i-u)[?&][a-z_]*(?:pass(?:word|wd)?|pwd)="
_RELAY = r"[?&](?:target|ip|host)=[^&]*&port=|[?&]port=[^&]*&(?:target|ip|host)="
TELLING_TERM = r"(?:^| )(?:[^mu]|url:[^h])"  # Marks and links are in every other request.
# Tools for auditing web servers, most of which say who they are unless told not to.
SCANNERS = (
    r"(?i-u)sqlmap|nikto|nmap scripting|dirbuster|gobuster|feroxbuster|wfuzz|fuzz faster|wpscan"
    r"|nuclei|acunetix|nessus|openvas|netsparker|arachni|w3af|whatweb|commix|havij|antsword"
)
_uri, _method, _status = pl.col("uri"), pl.col("method"), pl.col("status")

is_missed = _status.is_in([400, 403, 404, 405, 501])
is_accepted = _status.is_between(200, 299)

_has_telling_headers = pl.col("is_script") | pl.col("has_large_cookie")
_DETAILS = {
    "path": _uri.str.extract(r"^(?:[a-z]+://[^/]*)?([^?]*)").str.head(_MAX_TEXT),
    "method": _method.str.head(_MAX_TEXT),
    "status": _status,
    "syntax": pl.col("syntax"),
    "request_content": pl.col("request_content"),
    "headers": pl.when(_has_telling_headers).then("headers"),
    "response_headers": pl.when(_has_telling_headers).then("response_headers"),
    "agent": pl.col("user_agent").str.head(_MAX_TEXT),
    "is_referred": pl.col("referrer") != "",
    "is_script": pl.col("is_script"),
    "is_login": pl.col("is_login"),
    "is_scanner": pl.col("is_scanner"),
    "names_relay": _uri.str.contains(_RELAY),
}
_SIZES = {
    "sent": pl.col("request_bytes").fill_null(0) + pl.col("uri_length").fill_null(0),
    "received": pl.col("response_bytes"),
    "cookie": pl.col("cookie_length").cast(pl.Int64),
}
_TOTALS = {"requests": SUM, "first": MIN, "last": MAX, "host": MIN}


def _mark_notable(requests: pl.DataFrame) -> pl.DataFrame:
    """The requests, with what makes each of them notable."""
    syntax = pl.col("syntax")
    requests = of_each_value(
        requests,
        ["uri"],
        is_script=_uri.str.contains(_SCRIPT),
        has_login_path=_uri.str.contains(LOGIN_PATH),
        has_password=_uri.str.contains(_PASSWORD_IN_QUERY),
    )
    requests = of_each_value(
        requests, ["user_agent"], is_scanner=pl.col("user_agent").str.contains(SCANNERS)
    )
    # A log has no bodies, so there the path must do.
    names_login = (
        syntax.str.contains("shape:password", literal=True)
        & ~syntax.str.contains("shape:encoded", literal=True)
        | pl.col("has_login_path") & pl.col("request_entropy").is_null()
        | _uri.str.ends_with("/xmlrpc.php")
    )
    marked = requests.with_columns(
        port="dst_port",
        minute=minute_of(pl.col("time")),
        is_login=(_method == "POST") & names_login | pl.col("has_password"),
        has_large_cookie=pl.col("cookie_length") >= MIN_LARGE_COOKIE,
    )
    is_notable = pl.any_horizontal(
        "is_script",
        "is_login",
        "is_scanner",
        "has_large_cookie",
        is_missed,
        _method == "PUT",
        _status == 101,
        syntax.str.contains(TELLING_TERM),
        pl.col("request_content").is_in(["serialized", "script"]),
    )
    return marked.with_columns(is_notable=is_notable.fill_null(False))


def _rows(batch: Batch) -> pl.LazyFrame:
    time = pl.col("time")
    requests = _mark_notable(batch[HTTP]).lazy().filter(_method.is_not_null() | _uri.is_not_null())
    keys, one = (*PAIR, "minute"), {"requests": pl.lit(1, pl.Int64), "first": time, "last": time}
    notable = requests.filter("is_notable").select(
        *keys,
        "host",
        **one,
        **_DETAILS,
        **{f"{end}_{name}": size for name, size in _SIZES.items() for end in ("min", "max")},
        entropy=(pl.col("request_entropy") * 100).round().cast(pl.Int64),
    )
    ordinary = requests.filter(~pl.col("is_notable")).select(*keys, "status", **one)
    counts = ordinary.collect(engine="in-memory")
    if counts.height:
        counts = merge_by_key(counts, (*keys, "status"), {name: _TOTALS[name] for name in one})
    logins = (
        batch[LOGIN]
        .lazy()
        .filter(pl.col("protocol") == "http", pl.col("success").is_not_null())
        .select(
            "src_ip",
            "dst_ip",
            "success",
            port="dst_port",
            minute=minute_of(time),
            user=pl.col("user").str.head(_MAX_TEXT),
            **one,
        )
    )
    return pl.concat([notable, counts.lazy(), logins], how="diagonal")


# A row with a `success` counts logins by the Authorization header. Their requests have rows too.
WEB_REQUESTS = Summary(
    "web_requests",
    _rows,
    keys=(*PAIR, "minute", *_DETAILS, "user", "success"),
    values={
        **_TOTALS,
        **{f"min_{name}": MIN for name in _SIZES},
        **{f"max_{name}": MAX for name in _SIZES},
        "entropy": MAX,
    },
    shard_by="src_ip",
    applies=has_events(HTTP, LOGIN),
)
