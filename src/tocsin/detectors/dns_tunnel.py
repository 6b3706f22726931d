"""DNS tunnels: ever new names under one domain, with room in them or their answers for data."""

from collections.abc import Iterator, Mapping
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
    named,
    scored_stories,
    without_forwarders,
)
from tocsin.detectors.dns_tunnel_signals import (
    DNS_TUNNEL,
    MAX_REPEATS,
    MIN_HIGH_DATA,
    MIN_NAMES,
    MIN_ROOMY,
    multiple,
)
from tocsin.detectors.scored import ScoredDetector, raised_if
from tocsin.features.contacts import CONTACTS, of_hosts
from tocsin.features.grouping import frequent
from tocsin.features.messages import QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, gather
from tocsin.records.address import parse_networks, within
from tocsin.records.finding import Evidence, Finding
from tocsin.records.selector import Selector, under
from tocsin.records.wording import counted, duration_text, volume
from tocsin.verdict.scorecard import LOG_ODDS
from tocsin.verdict.tuning import Tuning

# Addresses, delegation, services and DNSSEC. The answers of other types have room for data.
_ORDINARY_TYPES = (1, 2, 6, 12, 28, 43, 48, 64, 65)
_ORDINARY_LENGTH = 12  # Characters before the domain.
_MAX_CLIENTS_APART = 4  # The busiest stands for a domain that more use.
_REVERSED_ADDRESS = r"^(\d{1,3}\.){4}|^([0-9a-f]\.){32}"  # What a block list is asked about.
# Services and mail policies have a "_" label. Active Directory and Kubernetes name their own
# members by long identifiers.
_LOOK_UP = rf"{_REVERSED_ADDRESS}|^_[a-z-]{{2,24}}\.|\._domainkey\.|\._msdcs\.|\.cluster\.local$"
# MD5, SHA-1 or SHA-256 in hex or base 32, before the name of a list.
_HASH = r"^([a-z0-9]{26}|[a-z0-9]{32}|[a-z0-9]{40}|[a-z0-9]{52})(\.[a-z_-]{1,12}){0,2}$"

_DAY = ("src_ip", "domain", "day")
_COUNTS = ("data", "roomy", "look_ups", "hashes", "unlisted_hashes", "characters")
_name, _domain, _client = pl.col("name"), pl.col("domain"), pl.col("src_ip")
_is_roomy = ~pl.col("query_type").is_in(_ORDINARY_TYPES)


class DnsTunnel(ScoredDetector):
    name = "dns_tunnel"
    reads = (QUERIES, CONTACTS)
    scorecard = DNS_TUNNEL

    def lacks(self, site: Site) -> str | None:
        return None if site.has_queries else NO_QUERIES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        """The hours of each suspect day. The day's own counts are in `whole_day`."""
        tuning = site.tuning
        cut = min(map(tuning.first_cut, (MIN_NAMES, MIN_ROOMY)))
        if (carriers := frequent(_carriers(shard).collect(), _DAY, "count", cut)).is_empty():
            return NO_SUSPECTS
        queries = carriers.lazy()
        days = _days(queries, tuning).filter(multiple(tuning) >= 0.75 * tuning.has_first_cut)
        if (suspect := days.collect()).is_empty():
            return NO_SUSPECTS
        whole_days = suspect.lazy().select(*_DAY, whole_day=pl.struct("names", *_COUNTS))
        hours = (
            queries.join(whole_days, on=_DAY, how="semi")
            .group_by(*_DAY, "minute")
            .agg(
                *hourly_facts("name"),
                pl.sum("answer_bytes"),
                ports=pl.col("dst_port").unique(),
                names=_name.n_unique(),
                characters=pl.col("length").filter(_name.is_first_distinct()).sum(),
                roomy=pl.col("count").filter(_is_roomy).sum(),
                example=_name.max(),
            )
        )
        is_listing = _name.str.contains(_REVERSED_ADDRESS) & ~_name.str.ends_with(".arpa")
        context = (
            of_hosts(shard.derived(dns_queries), suspect["src_ip"])
            .unique(["src_ip", "minute", "name"])
            .with_columns(is_listing=is_listing)
            .group_by("src_ip", "minute")
            .agg(all_names=pl.len(), listings=pl.sum("is_listing"))
        )
        return hours.join(context, on=["src_ip", "minute"]).join(whole_days, on=_DAY)

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        tuning, hours = site.tuning, without_forwarders(suspects, ["domain"])
        resolvers = (*site.home.prefixes, *parse_networks(tuning.known("public_resolvers")))
        vendors = tuning.known("vendor_domains") + tuning.known("cloud_domains")
        return (
            hours.with_columns(
                hours=pl.struct(pl.exclude("whole_day")),
                called=pl.col("example").is_in(_names_connected_to(hours["example"], store)),
                is_direct=pl.col("servers").list.eval(~within(pl.element(), resolvers)).list.all(),
            )
            .group_by(_DAY)
            .agg(
                "hours",
                pl.first("whole_day"),
                pl.sum("all_names", "listings"),
                pl.col("is_direct").all(),
                called_share=pl.mean("called"),
            )
            .unnest("whole_day")
            .with_columns(
                # Seen from a tunnel's server, its clients are a public resolver's many addresses.
                hosts=_client.filter(site.home.holds("src_ip")).n_unique().over("domain"),
                is_security=under(_domain, tuning.known("security_domains")),
                is_vendor=under(_domain, vendors),
            )
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"names under {row['domain'] or 'no domain'}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        is_busiest = _client == _client.sort_by(LOG_ODDS, "names", _client).last()
        told = scored.filter(
            ((_client.n_unique() <= _MAX_CLIENTS_APART) | is_busiest).over("domain")
        )
        for row, hours in scored_stories(told, ("src_ip", "domain")):
            yield _finding(row, hours, site.tuning)


def _carriers(shard: Shard) -> pl.LazyFrame:
    """The queries that could carry data, with each name's `length` before the domain and `data`."""
    head, length = pl.col("head"), pl.col("length")
    # Words, such as those of a name with a search suffix, are short and have few rare characters.
    has_long_run = head.str.contains(r"[^.\-]{24}")
    is_encoded = has_long_run | (head.str.count_matches(RARE_CHARACTERS) * 4 >= length)
    queries = shard.derived(dns_queries)
    roomy = queries.filter(_is_roomy).select(_name.unique()).collect()["name"].implode()
    is_long = _name.str.len_bytes() - _domain.str.len_bytes() > _ORDINARY_LENGTH
    before_domain = _name.str.strip_suffix(_domain).str.strip_suffix(".")
    names = (
        shard.derived(asked_names)
        .filter(is_long | _name.is_in(roomy))
        .collect()  # So that the costlier tests see only these few.
        .lazy()
        .filter(_name != _domain)
        .with_columns(head=before_domain.str.replace(_REVERSED_ADDRESS, ""))
        .with_columns(length=head.str.len_chars().cast(pl.Int64))
        .select(
            "name",
            "domain",
            "head",
            "length",
            data=(length - _ORDINARY_LENGTH).clip(0) * is_encoded,
        )
    )
    return named(queries, names).filter(_is_roomy | (pl.col("data") > 0))


def _days(queries: pl.LazyFrame, tuning: Tuning) -> pl.LazyFrame:
    """Each client's new names under a domain in a day, and what they could carry."""
    is_hash = pl.col("head").str.contains(_HASH)
    return (
        queries.group_by(*_DAY, "name")
        .agg(
            pl.sum("count", "nonexistent"),
            pl.first("data", "head", "length"),
            roomy=_is_roomy.any(),
        )
        .filter(pl.col("count") <= tuning[MAX_REPEATS])
        .with_columns(
            characters="length",
            look_ups=_name.str.contains(_LOOK_UP),
            hashes=is_hash,
            unlisted_hashes=is_hash & (pl.col("nonexistent") > 0),
        )
        .group_by(_DAY)
        .agg(pl.sum(*_COUNTS), names=pl.len())
    )


def _names_connected_to(names: pl.Series, store: Store) -> pl.Series:
    """The names that a connection then asked for. They are servers' names, and carry nothing."""
    if names.is_empty():
        return names.implode()
    wanted = _name.is_in(names.implode()) & (pl.col("port") != 53)
    called = gather(store, lambda shard: shard.unmerged(CONTACTS).filter(wanted).select("name"))
    return called["name"].implode()


def _finding(row: Mapping[str, Any], hours: pl.DataFrame, tuning: Tuning) -> Finding:
    facts, domain = facts_of(hours, "new names"), row["domain"]
    sums = hours.select(pl.sum("names", "characters", "roomy", "answer_bytes"))
    names, characters, roomy, answer_bytes = sums.row(0)
    source, seconds = facts["sources"], (facts["end"] - facts["start"]).total_seconds()
    where = f" under {domain}" if domain else ""
    evidence = (
        Evidence("length before the domain", characters // names, "characters", "3 to 20"),
        Evidence("TXT, NULL and like types", round(100 * roomy / facts["flows"]), "%"),
        Evidence("answers", volume(answer_bytes)),
        Evidence("example", hours["example"][0][-80:]),
    )
    return Finding(
        kind="dns_tunnel",
        subject=f"{source} {domain}",
        summary=f"{source} looked up {counted(names, 'different name')}{where} in "
        f"{duration_text(seconds)}, enough to carry {volume(characters)} out.",
        techniques=("T1071.004", "T1048.003"),
        selector=Selector(
            source.addresses,
            facts["targets"].complete,
            protocols=("tcp", "udp"),
            ports=tuple(hours["ports"].explode().drop_nulls().unique().sort()),
            domains=(domain,) if domain else (),
        ),
        **raised_if(
            row["data"] >= tuning[MIN_HIGH_DATA], DNS_TUNNEL.verdict(row, tuning, *evidence)
        ),
        **facts,
    )
