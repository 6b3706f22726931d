"""Password guessing over HTTP: at a login form, or by the Authorization header."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.scored import ScoredDetector, raised_if, worst
from tocsin.detectors.story_grouping import are_outsiders
from tocsin.detectors.web import episodes
from tocsin.detectors.web.episodes import EPISODE, count, requests
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.features.web_requests import LOGIN_PATH, WEB_REQUESTS
from tocsin.records.finding import Finding
from tocsin.records.wording import counted, duration_text
from tocsin.verdict.scorecard import Scorecard, Signal, ramp, reaching
from tocsin.verdict.tuning import Option

MIN_ATTEMPTS = Option(
    "web_guessing.min_attempts",
    15,
    "The logins over HTTP, with no pause of half an hour, that are guessing.",
    is_first_cut=True,
)
_MIN_SPRAYED_ACCOUNTS, _MAX_CREDENTIALS = 5, 100  # Accounts; bytes.

_col, _success = pl.col, pl.col("success")
_is_form = _col("is_login") & ~_col("status").is_in([404, 405]).fill_null(False)
_is_attempt = (_is_form | ~_success).fill_null(False)
# Guessed PINs all have one length, so a high rate at a login path counts regardless.
_is_hammering = _col("form").str.contains(LOGIN_PATH) & (_col("busiest_minute") >= 20)

WEB_GUESSING = Scorecard(
    "web_guessing",
    -8.0,
    (
        Signal(
            "attempts",
            9.0,
            lambda tuning: reaching(_col("attempts") / tuning[MIN_ATTEMPTS]),
            "it tried to log in {attempts:,} times",
        ),
        Signal("fell", 3.0, _col("fallen").is_not_null(), "the password of {fallen} then worked"),
        Signal(
            "slow",
            -4.0,
            ramp(_col("busiest_minute"), 8, 4) * (_col("accounts") < _MIN_SPRAYED_ACCOUNTS),
            "it made at most {busiest_minute} tries a minute, as with a stale password",
        ),
        Signal(
            "same_request",
            -4.0,
            (_col("size_range") == 0) & ~_col("is_refused") & ~_is_hammering,
            "every try had the same size and none was refused, as when a script logs in",
        ),
        Signal(
            "unlike_requests",
            -4.0,
            (_col("size_range") > _MAX_CREDENTIALS) & ~_col("is_refused"),
            "the requests differ by more than a password, as those of an API do",
        ),
        Signal(
            "other_work",
            -5.0,
            ramp(_col("attempts") / _col("requests"), 0.3, 0.15),
            "the tries are few among its {requests:,} requests",
        ),
        Signal(
            "succeeds",
            -6.0,
            _col("successes") >= _col("attempts"),
            "{successes:,} of its logins succeeded",
        ),
        Signal(
            "calls_out",
            -4.0,
            _col("outbound") & ~_col("is_refused"),
            "the server is outside, and did not refuse it",
        ),
        Signal(
            "knocking",
            -2.0,
            _col("inbound") & _col("is_knocked_at") & _col("fallen").is_null(),
            "other outsiders try this server too",
        ),
    ),
)


class WebGuessing(ScoredDetector):
    name = "web_guessing"
    kinds = ("brute_force",)
    reads = (WEB_REQUESTS,)
    scorecard = WEB_GUESSING

    def lacks(self, site: Site) -> str | None:
        return None if site.has_requests else episodes.NO_REQUESTS

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        rows, minimum = shard.unmerged(WEB_REQUESTS).collect(), site.tuning.first_cut(MIN_ATTEMPTS)
        if rows.is_empty() or rows.select(count(_is_attempt)).item() < minimum:
            return NO_SUSPECTS
        rows = episodes.in_episodes(rows, count(_is_attempt) >= minimum)
        return _by_episode(rows).filter(_col("attempts") >= minimum) if rows.height else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        rows = episodes.with_direction(suspects, site)
        return rows.with_columns(is_knocked_at=episodes.has_company(_col("inbound"), 2))

    def describe(self, row: Mapping[str, Any]) -> str:
        return episodes.describe(row)

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for rows, source_kind, subject in episodes.by_story(scored, site):
            yield _finding(rows, source_kind, subject, site)


def _by_episode(rows: pl.DataFrame) -> pl.LazyFrame:
    user, tries = _col("user"), requests * _is_attempt
    # A guesser stops soon after the right password.
    is_guessed = (
        _success
        & (_col("last") > _col("first").filter(~_success).min().over("episode"))
        & (count(~_success).over("episode") > count(_success).over("episode"))
    )
    # Logins to one form differ in little but the password. A session's other posts go elsewhere.
    form_tries = (requests * _is_form).sum().over("episode", "path")
    return (
        rows.lazy()
        .with_columns(has_fallen=is_guessed, in_minute=tries.sum().over("episode", "minute"))
        .with_columns(form_tries=form_tries)
        .with_columns(
            is_main=_is_form & (_col("form_tries") == pl.max("form_tries").over("episode"))
        )
        .group_by(EPISODE)
        .agg(
            *episodes.SPAN,
            pl.min("host"),
            requests=count(_success.is_null()),
            attempts=pl.max_horizontal(pl.max("form_tries"), count(~_success)),
            successes=count(_success),
            accounts=user.filter(~_success).n_unique(),
            busiest_minute=pl.max("in_minute"),
            form=_col("path").filter("is_main").min(),
            size_range=_col("max_sent").filter("is_main").max()
            - _col("min_sent").filter("is_main").min(),
            is_refused=2 * count(~_success | _is_form & _col("status").is_in([401, 403, 429]))
            > tries.sum(),
            fallen=user.filter("has_fallen").min(),
        )
        .drop("episode")
    )


def _finding(rows: pl.DataFrame, source_kind: str, subject: str, site: Site) -> Finding:
    row, extent = worst(rows, "first", "src_ip", "dst_ip", "port"), episodes.extent(rows)
    who = f"{extent['sources']}{', from outside,' * are_outsiders(source_kind)}"
    where = f"{row['form']} on " if row["form"] else "the web server of "
    seconds = (extent["end"] - extent["start"]).total_seconds()
    fell = f" The password of {row['fallen']} then worked." if row["fallen"] else ""
    return Finding(
        kind="brute_force",
        subject=subject,
        summary=f"{who} tried {counted(int(rows['attempts'].sum()), 'password')} at {where}"
        f"{extent['targets']} in {duration_text(seconds)}.{fell}",
        techniques=("T1110.003" if row["accounts"] >= _MIN_SPRAYED_ACCOUNTS else "T1110.001",),
        **extent,
        **raised_if(bool(fell), WEB_GUESSING.verdict(row, site.tuning)),
    )
