"""The web attack scorecard, over one client's requests to one server."""

import polars as pl

from tocsin.verdict.scorecard import Scorecard, Signal, log_ramp, ramp

_col = pl.col
_injection = ramp(_col("worst_odds"), -2.5, 2.5).fill_null(0)
_guessing = log_ramp(_col("missed_paths"), 6, 60) * ramp(_col("missed_share"), 0.3, 0.6)
_scanner = _col("scanner").is_not_null().cast(pl.Float64)
# Software that calls its vendor can resemble a web shell, so outbound requests do not count.
_not_outbound = (~_col("outbound")).cast(pl.Float64)
# An implant mostly polls with GET. A web shell's client mostly POSTs commands.
_posts = ramp(_col("script_posts") / _col("script_requests"), 0.2, 0.5).fill_nan(0) * _not_outbound
_opaque = log_ramp(_col("opaque_posts"), 0.5, 2) * _posts
_polling = ramp(_col("empty_answers"), 2, 5) * _not_outbound
_relay = _col("names_relay") * _not_outbound
# Browsers store no larger cookie, and one that the server set keeps its size.
_is_forged = (_col("cookie") > 4_096) | _col("cookies_differ")
_cookie = _col("cookie").is_not_null() * _not_outbound * (1 + _is_forged.fill_null(False)) / 2
_scripted = pl.max_horizontal(
    ramp(_col("script_posts"), 1, 3) * _posts, _opaque, _polling, _relay, _cookie
)
# A page that was left open, and a library that calls an API, also ask for nothing but one script.
_disguise = pl.max_horizontal(
    _col("is_disguised") * _scripted,
    _col("is_bare") * pl.max_horizontal(_opaque, _relay, _cookie),
)
_is_guessed = (_guessing > 0.5) & (_col("answered") >= 2)

# Every server on the Internet is probed all day, and most answer 200 to anything at all.
may_have_worked = (
    _col("callee").is_not_null()
    | _col("answers_differ")
    | (pl.max_horizontal(_opaque, _relay, _polling) > 0)
    | ~_col("is_knocked_at") & ((_col("unrefused") > 0) | _is_guessed | (_cookie > 0))
).fill_null(False)
is_noise = _col("inbound") & ~may_have_worked


def _attack_signal(name: str, prior: float, level: pl.Expr, sentence: str) -> Signal:
    """A signal that is zero for Internet probing that shows no sign of success."""
    return Signal(name, prior, level.cast(pl.Float64) * ~is_noise, sentence)


INJECTION = _attack_signal("injection", 7.0, _injection, "a request to {target} holds {holds}")
GUESSING = _attack_signal(
    "path_guessing", 7.0, _guessing, "it asked for {missed_paths:,} paths that are not there"
)
SCANNER = _attack_signal("scanner", 4.5, _scanner, "it calls itself {scanner}, a tool for audits")
COOKIE = _attack_signal(
    "forged_cookie",
    4.0,
    _cookie,
    "it sent a cookie of {cookie:,} bytes, as large as a serialized program",
)
SHELL = (
    _attack_signal("opaque_posts", 4.0, _opaque, "it posted only encoded data to {script}"),
    _attack_signal("relay", 4.0, _relay, "it told {script} a host and a port to connect to"),
    _attack_signal(
        "empty_answers", 2.0, _polling, "it polled {script}, which mostly had nothing to say"
    ),
    _attack_signal(
        "no_browser",
        2.5,
        _disguise,
        "it gives a browser's or a bare library's name, and does not browse",
    ),
    _attack_signal(
        "invented_headers",
        2.0,
        _scripted * _col("invented_headers") / 2,
        "it uses headers that belong to no standard",
    ),
    _attack_signal(
        "varied_answers",
        1.5,
        _posts * _disguise * ramp(_col("answer_spread"), 2, 8),
        "the answers of {script} vary in size, as the output of commands does",
    ),
)
WEB_ATTACK = Scorecard(
    "web_attack",
    -6.0,
    (
        INJECTION,
        GUESSING,
        SCANNER,
        COOKIE,
        *SHELL,
        _attack_signal(
            "no_page", 1.5, _injection * _col("is_direct"), "no page led to a hostile request"
        ),
        # An application repeats its odd request. An attacker tries others.
        _attack_signal(
            "variety", 2.5, log_ramp(_col("forms"), 1, 6), "it tried {forms:,} forms of attack"
        ),
        _attack_signal(
            "callback",
            5.0,
            _col("callee").is_not_null(),
            "right after a strange request, the server made its first call to {callee}",
        ),
        Signal(
            "failed_probing",
            5.0,
            is_noise * pl.max_horizontal(_injection, _guessing, _scanner),
            "it probed from outside, and nothing shows that it worked",
        ),
        Signal(
            "shared_script",
            -4.0,
            ramp(_col("script_clients"), 1, 4) * _scripted * (1 - _injection),
            "{script_clients:,} clients post to {script}",
        ),
        Signal(
            "browsing_outside",
            -3.0,
            (_col("outbound") & _col("is_named")) * ramp(_col("odd_share"), 0.3, 0.05),
            "these are a few among many ordinary requests to a site outside",
        ),
    ),
)
