"""What the detectors that read DNS queries share."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from tocsin.detectors.tracing import into_stories
from tocsin.features.domains import with_domains
from tocsin.features.grouping import distinct, left_join
from tocsin.features.messages import QUERIES
from tocsin.features.summary import DAY, HOUR, Shard, minute_of
from tocsin.records.address import to_text
from tocsin.records.finding import Chart, Hosts
from tocsin.verdict.scorecard import LOG_ODDS

NO_QUERIES = "the input has no DNS queries"
# These make up under a tenth of written words, and a third or more of random or encoded strings.
RARE_CHARACTERS = r"[^a-il-pr-u.\-]"
_MAX_BARS = 360
_LOCAL_PORTS = (137, 5353, 5355)  # NetBIOS, mDNS and LLMNR, which are housekeeping.


def dns_queries(shard: Shard) -> pl.LazyFrame:
    """The unmerged queries to DNS proper, each with its `day`. Use it through `Shard.derived`."""
    is_local = pl.col("dst_port").is_in(_LOCAL_PORTS).fill_null(False)
    return shard.unmerged(QUERIES).filter(~is_local).with_columns(day=pl.col("minute") // DAY)


def asked_names(shard: Shard) -> pl.LazyFrame:
    """Each `name` of those queries once, with its domain. Use it through `Shard.derived`."""
    name = pl.col("name")
    names = distinct(shard.derived(dns_queries).select(name).collect(engine="in-memory"))
    wanted = names.filter(name.str.contains(".", literal=True), ~name.str.ends_with(".arpa"))
    return with_domains(wanted).lazy()


def named(queries: pl.LazyFrame, names: pl.LazyFrame) -> pl.LazyFrame:
    """The queries for some names, with those names' columns. Quicker than a join alone."""
    few = names.collect()
    if few.is_empty():
        queries = queries.clear()
    wanted = queries.filter(pl.col("name").is_in(few["name"].implode()))
    return left_join(wanted.collect(engine="in-memory"), few, ["name"]).lazy()


def hourly_facts(counted: str) -> list[pl.Expr]:
    """Aggregations of queries for a finding, whose chart counts new values of one column."""
    is_new = pl.col(counted).sort_by("first").is_first_distinct()
    return [
        pl.min("first"),
        pl.max("last"),
        pl.sum("count"),
        pl.col("dst_ip").unique().sort().alias("servers"),
        minute_of(pl.col("first")).sort().filter(is_new).alias("new_at"),
    ]


def without_forwarders(hours: pl.DataFrame, about: Sequence[str]) -> pl.DataFrame:
    """A resolver repeats what its client asked. Where the client is seen, it alone is accused."""
    asked = hours.select(*about, "minute", src_ip="servers", client="src_ip").explode("src_ip")
    forwarded = asked.filter(pl.col("src_ip") != pl.col("client"))
    return hours.join(forwarded, on=[*about, "minute", "src_ip"], how="anti")


def stories_of(hours: pl.DataFrame, subject: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Each story's hours, in order."""
    spans = hours.with_columns(since="minute", until=pl.col("minute") + HOUR - 1)
    yield from into_stories(spans, subject).partition_by("story")


def scored_stories(
    scored: pl.DataFrame, subject: Sequence[str]
) -> Iterator[tuple[dict[str, Any], pl.DataFrame]]:
    """Each story's highest row and its hours, from scored rows that hold a list of `hours`."""
    rows = scored.sort(-pl.col(LOG_ODDS), *subject, "day", pl.col("hours").list.len())
    hours = rows.select("hours").with_row_index("rank").explode("hours").unnest("hours")
    for story in stories_of(hours.unique([*subject, "minute"], keep="first"), subject):
        yield rows.drop("hours").row(story["rank"].sort()[0], named=True), story


def facts_of(hours: pl.DataFrame, label: str) -> dict[str, Any]:
    """The hosts, times, size and chart of a finding."""
    return {
        "start": hours["first"].min(),
        "end": hours["last"].max(),
        "sources": Hosts.of(to_text(hours["src_ip"][0])),
        "targets": Hosts.of(*map(to_text, hours["servers"].explode().unique().sort())),
        "flows": hours["count"].sum(),
        "chart": _chart(hours["new_at"].explode(), label),
    }


def _chart(minutes: pl.Series, label: str) -> Chart:
    first, last = minutes.sort()[[0, -1]]
    width, unit = (1, "minute") if last - first < _MAX_BARS else (HOUR, "hour")
    bars = (minutes // width * width * 60.0).value_counts().sort(minutes.name).rows()
    title = f"{label.capitalize()} in each {unit}"
    return Chart(title, "time", label, tuple(bars), "bars", bar_width=60 * width)
