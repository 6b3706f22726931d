"""Attacks on a web server, judged for each episode of one client's requests."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.first_calls import first_calls
from tocsin.detectors.scored import ScoredDetector, raised_if, worst
from tocsin.detectors.story_grouping import are_outsiders
from tocsin.detectors.web import attack_signals as signals
from tocsin.detectors.web import episodes
from tocsin.detectors.web.episodes import EPISODE, count, requests
from tocsin.detectors.web.request_model import EXECUTION, READS, REQUEST
from tocsin.features.contacts import CONTACTS
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, gather
from tocsin.features.web_requests import (
    MIN_LARGE_COOKIE,
    SCANNERS,
    TELLING_TERM,
    WEB_REQUESTS,
    is_accepted,
    is_missed,
)
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import counted, listed, service
from tocsin.verdict.scorecard import LOG_ODDS, Signal
from tocsin.verdict.tuning import Option

MIN_MISSES = Option(
    "web_attack.min_misses",
    10,
    "The failed requests from which a client's paths are counted.",
    True,
)
# Above this, the server's next outbound connections are checked for a callback.
_SUSPICIOUS_LOG_ODDS = -2
_CALLBACK_WAIT = timedelta(seconds=10)
_MAX_NEW_PEERS = 8  # In the hour around a request. A server with more calls out all the time.
_MIN_PROBERS, _MAX_SHELL_PATHS, _MIN_RANDOM = 3, 3, 80
_MIN_SAMPLE, _BASE64_ENTROPY = 400, (71, 85)  # Bytes; percent. Words and JSON have less.
_BROWSER = r"^(?:Mozilla|Opera)/"
_LIBRARY = r"(?i)^(?:$|java/|python|go-http|curl/)"
# A header name without a hyphen is non-standard unless it is one of these.
_STANDARD_HEADERS = (
    r"(?i-u)\b(?:[a-z0-9]+(?:[-_][a-z0-9]+)+|host|accept|cookie|connection|referer|origin|pragma"
    r"|range|authorization|upgrade|te|dnt|expect|via|from|date|priority|soapaction|forwarded|server"
    r"|etag|vary|expires|age|location|link|allow|p3p|refresh|status|charset|traceparent|baggage)\b|,"
)

_odds, _path, _status = pl.col("odds"), pl.col("path"), pl.col("status")
_is_hostile = _odds >= 0
_is_served = pl.col("is_script") & (is_accepted | _status.is_null())
_is_post = _is_served & (pl.col("method") == "POST")
_is_encoded_post = _is_post & (
    pl.col("syntax").str.contains("shape:encoded", literal=True)
    | (pl.col("request_content") == "binary") & (pl.col("entropy") >= _MIN_RANDOM)
    | (pl.col("min_sent") >= _MIN_SAMPLE) & pl.col("entropy").is_between(*_BASE64_ENTROPY)
)
_is_script_post = _is_post & ~pl.col("is_login").fill_null(False)
_is_empty = (
    _is_served & (_status == 200) & (pl.col("min_received") == 0) & (pl.col("method") != "HEAD")
)
_has_large_cookie = (pl.col("max_cookie") >= MIN_LARGE_COOKIE) & ~pl.col("is_referred")


class WebAttack(ScoredDetector):
    name = "web_attack"
    reads = (WEB_REQUESTS, CONTACTS)
    scorecard = signals.WEB_ATTACK

    def lacks(self, site: Site) -> str | None:
        return None if site.has_requests else episodes.NO_REQUESTS

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        if not shard.unmerged(WEB_REQUESTS).select(_path.count()).collect().item():
            return NO_SUSPECTS
        rows = _with_odds(shard[WEB_REQUESTS].filter(pl.col("success").is_null()).collect(), site)
        is_like_shell = _is_script_post | _is_empty | _has_large_cookie
        is_like_shell &= ~episodes.is_outbound(site)
        is_odd = is_like_shell | (_odds > _SUSPICIOUS_LOG_ODDS) | pl.col("is_scanner")
        rows = episodes.in_episodes(
            rows, is_odd.any() | (count(is_missed) >= site.tuning[MIN_MISSES])
        )
        return _measure_episodes(rows).lazy() if rows.height else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        rows = episodes.with_direction(suspects, site).with_row_index("subject")
        rows = rows.with_columns(is_knocked_at=_is_widely_probed())
        rows = rows.join(_callbacks(rows, store), on="subject", how="left")
        rows = rows.join(_script_clients(rows, store), on=["dst_ip", "script"], how="left")
        return rows.drop("subject", "strange_times")

    def describe(self, row: Mapping[str, Any]) -> str:
        return episodes.describe(row)

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for rows, source_kind, subject in episodes.by_story(scored, site):
            yield _finding(rows, source_kind, subject, site)


def _with_odds(rows: pl.DataFrame, site: Site) -> pl.DataFrame:
    """Add each request's log-`odds`, its findings in words (`holds`), and whether it `executes`."""
    may_score = (
        pl.col("syntax").str.contains(TELLING_TERM)
        | (pl.col("request_content") == "serialized")
        | (pl.col("method") == "PUT")
    )
    distinct = rows.filter(may_score).select(READS).unique()
    if distinct.is_empty():
        return rows.with_columns(
            odds=pl.lit(None, pl.Float64), holds=pl.lit(None, pl.String), executes=False
        )

    def holds(signal: Signal) -> pl.Expr:
        return pl.col(f"{REQUEST.name}.{signal.name}") > 0

    weights = REQUEST.weights(site.tuning)
    positive = [it for it in REQUEST.signals if it.prior > 0]
    positive.sort(key=lambda it: -weights[f"{REQUEST.name}.{it.name}"])
    words = pl.concat_list(pl.when(holds(it)).then(pl.lit(it.sentence)) for it in positive)
    scored = REQUEST.scored(distinct, site.tuning).select(
        *READS,
        odds=LOG_ODDS,
        holds=words.list.drop_nulls().list.head(2).list.join(" and "),
        executes=pl.any_horizontal(map(holds, EXECUTION)),
    )
    return rows.join(scored, on=READS, how="left", nulls_equal=True)


def _is_widely_probed() -> pl.Expr:
    """Whether several external hosts probe the server. Ordinary visitors do not count."""
    is_probing = pl.col("inbound") & ((pl.col("hostile") > 0) | (pl.col("missed_share") > 0.5))
    return episodes.has_company(is_probing, _MIN_PROBERS)


def _has_custom_headers(column: str) -> pl.Expr:
    names = pl.col(column).filter(_is_served | _has_large_cookie)
    return (names.str.replace_all(_STANDARD_HEADERS, "") != "").any().cast(pl.Int64)


def _size_range(name: str, where: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    return pl.col(f"min_{name}").filter(where).min(), pl.col(f"max_{name}").filter(where).max()


def _measure_episodes(rows: pl.DataFrame) -> pl.DataFrame:
    def of_worst(column: str) -> pl.Expr:
        return pl.col(column).sort_by(_odds.fill_null(-99), _path, "holds").last()

    agent, is_scripted = pl.col("agent"), _is_served | _has_large_cookie
    is_taken = _is_hostile & is_accepted
    smallest, largest = _size_range("received", _is_script_post)
    min_cookie, max_cookie = _size_range("cookie", _has_large_cookie)
    alike = ("episode", "path", "is_taken")
    differs = pl.min("min_received").over(alike) != pl.max("max_received").over(alike)
    is_referred = pl.col("is_referred")
    only_scripts = (count(is_scripted) == requests.sum()) & (_path.n_unique() <= _MAX_SHELL_PATHS)
    lacks_language = ~pl.col("headers").str.contains("(?i-u)accept-language")
    is_suspicious = (
        pl.col("executes") & (_odds > _SUSPICIOUS_LOG_ODDS) | _is_encoded_post | _has_large_cookie
    ) & (~is_missed.fill_null(False))
    return (
        rows.lazy()
        .with_columns(is_taken=is_taken)
        .with_columns(differs=is_taken & differs & (_path != "/"))
        .group_by(EPISODE)
        .agg(
            *episodes.SPAN,
            requests.sum(),
            pl.min("host"),
            worst_odds=_odds.max(),
            target=of_worst("path"),
            holds=of_worst("holds"),
            hostile=count(_is_hostile),
            forms=pl.col("syntax").filter(_is_hostile).n_unique(),
            is_direct=(_is_hostile & ~is_referred).any(),
            accepted=count(is_taken),
            errors=count(_is_hostile & (_status >= 500)),
            unrefused=count(_is_hostile & ~_status.is_between(300, 499).fill_null(False)),
            answers_differ=count(pl.col("differs")) >= 3,
            missed_paths=_path.filter(is_missed).n_unique(),
            missed_share=count(is_missed) / requests.sum(),
            odd_share=count(_is_hostile | is_missed) / requests.sum(),
            answered=count(is_accepted),
            scanner=agent.filter("is_scanner").min().str.extract(SCANNERS, 0),
            script=pl.coalesce(
                _path.filter(it).min() for it in (_is_encoded_post, _is_script_post, _is_served)
            ),
            script_requests=count(_is_served),
            script_posts=count(_is_script_post),
            opaque_posts=count(_is_encoded_post),
            empty_answers=count(_is_empty),
            names_relay=(pl.col("names_relay") & _is_served).any(),
            answer_spread=(largest + 1) / (smallest + 1),
            cookie=max_cookie,
            cookies_differ=max_cookie > min_cookie,
            invented_headers=_has_custom_headers("headers")
            + _has_custom_headers("response_headers"),
            is_bare=agent.str.contains(f"{_BROWSER}|{_LIBRARY}").any() & only_scripts,
            is_disguised=(agent.str.contains(_BROWSER) & ~is_referred).any() & only_scripts
            | (agent.str.contains(_BROWSER) & lacks_language & is_scripted).any(),
            strange_times=pl.struct(asked="first", last_asked="last").filter(is_suspicious),
        )
        .drop("episode")
        .collect()
    )


def _callbacks(rows: pl.DataFrame, store: Store) -> pl.DataFrame:
    """Each subject's `callee`: a new peer that its server called after a suspicious request."""
    strange = rows.filter(pl.col("strange_times").list.len() > 0)
    if strange.is_empty():
        return rows.select("subject", callee=pl.lit(None, pl.String)).clear()
    asked = strange.select("subject", "strange_times", client="src_ip", src_ip="dst_ip")
    asked = asked.explode("strange_times", empty_as_null=False).unnest("strange_times")
    called = pl.col("called")
    calls = first_calls(store, asked["src_ip"].unique()).sort("called", "dst_ip", "port")
    calls = calls.with_columns(peers=pl.len().over("src_ip", called.dt.truncate("1h")))
    # Attribute each connection to the latest suspicious request before it.
    calls = calls.join_asof(
        asked.sort("asked", "client"),
        left_on="called",
        right_on="asked",
        by="src_ip",
        check_sortedness=False,
    ).filter(
        called <= pl.col("last_asked") + _CALLBACK_WAIT,
        (pl.col("peers") <= _MAX_NEW_PEERS) | (pl.col("dst_ip") == pl.col("client")),
    )
    first = calls.unique("subject", keep="first", maintain_order=True)
    callees = [f"{to_text(a)} on {service('tcp', p)}" for a, p in first["dst_ip", "port"].rows()]
    return first.select("subject", callee=pl.Series(callees, dtype=pl.String))


def _script_clients(rows: pl.DataFrame, store: Store) -> pl.DataFrame:
    scripts = rows.select("dst_ip", path="script").drop_nulls().unique()

    def clients(shard: Shard) -> pl.LazyFrame:
        posts = shard.unmerged(WEB_REQUESTS).filter(_is_post)
        posts = posts.join(scripts.lazy(), on=scripts.columns, how="semi")
        return posts.group_by("dst_ip", script="path").agg(script_clients=pl.n_unique("src_ip"))

    return gather(store, clients).group_by("dst_ip", "script").sum()


def _outcome(rows: pl.DataFrame, row: Mapping[str, Any], is_shell: bool) -> str:
    if row["callee"]:
        return f"It seems to have worked: the server then called {row['callee']}."
    if is_shell:
        return "The script answered."
    if row["answers_differ"]:
        return "It may have worked: the server accepted hostile requests, and its answers differed."
    if rows.select(signals.is_noise.all()).item():
        return "Nothing shows that it worked."
    if accepted := int(rows["accepted"].sum()):
        return f"It may have worked: the server accepted {counted(accepted, 'hostile request')}."
    if rows["errors"].sum():
        return (
            "It may have worked: the server failed with an error, as it often does when exploited."
        )
    return "Nothing shows that it worked."


def _finding(rows: pl.DataFrame, source_kind: str, subject: str, site: Site) -> Finding:
    row, extent = worst(rows, "first", "src_ip", "dst_ip", "port"), episodes.extent(rows)

    def held(*some: Signal) -> bool:
        return any(row[f"web_attack.{it.name}"] >= 0.5 for it in some)

    deeds = {}
    if hostile := int(rows["hostile"].sum()):
        deeds["T1190"] = f"aimed {counted(hostile, 'hostile web request')}"
    if held(signals.COOKIE):
        deeds.setdefault("T1190", "aimed cookies that look like programs")
    if is_shell := held(*signals.SHELL) and not held(signals.COOKIE) and not hostile:
        deeds["T1505.003"] = f"used what looks like a web shell, {row['script']},"
    if row["missed_paths"] >= site.tuning[MIN_MISSES]:
        deeds["T1595.003"] = f"guessed {counted(int(rows['missed_paths'].sum()), 'web path')}"
    if row["scanner"]:
        deeds["T1595.002"] = f"aimed a scanner ({row['scanner']})"
    deeds = deeds or {"T1190": "aimed a strange request"}
    who = f"{extent['sources']}{', from outside,' * are_outsiders(source_kind)}"
    facts = Evidence("requests", int(rows["requests"].sum()))
    has_worked = row["callee"] is not None or (is_shell and held(*signals.SHELL[:2]))
    return Finding(
        kind="web_attack",
        subject=subject,
        summary=f"{who} {listed(list(deeds.values()))} at {extent['targets']}. "
        f"{_outcome(rows, row, is_shell)}",
        techniques=tuple(deeds),
        **extent,
        **raised_if(has_worked, signals.WEB_ATTACK.verdict(row, site.tuning, facts)),
    )
