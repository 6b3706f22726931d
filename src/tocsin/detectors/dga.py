"""Generated domains: a host that works through made-up names, most of which nobody registered."""

from collections.abc import Iterator, Mapping
from string import digits
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.dns_queries import (
    NO_QUERIES,
    RARE_CHARACTERS,
    asked_names,
    dns_queries,
    facts_of,
    hourly_facts,
    scored_stories,
    without_forwarders,
)
from tocsin.detectors.scored import ScoredDetector
from tocsin.features.contacts import of_hosts
from tocsin.features.grouping import count_by, left_join, of_each_value
from tocsin.features.merging import SUM, merge_by_key
from tocsin.features.messages import NO_SUCH_NAME, QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.finding import Evidence, Finding
from tocsin.records.selector import Selector
from tocsin.records.wording import counted, duration_text
from tocsin.verdict.scorecard import Scorecard, Signal, log_ramp, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_RANDOM = Option("dga.min_random", 10, "Missing domains in an hour that look random.")
MIN_RANDOM_DAILY = Option("dga.min_random_daily", 20, "Missing domains in a day that look random.")
MIN_MADE_UP = Option(
    "dga.min_made_up", 25, "Missing domains of any look, or gibberish whatever the answers."
)

_HOUR, _DAY = ("src_ip", "day", "minute"), ("src_ip", "day")
_REGISTRY_DOMAIN = r"^[^.]+\.([a-z]{2,3}\.)?[^.]+$"  # Not one that a cloud service hands out.

_missing, _random, _gibberish = pl.col("missing"), pl.col("random"), pl.col("gibberish")
_made_up, _domains = pl.col("made_up"), pl.col("domains")
_is_day = pl.col("minute").is_null()


def _multiple(tuning: Tuning) -> pl.Expr:
    min_random = pl.when(_is_day).then(tuning[MIN_RANDOM_DAILY]).otherwise(tuning[MIN_RANDOM])
    return pl.max_horizontal(_random / min_random, _made_up / tuning[MIN_MADE_UP])


DGA = Scorecard(
    "dga",
    -8,
    (
        Signal(
            "made_up_domains",
            9,
            lambda tuning: reaching(_multiple(tuning)),
            "{made_up:,} of its {domains:,} domains do not exist or look drawn at random",
        ),
        Signal(
            "very_many",
            4,
            lambda tuning: log_ramp(_multiple(tuning), 2, 512),
            "far more than typing errors and dead links",
        ),
        Signal(
            "little_else",
            2.5,
            lambda tuning: ramp(_random / _domains, 0.5, 0.8) * ramp(_multiple(tuning), 0.5, 0.7),
            "it asks for little but random names that nobody registered",
        ),
        Signal(
            "dead_links",
            -6,
            pl.min_horizontal(
                ramp(_random / _missing.clip(1), 0.55, 0.35), ramp(_made_up / _domains, 0.55, 0.35)
            ),
            "most of them look like words, and most of its other domains exist",
        ),
        Signal(
            "few_among_many",
            -6,
            ramp(_made_up / _domains, 0.06, 0.03),
            "whoever asks for so many domains finds some dead",
        ),
        Signal(
            "a_days_dead",
            -6,
            ramp(pl.col("random_share"), 0.65, 0.45) * _is_day,
            "a day gives mail servers and file sharers time to meet this many dead domains",
        ),
    ),
)


class Dga(ScoredDetector):
    name = "dga"
    reads = (QUERIES,)
    scorecard = DGA

    def lacks(self, site: Site) -> str | None:
        return None if site.has_queries else NO_QUERIES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        """A row for each hour, and for each day with no `minute`, with the facts of its `hours`."""
        tuning = site.tuning
        if (hosts := _likely_hosts(shard, tuning)).is_empty():
            return NO_SUSPECTS
        theirs = of_hosts(shard.derived(dns_queries), hosts)
        queries = theirs.join(shard.derived(_looks), on="name").collect().lazy()
        outcomes = _domain_outcomes(queries, _HOUR).collect().lazy()
        hours = _tallies(outcomes, _HOUR)
        made_up = queries.join(outcomes.filter(_made_up), on=[*_HOUR, "domain"], how="semi")
        examples = pl.col("domain").unique().sort().head(3)
        facts = made_up.group_by(_HOUR).agg(*hourly_facts("domain"), examples=examples)
        told = hours.join(facts, on=_HOUR).select(*_HOUR, hours=pl.struct(pl.all()))
        windows = (
            tallies.join(told.group_by(window).agg("hours"), on=window)
            for window, tallies in (
                (_HOUR, hours),
                (_DAY, _tallies(_domain_outcomes(queries, _DAY), _DAY)),
            )
        )
        return pl.concat(windows, how="diagonal").filter(
            _multiple(tuning) >= 0.7 * tuning.has_first_cut
        )

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        hours = suspects.select("hours").explode("hours").unnest("hours")
        own = without_forwarders(hours, [])
        days = suspects.filter(_is_day).join(own, on=_DAY, how="semi")
        return days.vstack(suspects.join(own, on=_HOUR, how="semi"))

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"the domains of {'a day' if row['minute'] is None else 'an hour'}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for row, hours in scored_stories(scored, ["src_ip"]):
            yield _finding(row, hours, site.tuning)


def _looks(shard: Shard) -> pl.LazyFrame:
    """The names under public domains, and whether each domain looks `random`, or even `gibberish`.

    Names under no public suffix are a search list's misses, or a browser's own probes.
    """

    def is_rare(text: pl.Expr, min_length: int, share: float) -> pl.Expr:
        length = text.str.len_chars()
        rare = text.str.count_matches(RARE_CHARACTERS)
        return (length >= min_length) & (rare >= share * length)

    domain = pl.col("domain")
    label = domain.str.splitn(".", 2).struct[0]
    word = label.str.strip_chars(digits)  # People put a number before or after a word.
    return of_each_value(
        shard.derived(asked_names).filter("is_public").collect(engine="in-memory"),
        ["domain"],
        random=is_rare(label, 5, 0.2),
        gibberish=is_rare(word, 7, 0.25) & domain.str.contains(_REGISTRY_DOMAIN),
    ).lazy()


def _likely_hosts(shard: Shard, tuning: Tuning) -> pl.Series:
    """The hosts with enough missing domains, or with gibberish in a quarter of their queries."""
    queries, looks = shard.derived(dns_queries), shard.derived(_looks)
    failed = queries.filter(pl.col("nonexistent") > 0).select(*_HOUR, "name").collect()
    found = [failed[["src_ip"]].clear()]
    if failed.height:
        failed = left_join(failed, looks.select("name", "domain").collect(), ["name"]).drop_nulls()
        for window, minimum in ((_HOUR, MIN_RANDOM), (_DAY, MIN_RANDOM_DAILY)):
            missing = count_by(failed, window, "domains", of="domain")
            found.append(missing.filter(_domains >= tuning.first_cut(minimum)))
    if len(odd_names := looks.filter(_gibberish).collect()["name"]):
        made_up = pl.col("count") * pl.col("name").is_in(odd_names.implode())
        counts = queries.select(*_HOUR, "count", made_up=made_up).collect(engine="in-memory")
        hours = merge_by_key(counts, _HOUR, {"count": SUM, "made_up": SUM})
        is_much = _made_up >= tuning.first_cut(MIN_MADE_UP)
        found.append(hours.filter(is_much, _made_up * 4 >= pl.col("count")))
    return pl.concat(rows["src_ip"] for rows in found).unique()


def _domain_outcomes(queries: pl.LazyFrame, window: tuple[str, ...]) -> pl.LazyFrame:
    """Each domain that a host asked for in a window: whether it was `missing`, or `made_up`."""
    nonexistent = pl.sum("nonexistent")
    domains = queries.group_by(*window, "domain").agg(
        pl.first("random", "gibberish"),
        missing=(nonexistent > 0) & (nonexistent == pl.sum("answered")),
    )
    # A resolver that sinks every name, or whose answers are not seen, hides what is missing.
    is_mostly_gibberish = _gibberish.mean().over(window) >= 0.5
    return domains.with_columns(made_up=_missing | (_gibberish & is_mostly_gibberish))


def _tallies(outcomes: pl.LazyFrame, window: tuple[str, ...]) -> pl.LazyFrame:
    return outcomes.group_by(window).agg(
        pl.sum("missing", "made_up"),
        (_random & _missing).sum(),
        domains=pl.len(),
        random_share=(_random & _made_up).sum() / _made_up.sum(),
    )


def _finding(row: Mapping[str, Any], hours: pl.DataFrame, tuning: Tuning) -> Finding:
    facts = facts_of(hours, "such domains")
    sums = hours.select(pl.sum("made_up", "missing", "domains"))
    made_up, missing, domains = sums.row(0)
    source, seconds = facts["sources"], (facts["end"] - facts["start"]).total_seconds()
    are_missing = missing >= min(tuning[MIN_RANDOM], made_up / 2)
    what = (
        counted(missing, "unregistered domain")
        if are_missing
        else counted(made_up, "random-looking domain")
    )
    evidence = (
        Evidence("share of its domains", round(100 * made_up / domains), "%", "under 2"),
        Evidence("answered as missing", round(100 * missing / made_up), "%"),
        Evidence("examples", ", ".join(hours["examples"][0])),
    )
    return Finding(
        kind="dga",
        subject=str(source),
        summary=f"{source} looked up {what} in {duration_text(seconds)}, as malware does "
        "in search of its server.",
        techniques=("T1568.002",),
        selector=Selector(
            source.addresses,
            facts["targets"].complete,
            ("tcp", "udp"),
            (53,),
            response_code=NO_SUCH_NAME if are_missing else None,
        ),
        **DGA.verdict(row, tuning, *evidence),
        **facts,
    )
