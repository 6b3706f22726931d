"""Generated domains: a host that works through made-up names, most of which nobody registered."""

from collections.abc import Iterator
from string import digits

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.lookups import (
    NO_QUERIES,
    RARE_CHARACTERS,
    asked_names,
    dns_queries,
    facts_of,
    hourly_facts,
    named,
    stories_of,
    without_forwarders,
)
from tocsin.features.contacts import of_hosts
from tocsin.features.messages import NO_SUCH_NAME, QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.selector import Selector
from tocsin.records.wording import counted, lasting

_HOUR, _DAY = ("src_ip", "day", "minute"), ("src_ip", "day")
_LEAST_RANDOM = {_HOUR: 10, _DAY: 20}  # Missing domains that look drawn at random.
# A day gives mail servers and file sharers time to meet dead domains, of which a third look random.
_LEAST_RANDOM_SHARE = {_HOUR: 0.0, _DAY: 0.6}
_LEAST_SHARE = 0.05  # Of all the host's domains. Whoever asks for thousands finds some dead.
_LEAST_MADE_UP = 25  # Missing domains of any look, or gibberish, if half of all the host's.
_REGISTRY_DOMAIN = r"^[^.]+\.([a-z]{2,3}\.)?[^.]+$"  # Not one that a cloud service hands out.

_missing, _random, _gibberish = pl.col("missing"), pl.col("random"), pl.col("gibberish")
_made_up, _domains = pl.col("made_up"), pl.col("domains")


class Dga(Detector):
    name = "dga"
    reads = (QUERIES,)

    def lacks(self, site: Site) -> str | None:
        return None if site.has_queries else NO_QUERIES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        measures = {
            "missing domains in an hour that look random": (_random, _LEAST_RANDOM[_HOUR]),
            "missing domains in an hour": (_missing, _LEAST_MADE_UP),
        }
        theirs = shard.derived(dns_queries).filter(is_host(host))
        fates = _fates(theirs.join(_looks(shard), on="name"), _HOUR)
        return closest(_tallies(fates, _HOUR), measures)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        if (hosts := _likely_hosts(shard)).is_empty():
            return NO_SUSPECTS
        theirs = of_hosts(shard.derived(dns_queries), hosts)
        queries = theirs.join(shard.derived(_looks), on="name").collect().lazy()
        fates = _fates(queries, _HOUR).collect().lazy()
        hours = _tallies(fates, _HOUR)
        days = _tallies(_fates(queries, _DAY), _DAY).filter(_is_generating(_DAY))
        suspect_hours = pl.concat(
            [hours.filter(_is_generating(_HOUR)), hours.join(days, on=_DAY, how="semi")]
        ).unique(_HOUR)
        made_up = queries.join(fates.filter(_made_up), on=[*_HOUR, "domain"], how="semi")
        examples = pl.col("domain").unique().sort().head(3)
        facts = made_up.group_by(_HOUR).agg(*hourly_facts("domain"), examples=examples)
        return suspect_hours.join(facts, on=_HOUR)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        return map(_finding, stories_of(without_forwarders(suspects, []), ["src_ip"]))


def _looks(shard: Shard) -> pl.LazyFrame:
    """The names under public domains, and whether each domain looks `random`, or even `gibberish`.

    Names under no public suffix are a search list's misses, or a browser's own probes.
    """

    def is_rare(text: pl.Expr, least_length: int, share: float) -> pl.Expr:
        length = text.str.len_chars()
        rare = text.str.count_matches(RARE_CHARACTERS)
        return (length >= least_length) & (rare >= share * length)

    domain, label = pl.col("domain"), pl.col("label")
    word = label.str.strip_chars(digits)  # People put a number before or after a word.
    names = shard.derived(asked_names).filter("is_public")
    domains = (
        names.select(domain.unique())
        .with_columns(label=domain.str.extract(r"^[^.]*", 0))
        .select(
            domain,
            random=is_rare(label, 5, 0.2),
            gibberish=is_rare(word, 7, 0.25) & domain.str.contains(_REGISTRY_DOMAIN),
        )
    )
    return names.join(domains, on="domain")


def _likely_hosts(shard: Shard) -> pl.Series:
    """The hosts with enough missing domains, or with gibberish in a quarter of their queries."""
    queries, looks = shard.derived(dns_queries), shard.derived(_looks)
    failed = named(queries.filter(pl.col("nonexistent") > 0), looks).collect().lazy()
    missing = [
        failed.group_by(window).agg(domains=pl.n_unique("domain")).filter(_domains >= least)
        for window, least in _LEAST_RANDOM.items()
    ]
    is_odd = pl.col("name").is_in(looks.filter(_gibberish).collect()["name"].implode())
    gibberish = (
        queries.select(*_HOUR, "count", made_up=pl.col("count") * is_odd)
        .group_by(_HOUR)
        .sum()
        .filter(_made_up >= _LEAST_MADE_UP, _made_up * 4 >= pl.col("count"))
    )
    hosts = pl.concat(rows.select("src_ip") for rows in (*missing, gibberish))
    return hosts.collect()["src_ip"].unique()


def _fates(queries: pl.LazyFrame, window: tuple[str, ...]) -> pl.LazyFrame:
    """Each domain that a host asked for in a window: whether it was `missing`, or `made_up`."""
    nonexistent = pl.sum("nonexistent")
    domains = queries.group_by(*window, "domain").agg(
        pl.first("random", "gibberish"),
        missing=(nonexistent > 0) & (nonexistent == pl.sum("answered")),
    )
    # A resolver that sinks every name, or whose answers are not seen, hides what is missing.
    is_mostly_gibberish = _gibberish.mean().over(window) >= 0.5
    return domains.with_columns(made_up=_missing | (_gibberish & is_mostly_gibberish))


def _tallies(fates: pl.LazyFrame, window: tuple[str, ...]) -> pl.LazyFrame:
    return fates.group_by(window).agg(
        pl.sum("missing", "made_up"),
        (_random & _missing).sum(),
        domains=pl.len(),
        random_share=(_random & _made_up).sum() / _made_up.sum(),
    )


def _is_generating(window: tuple[str, ...]) -> pl.Expr:
    are_random = (_random >= _LEAST_RANDOM[window]) & (_random * 2 >= _missing)
    are_most = (_made_up >= _LEAST_MADE_UP) & (_made_up * 2 >= _domains)
    is_generating = (are_random & (_missing >= _LEAST_SHARE * _domains)) | are_most
    return is_generating & (pl.col("random_share") >= _LEAST_RANDOM_SHARE[window])


def _finding(hours: pl.DataFrame) -> Finding:
    facts = facts_of(hours, "such domains")
    sums = hours.select(pl.sum("made_up", "missing", "domains"))
    made_up, missing, domains = sums.row(0)
    source, seconds = facts["sources"], (facts["end"] - facts["start"]).total_seconds()
    are_missing = missing >= _LEAST_RANDOM[_HOUR]
    what = (
        counted(missing, "unregistered domain")
        if are_missing
        else counted(made_up, "random-looking domain")
    )
    return Finding(
        kind="dga",
        subject=str(source),
        severity=Severity.MEDIUM,
        strength=strength(made_up, _LEAST_RANDOM[_HOUR]),
        summary=f"{source} looked up {what} in {lasting(seconds)}, as malware does in search of "
        "its server.",
        evidence=(
            Evidence("share of its domains", round(100 * made_up / domains), "%", "under 2"),
            Evidence("answered as missing", round(100 * missing / made_up), "%"),
            Evidence("examples", ", ".join(hours["examples"][0])),
        ),
        techniques=("T1568.002",),
        selector=Selector(
            source.addresses,
            facts["targets"].complete,
            ("tcp", "udp"),
            (53,),
            response_code=NO_SUCH_NAME if are_missing else None,
        ),
        **facts,
    )
