"""Episodes: one client's requests to one server, split at long pauses."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.story_grouping import folded_stories, subjects
from tocsin.features.contact_keys import MAX_FLOWS_KEYED
from tocsin.features.site import Site
from tocsin.features.web_requests import PAIR
from tocsin.records.address import PRIVATE, to_text, within
from tocsin.records.finding import Hosts
from tocsin.records.selector import Selector
from tocsin.records.wording import service

NO_REQUESTS = "the input has no HTTP requests"
EPISODE = (*PAIR, "episode")
_EPISODE_GAP = 30  # Minutes.
_MAX_PORTS = 50
_is_named = pl.col("host").str.contains(r"\.[a-z][a-z0-9-]*$").fill_null(False)

requests = pl.col("requests")
SPAN = (
    pl.min("first"),
    pl.max("last"),
    pl.min("minute").alias("since"),
    pl.max("minute").alias("until"),
)


def count(where: pl.Expr) -> pl.Expr:
    return requests.filter(where).sum()


def in_episodes(rows: pl.DataFrame, is_wanted: pl.Expr) -> pl.DataFrame:
    """Number the episodes of the pairs for which `is_wanted`, an aggregation, holds."""
    pairs = rows.lazy().group_by(PAIR).agg(wanted=is_wanted).filter("wanted").collect()
    if pairs.is_empty():
        return pl.DataFrame()
    rows = rows.join(pairs, on=PAIR, how="semi", nulls_equal=True).sort(*PAIR, "minute")
    starts = (pl.col("minute").diff().over(PAIR) > _EPISODE_GAP).fill_null(True)
    return rows.with_columns(episode=starts.cum_sum())


def with_direction(subjects: pl.DataFrame, site: Site) -> pl.DataFrame:
    """Add `inbound`, `outbound` and `is_named`, for which the rows have a `host`."""
    inbound = ~site.home.holds("src_ip") & site.home.holds("dst_ip")
    return subjects.with_columns(inbound=inbound, outbound=is_outbound(site), is_named=_is_named)


def is_outbound(site: Site) -> pl.Expr:
    # Between two public addresses, which one is at home may be a guess.
    is_high_confidence = within(pl.col("src_ip"), PRIVATE) | _is_named
    return site.home.holds("src_ip") & ~site.home.holds("dst_ip") & is_high_confidence


def has_company(is_trying: pl.Expr, min_outsiders: int) -> pl.Expr:
    """Whether at least that many external hosts try the server: Internet background noise."""
    return pl.col("src_ip").filter(is_trying).n_unique().over("dst_ip") >= min_outsiders


def describe(row: Mapping[str, Any]) -> str:
    server = f"{to_text(row['dst_ip'])} on {service('tcp', row['port'])}"
    return f"requests to {server} from {row['first']:%F %R}"


def extent(rows: pl.DataFrame) -> dict[str, Any]:
    """The hosts, times and selector of a finding about rows that count `requests`."""

    def ranked(side: str) -> Hosts:
        hosts = rows.group_by(side).agg(requests.sum()).sort(-requests, side)[side]
        return Hosts.of(*map(to_text, hosts))

    sources, targets = ranked("src_ip"), ranked("dst_ip")
    ports = tuple(rows["port"].drop_nulls().unique().sort())
    ports = ports if len(ports) <= _MAX_PORTS else ()
    return {
        "start": rows["first"].min(),
        "end": rows["last"].max(),
        "sources": sources,
        "targets": targets,
        # An upper bound, used to absorb other findings. The selector's flows are counted later.
        "flows": min(max(int(rows["requests"].sum()), 1), MAX_FLOWS_KEYED),
        "selector": Selector(sources.complete, targets.complete, ("tcp",), ports),
    }


def by_story(scored: pl.DataFrame, site: Site) -> Iterator[tuple[pl.DataFrame, str, str]]:
    """Each story's episodes, with its kind of source and its subject."""
    stories = folded_stories(scored, site)
    rows = stories.partition_by("story", as_dict=True)
    for story, (source_kind, subject) in subjects(stories).items():
        yield rows[story,], source_kind, subject
