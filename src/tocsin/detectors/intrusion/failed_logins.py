"""Password guessing and spraying, judged by the outcomes of logins. HTTP's are judged elsewhere."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.intrusion.detector import NO_ACTIONS
from tocsin.detectors.intrusion.finding_parts import accounts_of, episodes, ranked, selector_of
from tocsin.detectors.intrusion.rows import is_machine
from tocsin.detectors.scored import ScoredDetector, raised_if, worst
from tocsin.detectors.story_grouping import are_outsiders, folded_stories, subjects
from tocsin.detectors.tracing import active_minutes
from tocsin.features.actions import ACTIONS, account, action, detail
from tocsin.features.contacts import of_hosts
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import counted, duration_text, listed, service
from tocsin.verdict.scorecard import LOG_ODDS, Scorecard, Signal, exceeding, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_REFUSED = Option("failed_logins.min_refused", 15, "Refused logins with no hour's pause.")
MIN_ACCOUNTS = Option("failed_logins.min_accounts", 5, "Accounts refused with no hour's pause.")
MIN_SERVERS = Option("failed_logins.min_servers", 8, "Servers that refused with no hour's pause.")
_MINIMUMS = {"refused": MIN_REFUSED, "accounts": MIN_ACCOUNTS, "servers": MIN_SERVERS}
_SOON = timedelta(minutes=2)
_SUBJECT = ("src_ip", "port")
_MEMBER = ("src_ip", "dst_ip", "port", "account", "first", "last", "count")

_count, _refused, _accounts = pl.col("count"), pl.col("refused"), pl.col("accounts")
_got_in = pl.col("fallen").list.len() > 0


def _multiple(tuning: Tuning) -> pl.Expr:
    return pl.max_horizontal(pl.col(name) / tuning[it] for name, it in _MINIMUMS.items())


def _many(measure: str, sentence: str) -> Signal:
    """Only the count that is furthest past its minimum scores."""

    def level(tuning: Tuning) -> pl.Expr:
        multiples = pl.concat_list(pl.col(name) / tuning[it] for name, it in _MINIMUMS.items())
        is_largest = multiples.list.arg_max() == list(_MINIMUMS).index(measure)
        return reaching(_multiple(tuning)) * is_largest

    return Signal(f"many_{measure}", 9, level, sentence)


FAILED_LOGINS = Scorecard(
    "failed_logins",
    -8,
    (
        _many("refused", "{refused:,} of its logins were refused"),
        _many("accounts", "it tried {accounts:,} accounts in vain"),
        _many("servers", "{servers:,} servers refused its logins"),
        Signal(
            "very_many",
            6,
            lambda tuning: exceeding(_multiple(tuning)) * ~pl.col("knocks") * ~pl.col("is_stale"),
            "far more than mistakes explain",
        ),
        Signal(
            "knocking",
            -2,
            pl.col("knocks") & ~_got_in,
            "other outsiders try this server too, and this one did not get in",
        ),
        Signal(
            "stale_password",
            -2.5,
            pl.col("is_stale"),
            "it retries one account slowly, as a person or a program with an old password does",
        ),
        Signal(
            "logins_work",
            -12,
            ramp(pl.col("worked") / _refused, 0.05, 0.15) * ramp(pl.col("worked"), 1, 3),
            "the same accounts got in {worked:,} times between the refusals",
        ),
        Signal(
            "gateway",
            -12,
            ramp(pl.col("users") / _accounts.clip(1), 0.5, 1) * (pl.col("users") >= 3),
            "{users:,} accounts logged in through it, as through a server that many people use",
        ),
    ),
)


class FailedLogins(ScoredDetector):
    name = "failed_logins"
    kinds = ("brute_force",)
    reads = (ACTIONS,)
    scorecard = FAILED_LOGINS

    def lacks(self, site: Site) -> str | None:
        return None if site.has_actions else NO_ACTIONS

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        # A computer whose own password is out of step is refused all day.
        is_person = ((account != "") & ~is_machine).fill_null(True)
        rows = shard[ACTIONS].filter(
            action.is_in(["login", "refusal", "challenge"]), is_person, detail != "http"
        )
        logins = rows.filter(action == "login").collect()
        # Kerberos asks everyone for proof. To give none is to have wanted only the name confirmed.
        is_answered = (action == "login").any().over("src_ip", "account")
        failures = rows.filter((action == "refusal") | ~is_answered).collect()
        if failures.is_empty():
            return NO_SUSPECTS
        refused = _count.filter(action == "refusal")
        in_minute = refused.sum().over(*_SUBJECT, "minute")
        found = (
            episodes(failures, _SUBJECT, HOUR)
            .with_columns(in_minute=in_minute)
            .group_by(*_SUBJECT, "episode")
            .agg(
                *active_minutes(),
                pl.min("first"),
                pl.max("last"),
                refused=refused.sum(),
                accounts=account.drop_nulls().n_unique(),
                servers=pl.col("dst_ip").filter(action == "refusal").n_unique(),
                busiest_minute=pl.max("in_minute"),
                members=pl.struct(_MEMBER),
            )
            .filter(_multiple(site.tuning) >= 0.7 * site.tuning.has_first_cut)
        )
        return _with_successes(found, logins).lazy() if found.height else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        rows = suspects.with_row_index().with_columns(inbound=~site.home.holds("src_ip"))
        tried = _members(rows.filter("inbound"), "index")
        shared = tried.filter(pl.col("src_ip").n_unique().over("dst_ip", "port") > 1)["index"]
        is_slow = (pl.col("busiest_minute") <= 6) & (pl.col("servers") <= 3) & (_accounts <= 1)
        return rows.with_columns(
            knocks=pl.col("index").is_in(shared.implode()), is_stale=is_slow & ~pl.col("inbound")
        ).drop("index")

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"logins on port {row['port']} from {row['first']:%F %R}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        scored = scored.with_row_index()
        pairs = _members(scored, "index").select("index", "dst_ip").unique()
        facts = scored.select("index", *_SUBJECT, "since", "until", "inbound", LOG_ODDS)
        stories = folded_stories(pairs.join(facts, on="index"), site)
        by_story = stories.partition_by("story", as_dict=True)
        for story, (source_kind, subject) in subjects(stories).items():
            own = by_story[story,].select("index", "dst_ip")
            rows = scored.join(own, on="index", how="semi")
            yield _finding(rows, own, source_kind, subject, site.tuning)


def _members(rows: pl.DataFrame, key: str, column: str = "members") -> pl.DataFrame:
    return rows.select(key, column).explode(column, empty_as_null=False).unnest(column)


def _with_successes(found: pl.DataFrame, logins: pl.DataFrame) -> pl.DataFrame:
    """Add what `worked` among the refusals, how many `users` got in, and the logins `fallen`."""
    logins = of_hosts(logins.lazy(), found["src_ip"].unique()).collect()
    logins = logins.with_columns(ever=pl.min("first").over("src_ip", "account", "port"))
    tried = _members(found, "episode").select("episode", "account", is_tried=True).unique()
    spans = found.select(
        *_SUBJECT,
        "episode",
        began="first",
        ended="last",
        targets=pl.col("members").list.eval(pl.element().struct["dst_ip"].unique()),
        is_spray=(_accounts > 1) | (pl.col("servers") > 1),
    )
    first, last, began, ended = (pl.col(it) for it in ("first", "last", "began", "ended"))
    near = (
        logins.join(spans, on=_SUBJECT)
        .filter(last >= began - _SOON, first <= ended + _SOON)
        .join(tried, on=["episode", "account"], how="left", nulls_equal=True)
    )
    is_tried = pl.col("is_tried").fill_null(False)
    is_target = pl.col("targets").list.contains(pl.col("dst_ip"))
    # A spray can find a password at its first try. Some servers do not repeat the account's name.
    is_guessed = (is_tried & is_target) | pl.col("is_spray") | (is_target & account.is_null())
    successes = near.group_by("episode").agg(
        worked=_count.filter(is_tried & (first < ended)).sum(),
        users=account.drop_nulls().n_unique(),
        fallen=pl.struct(_MEMBER).filter(is_guessed & (pl.col("ever") >= began)),
    )
    return (
        found.join(successes, on="episode", how="left")
        .with_columns(pl.col("worked", "users").fill_null(0), pl.col("fallen").fill_null([]))
        .drop("episode")
    )


def _finding(
    rows: pl.DataFrame, own: pl.DataFrame, source_kind: str, subject: str, tuning: Tuning
) -> Finding:
    tries = _members(rows, "index").join(own, on=["index", "dst_ip"], how="semi")
    fallen = _members(rows.filter(pl.col(LOG_ODDS) >= 0), "index", "fallen")
    sources, targets = ranked(tries, "src_ip"), ranked(tries.vstack(fallen), "dst_ip")
    start, end = tries.vstack(fallen).select(pl.min("first"), pl.max("last")).row(0)
    (tried, _), (taken, evidence) = accounts_of(tries), accounts_of(fallen)
    row = worst(rows, "src_ip", "port", "since")
    is_spray = any(row[f"failed_logins.many_{it}"] for it in ("accounts", "servers"))
    who = f"{sources}, from outside," if are_outsiders(source_kind) else str(sources)
    whom = f" as {listed(tried, 2)}" if tried else ""
    outcome = "None was seen to succeed."
    if fallen.height:
        by = f"{to_text(fallen.sort('first', 'src_ip')['src_ip'][0])} got in"
        outcome = f"{by} as {listed(taken)}." if taken else f"{by} after that."
    elif len(tried) == 1:
        evidence = accounts_of(tries)[1]
    facts = (
        *evidence,
        *([Evidence("accounts tried", listed(tried, 8))] if len(tried) > 1 else []),
        Evidence("a guess succeeded", "yes" if fallen.height else "not seen"),
    )
    verdict = raised_if(fallen.height > 0, FAILED_LOGINS.verdict(row, tuning, *facts))
    # Flows may tell the same story under this subject. Outcomes say more, so this one is kept.
    verdict["strength"] = 0.8 + 0.2 * verdict["strength"]
    ports = [service("tcp", port).removeprefix("TCP ") for port in tries["port"].unique().sort()]
    return Finding(
        kind="brute_force",
        subject=subject,
        start=start,
        end=end,
        sources=sources,
        targets=targets,
        flows=tries.height,  # Counted again later, by the selector.
        summary=f"{who} failed {counted(int(tries['count'].sum()), 'login')}{whom} on {targets}, "
        f"{listed(ports)}, in {duration_text((end - start).total_seconds())}, as in password "
        f"{'spraying' if is_spray else 'guessing'}. {outcome}",
        techniques=("T1110.003" if is_spray else "T1110.001", *["T1078"] * bool(fallen.height)),
        selector=selector_of(tries, sources, targets),
        **verdict,
    )
