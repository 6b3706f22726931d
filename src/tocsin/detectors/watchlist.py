"""Matches against the user's threat intelligence feeds and watchlist."""

from collections.abc import Iterator

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS, Detector
from tocsin.detectors.dns_queries import (
    NO_QUERIES,
    facts_of,
    hourly_facts,
    stories_of,
    without_forwarders,
)
from tocsin.detectors.tracing import Trace, into_stories, trace
from tocsin.features.contacts import CONTACTS
from tocsin.features.messages import QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import DAY, HOUR, Shard, Store
from tocsin.intel.index import LISTING, OWN_FEED, Intel
from tocsin.intel.matching import ANSWER, FINGERPRINT, HOST, URL, look_ups, sightings, with_listings
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding, Hosts, Severity
from tocsin.records.selector import Selector
from tocsin.records.wording import counted, listed, volume

_MAX_LISTINGS, _MAX_NAMES = 5, 20  # In one finding.
_MAX_SHOWN_LENGTH = 80  # Of a description or a URL, in a summary.


def watchlist_detectors(intel: Intel) -> list[Detector]:
    by_host = [ListedHosts(intel), ListedDomains(intel)] if intel.has("network", "domain") else []
    by_event = [ListedRequests(intel)] if intel.has("domain", "url", "fingerprint") else []
    return [*by_host, *by_event]


class ListedHosts(Detector):
    """Flows from or to a listed address, or with a listed server name."""

    name = "watchlist"
    reads = (CONTACTS,)

    def __init__(self, intel: Intel) -> None:
        self._intel = intel

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        keys, intel = ("src_ip", "dst_ip", "name"), self._intel
        rows = shard.unmerged(CONTACTS).select(*keys, "minute", "first").collect()
        hits = pl.concat(
            with_listings(rows, column, look_up).with_columns(side=pl.lit(column))
            for column, look_up in zip(keys, (intel.addresses,) * 2 + (intel.names,), strict=True)
        )
        if hits.is_empty():
            return NO_SUSPECTS
        outward = (pl.col("side") != "src_ip").any().over(keys)
        return (
            hits.lazy()
            .group_by(*keys, "side", *LISTING, day=pl.col("minute") // DAY)
            .agg(since=pl.min("minute"), until=pl.max("minute"))
            .with_columns(outward=outward)
        )

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(suspects, ("src_ip", "outward"))
        by_story = stories.partition_by("story", as_dict=True)
        for story, traced in trace(store, [stories]).items():
            yield self._finding(traced, by_story[story,])

    def _finding(self, traced: Trace, calls: pl.DataFrame) -> Finding:
        outward, names = calls["outward"][0], calls.filter(side="name")["name"].unique().sort()
        are_all_named = calls["name"].is_in(names.implode()).fill_null(False).all()
        talked, flows = traced.totals["dialogues"], counted(traced.totals["flows"], "flow")
        if outward:
            what = f"{traced.sources} opened {flows} to {listed(list(names)) or traced.targets}"
        else:
            what = f"{traced.targets} received {flows} from {traced.sources}"
        return traced.finding(
            kind="watchlist",
            subject=f"{traced.sources} {'out' if outward else 'in'}",
            severity=Severity(Severity.LOW + outward + bool(talked)),
            strength=0.5,
            summary=f"{what}, {_where_listed(calls)}.",
            evidence=(
                *_listings(calls),
                Evidence("flows that were answered with data", talked),
                Evidence("sent", volume(traced.totals["src_bytes"])),
                Evidence("received", volume(traced.totals["dst_bytes"])),
            ),
            techniques=(),
            selector=traced.selector_by_name(list(names) if are_all_named else []),
            chart=traced.timeline("flows", "flows"),
        )


class ListedDomains(Detector):
    """DNS queries for a listed name, or that were answered with a listed address or name."""

    name = "watchlist of domains"
    kinds = ("watchlist",)

    def __init__(self, intel: Intel) -> None:
        self._intel, self._sightings = intel, sightings(intel)
        self.reads = (QUERIES, self._sightings)

    def lacks(self, site: Site) -> str | None:
        return None if site.has_queries or not self._intel.has("domain") else NO_QUERIES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        columns = ("src_ip", "dst_ip", "name", "minute", "first", "last", "count")
        asked = shard.unmerged(QUERIES).select(columns).collect()
        answered = shard.unmerged(self._sightings).filter(seen_as=ANSWER).collect()
        by_name = with_listings(asked, "name", self._intel.names)
        by_answer = with_listings(answered, "seen", self._intel.hosts)
        by_answer = by_answer.join(by_name, on=["src_ip", "name"], how="anti")
        if by_name.is_empty() and by_answer.is_empty():
            return NO_SUSPECTS
        # A query is counted once, however many feeds list it.
        count = pl.col("count") * pl.col("row").is_first_distinct()
        hits = pl.concat(
            rows.with_columns(count).select(*columns, *LISTING, by_answer=rows is by_answer)
            for rows in (by_name, by_answer)
        )
        return (
            hits.lazy()
            .group_by("src_ip", minute=pl.col("minute") // HOUR * HOUR)
            .agg(
                *hourly_facts("name"),
                by_answer=pl.all("by_answer"),
                names=pl.col("name").unique().sort().head(_MAX_NAMES),
                listings=pl.struct(*LISTING).unique().sort().head(_MAX_NAMES),
            )
        )

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for hours in stories_of(without_forwarders(suspects, []), ["src_ip"]):
            facts, names = facts_of(hours, "listed names"), hours["names"].explode().unique().sort()
            source, listings = facts["sources"], hours["listings"].explode().struct.unnest()
            what = f"{source} looked up {listed(list(names.drop_nulls()))}"
            if hours["by_answer"].all():
                what += f", which led to {listed(list(listings['indicator'].unique().sort()))}"
            yield Finding(
                kind="watchlist",
                subject=f"{source} dns",
                severity=Severity.MEDIUM,
                strength=0.5,
                summary=f"{what}, {_where_listed(listings)}.",
                evidence=(*_listings(listings), Evidence("queries", facts["flows"])),
                techniques=(),
                selector=Selector(
                    source.addresses, domains=tuple(names.drop_nulls().head(_MAX_NAMES))
                ),
                **facts,
            )


class ListedRequests(Detector):
    """HTTP and TLS events with a listed URL or fingerprint, or a listed host that no flow names."""

    name = "watchlist of requests"
    kinds = ("watchlist",)

    def __init__(self, intel: Intel) -> None:
        self._intel, self._sightings = intel, sightings(intel)
        self.reads = (CONTACTS, self._sightings)

    def lacks(self, site: Site) -> str | None:
        return None

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        rows = shard.unmerged(self._sightings).filter(pl.col("seen_as") != ANSWER).collect()
        if rows.is_empty():
            return NO_SUSPECTS
        channel, look_up = ["src_ip", "dst_ip", "name"], look_ups(self._intel)
        in_flows = shard.unmerged(CONTACTS).select(channel).join(rows.lazy(), channel, "semi")
        hits = []
        for seen_as in (URL, FINGERPRINT, HOST):
            seen = rows.filter(seen_as=seen_as)
            seen = seen.join(in_flows.collect(), channel, "anti") if seen_as == HOST else seen
            count = pl.col("count") * pl.col("row").is_first_distinct()
            hits.append(with_listings(seen, "seen", look_up[seen_as]).with_columns(count))
        return pl.concat(hits).lazy().with_columns(since="minute", until="minute")

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for hits in into_stories(suspects, ("src_ip", "seen_as")).partition_by("story"):
            yield self._finding(hits, site)

    def _finding(self, hits: pl.DataFrame, site: Site) -> Finding:
        source, seen_as = to_text(hits["src_ip"][0]), hits["seen_as"][0]
        # A ClientHello has one row for its JA3 and one for its JA4. Only JA4 has underscores.
        is_ja4 = pl.col("seen").str.contains("_") & (seen_as == FINGERPRINT)
        each = hits.group_by(is_ja4, "dst_ip", "minute").agg(pl.sum("count"))
        count = each.group_by("dst_ip", "minute").agg(pl.max("count"))["count"].sum()
        servers = hits.group_by("dst_ip").agg(pl.sum("count")).sort(-pl.col("count"), "dst_ip")
        targets = Hosts.of(*map(to_text, servers["dst_ip"]))
        is_exact = hits["is_exact"].any()
        best = hits.filter(is_exact=is_exact)
        seen = listed([_shorten(text) for text in best["seen"].unique().sort()])
        what = {
            URL: f"requested {seen}",
            HOST: f"asked {targets} for {seen}",
            FINGERPRINT: f"called {targets} with the TLS fingerprint {seen}",
        }[seen_as]
        # Harmless programs share fingerprints, and a masked value may have been another.
        is_high_confidence = seen_as != FINGERPRINT and is_exact
        is_inside = hits.select(site.home.holds("src_ip").any()).item() or not site.flows
        severity = (
            Severity.HIGH if is_high_confidence else Severity.MEDIUM if is_inside else Severity.LOW
        )
        masked = [] if hits["is_exact"].all() else [Evidence("not compared", "the values at ***")]
        link = "," if is_exact else ". The values at *** were not compared, but a URL like it is"
        first, last = hits.select(pl.min("first"), pl.max("last")).row(0)
        ports = tuple(hits["dst_port"].drop_nulls().unique().sort())
        return Finding(
            kind="watchlist",
            subject=f"{source} {seen_as}",
            severity=severity,
            strength=0.5,
            start=first,
            end=last,
            sources=Hosts.of(source),
            targets=targets,
            flows=int(count),
            summary=f"{source} {what}{link} {_where_listed(best)}.",
            evidence=(*_listings(hits), *masked, Evidence("times seen", int(count))),
            techniques=(),
            selector=Selector((source,), targets.complete, ports=ports[:_MAX_NAMES]),
        )


def _distinct(hits: pl.DataFrame) -> pl.DataFrame:
    columns = ("feed", "indicator", "description")
    described = hits.select(columns).with_columns(pl.col("description").fill_null(""))
    return described.unique().sort(columns)


def _where_listed(hits: pl.DataFrame) -> str:
    """`listed in feodo.csv (Emotet)`, or `on your watchlist`."""
    listings = _distinct(hits)
    if (feeds := listings["feed"].unique(maintain_order=True).to_list()) == [OWN_FEED]:
        return f"on {OWN_FEED}"
    description = next(filter(None, listings["description"]), "")
    return f"listed in {listed(feeds)}" + (f" ({_shorten(description)})" if description else "")


def _listings(hits: pl.DataFrame) -> list[Evidence]:
    return [
        Evidence(f"listed in {feed}", f"{indicator} ({description})" if description else indicator)
        for feed, indicator, description in _distinct(hits).head(_MAX_LISTINGS).rows()
    ]


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN_LENGTH else f"{text[: _MAX_SHOWN_LENGTH - 3]}..."
