"""Contact with the addresses and domains that the user has listed as bad."""

from collections.abc import Iterator, Sequence

import polars as pl

from tocsin.detectors.detector import Detector
from tocsin.detectors.lookups import (
    NO_QUERIES,
    facts_of,
    hourly_facts,
    stories_of,
    without_forwarders,
)
from tocsin.detectors.tracing import Trace, active_minutes, into_stories, trace
from tocsin.features.contacts import CONTACTS
from tocsin.features.messages import QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard, Store
from tocsin.records.address import Prefix, within
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.selector import Selector, under
from tocsin.records.wording import counted, listed, volume


class ListedHosts(Detector):
    name = "watchlist"
    reads = (CONTACTS,)

    def __init__(self, addresses: Sequence[Prefix], domains: Sequence[str]) -> None:
        self._by_name = under(pl.col("name"), domains).fill_null(False)
        self._calls_out = within(pl.col("dst_ip"), addresses) | self._by_name
        self._calls_in = within(pl.col("src_ip"), addresses)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        return (
            shard.unmerged(CONTACTS)
            .filter(self._calls_out | self._calls_in)
            .group_by(
                "src_ip", "dst_ip", "name", day=pl.col("minute") // DAY, outward=self._calls_out
            )
            .agg(active_minutes())
        )

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(suspects, ("src_ip", "outward"))
        by_story = stories.partition_by("story", as_dict=True)
        for story, traced in trace(store, [stories]).items():
            yield self._finding(traced, by_story[story,])

    def _finding(self, traced: Trace, calls: pl.DataFrame) -> Finding:
        by_name = calls.filter(self._by_name)
        outward, names = calls["outward"][0], by_name["name"].unique().sort().to_list()
        talked, flows = traced.totals["dialogues"], counted(traced.totals["flows"], "flow")
        if outward:
            what = f"{traced.sources} opened {flows} to {listed(names) or traced.targets}"
        else:
            what = f"{traced.targets} received {flows} from {traced.sources}"
        return traced.finding(
            kind="watchlist",
            subject=f"{traced.sources} {'out' if outward else 'in'}",
            severity=Severity(Severity.LOW + outward + bool(talked)),
            strength=0.5,
            summary=f"{what}, on your watchlist.",
            evidence=(
                Evidence("flows that were answered with data", talked),
                Evidence("sent", volume(traced.totals["src_bytes"])),
                Evidence("received", volume(traced.totals["dst_bytes"])),
            ),
            techniques=(),
            selector=traced.selector_by_name(names if by_name.height == calls.height else []),
            chart=traced.timeline("flows", "flows"),
        )


class ListedDomains(Detector):
    name = "watchlist of domains"
    kinds = ("watchlist",)
    reads = (QUERIES,)

    def __init__(self, domains: Sequence[str]) -> None:
        self._domains = domains

    def lacks(self, site: Site) -> str | None:
        return None if site.has_queries else NO_QUERIES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        return (
            shard.unmerged(QUERIES)
            .filter(under(pl.col("name"), self._domains))
            .group_by("src_ip", "minute")
            .agg(*hourly_facts("name"), names=pl.col("name").unique().sort().head(20))
        )

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for hours in stories_of(without_forwarders(suspects, []), ["src_ip"]):
            facts, names = facts_of(hours, "listed names"), hours["names"].explode().unique().sort()
            source = facts["sources"]
            yield Finding(
                kind="watchlist",
                subject=f"{source} dns",
                severity=Severity.MEDIUM,
                strength=0.5,
                summary=f"{source} looked up {listed(names.to_list())}, on your watchlist.",
                evidence=(Evidence("queries", facts["flows"]),),
                techniques=(),
                selector=Selector(source.addresses, domains=tuple(names.head(20))),
                **facts,
            )
