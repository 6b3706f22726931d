"""What a channel's HTTP requests and responses show."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.detectors.channels.key import ChannelIndex
from tocsin.features.conversations import REQUESTS
from tocsin.features.grouping import Grouping
from tocsin.features.merging import MAX, MIN
from tocsin.features.summary import Shard
from tocsin.records.masking import MASK
from tocsin.verdict.scorecard import Signal, log_ramp, ramp, requiring
from tocsin.verdict.tuning import Tuning

_agent, _headers, _method = pl.col("user_agent"), pl.col("listed"), pl.col("method")
_content, _declared, _extension = (
    pl.col(name) for name in ("response_content", "response_type", "extension")
)
_BROWSER = r"^Mozilla/\d\.\d \(.*(MSIE|Trident/|Gecko/|Chrome/|Safari/)"
_MOBILE = "Android|iPhone|iPad|SMART-TV"
_MIN_PAYLOAD = 30_000  # Bytes.
_PRODUCT = r"[A-Za-z][\w .+-]*[/ ]v?\d+(\.\d+)"  # "name/1.2", as RFC 9110 has it.
_PAGE_SCRIPTS = ("php", "asp", "aspx", "jsp", "cgi")
_PICTURES = ("gif", "jpg", "jpeg", "png", "bmp", "ico", "css", "js", "woff", "avi", "txt")
_MIN_HOSTS_WITH_PATH = 3
_MIN_RANDOM_BODY = 88  # Percent. Base64 of random bytes is above this, and text is below.
_MIN_RANDOM_PATH = 80  # Of a masked one. Hexadecimal, and letters of one case, are below.


_path = pl.col("path")
# What the traits need of the values that vary from one request to the next.
_FACTS = {
    "got_nothing": pl.col("received") == 0,
    "got_much": pl.col("received") > _MIN_PAYLOAD * pl.col("requests"),
    "sent_body": pl.col("sent") > 0,
    "sent_noise": pl.col("entropy") >= _MIN_RANDOM_BODY,
    "few_headers": pl.col("answer_headers") <= 4,
    "in_blog": _path.str.contains("/wp-(admin|includes|content)/"),
    "is_encoded": _path.str.contains(r"[A-Za-z0-9_+=%-]{24}")
    & _path.str.contains(r"([a-z][A-Z][^/]*){4}$")
    | (_path.str.extract(r"\?[0-9]+:([0-9]+)$").cast(pl.Int64) >= _MIN_RANDOM_PATH).fill_null(
        False
    ),
}
# Requests come in few styles, so the traits are computed once for each.
_STYLE = (
    "method", "version", "user_agent", "headers", "request_type", "request_content", "status",
    "response_type", "response_content", "referred", "extension", "names_software", "literal",
    "is_shared", *_FACTS,
)  # fmt: skip


def _lacks(header: str) -> pl.Expr:
    return ~_headers.str.contains(f",{header},", literal=True)


def _traits(tuning: Tuning) -> dict[str, pl.Expr]:
    """Of each row of requests, from its `_STYLE`."""
    is_browser, is_post = _agent.str.contains(_BROWSER), _method.is_in(["POST", "PUT"])
    is_script = _agent.str.to_lowercase().str.contains_any(tuning.known("script_agents"))
    is_unreferred, is_success = ~pl.col("referred"), pl.col("status").is_in([200, 206])
    sent_type, is_opaque = pl.col("request_type"), pl.col("request_content") == "binary"
    return {
        "no_agent": _agent == "",
        "script_agent": is_script,
        "odd_agent": (_agent != "") & ~(is_browser | is_script | _agent.str.contains(_PRODUCT)),
        # Phones' libraries call themselves browsers as a matter of course.
        "false_browser": is_browser & _lacks("accept-language") & ~_agent.str.contains(_MOBILE),
        "terse_server": ~pl.col("names_software") & pl.col("few_headers") & is_success,
        "empty_answer": (_method == "GET")
        & (pl.col("status") == 200)
        & pl.col("got_nothing")
        & is_unreferred,
        "lone_asset": is_unreferred
        & _extension.is_in(["js", "css", "gif", "woff"])
        & _lacks("accept-language"),
        "opaque_download": (_content == "binary")
        & is_unreferred
        & pl.col("got_much")
        & (_extension.is_null() | _extension.is_in(["bin", "dat", *_PAGE_SCRIPTS, *_PICTURES]))
        & _lacks("range").fill_null(True),
        # Chrome, Firefox and Safari send Host first. Windows' own libraries do not.
        "wrong_order": _agent.str.contains(r"Chrome/|Firefox/")
        & ~_headers.str.starts_with(",host,"),
        "bare_headers": _lacks("accept-encoding") & _lacks("accept-language"),
        "uncached": (~_lacks("cache-control") | ~_lacks("pragma")) & is_unreferred,
        "lone_cookie": ~_lacks("cookie") & _lacks("accept-language") & is_unreferred,
        "old_http": pl.col("version") == "1.0",
        "to_address": pl.col("literal"),
        "browsed": is_browser
        & (~_lacks("accept-language") & ~_lacks("accept-encoding")).fill_null(True),
        "shared_path": is_unreferred & pl.col("is_shared"),
        "blind_post": is_post & is_unreferred,
        "post_to_address": is_post & pl.col("literal"),
        "to_script": is_unreferred & _extension.is_in(_PAGE_SCRIPTS),
        "opaque_post": is_post & (is_opaque | pl.col("sent_noise")),
        "mislabelled_post": is_post
        & ((is_opaque & sent_type.str.contains("form|text")) | _extension.is_in(_PICTURES)),
        "untyped_post": is_post & pl.col("sent_body") & _lacks("content-type"),
        "failed_post": is_post & pl.col("status").is_in([403, 404]),
        "encoded_path": is_unreferred & pl.col("is_encoded"),
        "program": _content == "program",
        "disguised_program": (_content == "program")
        & (
            ~_extension.is_in(tuning.known("program_extensions")).fill_null(False)
            | _declared.str.contains("^(text|image)/")
        ),
        "script": is_success & is_unreferred & _extension.is_in(tuning.known("script_extensions")),
        "disguised_data": (_content == "binary")
        & is_unreferred
        & _declared.str.contains("^(text|image)/")
        & _lacks("range").fill_null(True),
        "from_blog_folder": _content.is_in(["program", "archive", "document"]) & pl.col("in_blog"),
        # Revocation lists, JSON and media: what the server's answer shows an application to want.
        "app_answer": is_success
        & (
            _declared.str.contains("ocsp|pkix|x509|pkcs|json|xml|^video|^audio|mpegurl")
            | (_content == "media")
        ),
    }


_ANY = (
    "program",
    "opaque_download",
    "disguised_program",
    "script",
    "disguised_data",
    "from_blog_folder",
)


def measure(channels: ChannelIndex, shard: Shard, tuning: Tuning) -> pl.DataFrame:
    """For each channel, the share of its requests with each trait, or for downloads whether any."""
    rows = channels.rows_of(shard, REQUESTS)
    rows = rows.with_columns(program_path=pl.when(_content == "program").then("path"))
    groups, requests = Grouping.by(rows, "channel"), rows["requests"].to_numpy()
    total, measured = groups.sum(requests), []
    merges = {"path": MIN, "user_agent": MAX, "other_path": MAX, "program_path": MIN}
    examples = pl.DataFrame(groups.merge(rows, merges)).with_columns(
        pl.col("path", "program_path").str.replace(r"\?.*", ""),
        one_path=_path == pl.col("other_path"),
    )
    repeats_path = groups.spread(examples["one_path"].fill_null(False).to_numpy() & (total > 1))
    rows = rows.with_columns(**_FACTS, is_shared=_is_path_shared(rows, repeats_path, tuning))
    styles = Grouping.by(rows, *_STYLE)
    listed = "," + pl.col("headers").str.to_lowercase() + ","
    traits = styles.first(rows[_STYLE]).with_columns(listed=listed).select(**_traits(tuning))
    for trait in traits.fill_null(False):
        having = np.zeros_like(total)
        if trait.any():
            having = groups.sum(styles.spread(trait.to_numpy()) * requests)
        measured.append(pl.Series(trait.name, having > 0 if trait.name in _ANY else having / total))
    columns = [*measured, pl.Series("requests", total), *examples.drop("other_path")]
    return groups.first(rows[["channel"]]).hstack(columns)


def _is_path_shared(
    rows: pl.DataFrame, repeats_path: NDArray[np.bool_], tuning: Tuning
) -> pl.Series:
    """Whether the client asks several servers for the row's path, with no referrer."""
    is_direct = ~_path.is_in(tuning.known("common_paths")) & ~pl.col("referred")
    # Masked paths can agree by chance, so they count only where a channel repeats just one.
    is_known = ~_path.str.contains(MASK, literal=True) | pl.Series(repeats_path)
    direct = rows.select("src_ip", "path", "channel", counts=is_direct & is_known)
    direct = direct.with_row_index().filter("counts")
    paths = Grouping.by(direct, "src_ip", "path")
    is_shared = np.zeros(rows.height, np.bool_)
    servers = paths.n_unique(direct["channel"])
    is_shared[direct["index"]] = paths.spread(servers >= _MIN_HOSTS_WITH_PATH)
    return pl.Series(is_shared)


def _mostly(trait: str) -> pl.Expr:
    return ramp(pl.col(trait), 0, 0.5)


SIGNALS = requiring(
    "requests",
    Signal("no_user_agent", 1.5, _mostly("no_agent"), "its requests name no user agent"),
    Signal("script_agent", 1.0, _mostly("script_agent"), 'its client is a script: "{user_agent}"'),
    Signal("odd_agent", 1.2, _mostly("odd_agent"), 'its user agent is odd: "{user_agent}"'),
    Signal(
        "false_browser",
        2.0,
        _mostly("false_browser"),
        "it claims to be a browser, but does not send a browser's headers",
    ),
    Signal(
        "wrong_header_order",
        1.0,
        _mostly("wrong_order"),
        "its headers are not in the order of the browser that it claims to be",
    ),
    Signal("bare_headers", 0.7, _mostly("bare_headers"), "it accepts no encoding or language"),
    Signal("uncached", 0.5, _mostly("uncached"), "it forbids caching"),
    Signal("lone_cookie", 1.0, _mostly("lone_cookie"), "it sends cookies, yet is no browser"),
    Signal("old_http", 0.7, _mostly("old_http"), "it speaks HTTP/1.0"),
    Signal("request_to_address", 1.5, _mostly("to_address"), "it asks for an address, not a name"),
    Signal("blind_post", 1.0, _mostly("blind_post"), "it posts data that no page asked for"),
    Signal("post_to_address", 1.0, _mostly("post_to_address"), "it posts to a bare address"),
    Signal("to_script", 1.2, _mostly("to_script"), "it goes straight to a script, such as {path}"),
    Signal("opaque_post", 1.0, _mostly("opaque_post"), "what it posts looks encrypted"),
    Signal(
        "mislabelled_post", 1.0, _mostly("mislabelled_post"), "what it posts is not what it says"
    ),
    Signal("untyped_post", 0.7, _mostly("untyped_post"), "what it posts has no declared type"),
    Signal("failed_post", 0.7, _mostly("failed_post"), "it posts to pages that do not exist"),
    Signal("encoded_path", 0.7, _mostly("encoded_path"), "its paths look like encoded data"),
    Signal(
        "one_path",
        1.0,
        pl.col("one_path") * log_ramp(pl.col("requests"), 2, 20),
        "all {requests:,} requests are for {path}",
    ),
    Signal("shared_path", 1.5, _mostly("shared_path"), "it asks several servers for one path"),
    Signal("terse_server", 0.7, _mostly("terse_server"), "the server sends hardly any headers"),
    Signal("empty_answer", 0.7, _mostly("empty_answer"), "the pages that it gets are empty"),
    Signal("lone_asset", 1.0, _mostly("lone_asset"), "it fetches parts of a page, but no page"),
    Signal(
        "opaque_download", 1.2, pl.col("opaque_download"), "it fetched data that looks encrypted"
    ),
    Signal(
        "impostor_at_address",
        1.2,
        _mostly("false_browser") * _mostly("to_address"),
        "a false browser calls a bare address",
    ),
    Signal("program", 2.5, pl.col("program"), "it fetched a program, {program_path}"),
    Signal(
        "disguised_program",
        2.5,
        pl.col("disguised_program"),
        "that program came under another name or type",
    ),
    Signal("script", 2.0, pl.col("script"), "it fetched a script for the operating system"),
    Signal(
        "disguised_data",
        1.0,
        pl.col("disguised_data"),
        "what came back as text or a picture is neither",
    ),
    Signal(
        "from_blog_folder",
        1.5,
        pl.col("from_blog_folder"),
        "the file lay among a blog's own files, as on a hacked site",
    ),
    Signal(
        "http_on_odd_port",
        1.0,
        (pl.col("requests") > 0) & (pl.col("port") != 80) & ~pl.col("by_proxy") & pl.col("outward"),
        "it speaks plain HTTP on port {port}",
    ),
    Signal(
        "app_answer",
        -1.0,
        _mostly("app_answer"),
        "the server answers with media, structured data or certificates",
    ),
)
