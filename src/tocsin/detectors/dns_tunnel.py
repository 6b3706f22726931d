"""DNS tunnels: ever new names under one domain, with room in them or their answers for data."""

from collections.abc import Iterator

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
from tocsin.detectors.vendors import has_trusted_name_servers, is_security_vendor
from tocsin.features.contacts import CONTACTS, of_hosts
from tocsin.features.messages import QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, frequent, gather
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.selector import Selector
from tocsin.records.wording import counted, lasting, volume

# Addresses, delegation, services and DNSSEC. The answers of other types have room for data.
_ORDINARY_TYPES = (1, 2, 6, 12, 28, 43, 48, 64, 65)
_LEAST_NAMES, _LEAST_ROOMY = 10, 40  # In a day.
_ORDINARY_LENGTH = 12  # Characters before the domain.
# Characters of encoded names beyond that length, in a day. Trackers and content networks put
# identifiers in names too, so it takes more where they are few among the host's other names.
_LEAST_DATA, _SURE_DATA, _HIGH_DATA = 800, 15_000, 75_000
_MAIN_SHARE = 0.3
_LONG_NAME, _LEAST_LONG_NAMES = 45, 80
_MOST_REPEATS = 8  # A name that carries data is not asked for again, or caches would answer.
_MOST_HOSTS = 4  # A domain that more hosts use like this is a product's look-up service.
# Block lists are asked about a reversed address; services and mail policies have a "_" label.
# Active Directory and Kubernetes name their own members by long identifiers.
_LOOK_UP = (
    r"^(\d{1,3}\.){4}|^([0-9a-f]\.){32}|^_[a-z-]{2,24}\.|\._domainkey\."
    r"|\._msdcs\.|\.cluster\.local$"
)

_DAY = ("src_ip", "domain", "day")
_name, _names, _data = pl.col("name"), pl.col("names"), pl.col("data")
_is_roomy = ~pl.col("query_type").is_in(_ORDINARY_TYPES)


class DnsTunnel(Detector):
    name = "dns_tunnel"
    reads = (QUERIES, CONTACTS)

    def lacks(self, site: Site) -> str | None:
        return None if site.has_queries else NO_QUERIES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        measures = {
            "characters of data in one domain's names in a day": (_data, _LEAST_DATA),
            "names of TXT, NULL and like types": (pl.col("roomy"), _LEAST_ROOMY),
        }
        return closest(_days(_carriers(shard).filter(is_host(host))), measures)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        queries = frequent(_carriers(shard).collect(), _DAY, "count", _LEAST_NAMES).lazy()
        days = (
            _days(queries)
            .filter(_names >= _LEAST_NAMES)
            .filter((_data >= _LEAST_DATA) | (pl.col("roomy") >= _LEAST_ROOMY))
            .collect()
        )
        if days.is_empty():
            return NO_SUSPECTS
        hours = (
            queries.join(days.lazy().select(*_DAY, day_data=_data, day_roomy="roomy"), on=_DAY)
            .group_by("src_ip", "domain", "minute")
            .agg(
                *hourly_facts("name"),
                pl.sum("answer_bytes"),
                pl.first("day_data", "day_roomy"),
                ports=pl.col("dst_port").unique(),
                names=_name.n_unique(),
                characters=pl.col("length").filter(_name.is_first_distinct()).sum(),
                roomy=pl.col("count").filter(_is_roomy).sum(),
                example=_name.max(),
            )
        )
        all_names = (
            of_hosts(shard.derived(dns_queries), days["src_ip"])
            .group_by("src_ip", "minute")
            .agg(all_names=_name.n_unique())
        )
        return hours.join(all_names, on=["src_ip", "minute"])

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        client = pl.col("src_ip")
        hours = without_forwarders(suspects, ["domain"]).with_columns(
            clients=client.n_unique().over("domain"),
            # Seen from a tunnel's server, its clients are a public resolver's many addresses.
            hosts=client.filter(site.home.holds("src_ip")).n_unique().over("domain"),
        )
        # The busiest stands for a domain that many use.
        busiest = client.sort_by(_names, client).last().over("domain")
        hours = hours.filter((pl.col("clients") <= _MOST_HOSTS) | (client == busiest))
        hours = hours.with_columns(called=pl.col("example").is_in(_called(hours["example"], store)))
        return map(_finding, stories_of(hours, ("src_ip", "domain")))


def _carriers(shard: Shard) -> pl.LazyFrame:
    """The queries that could carry data, with each name's `length` before the domain and `data`."""
    domain, head, length = pl.col("domain"), pl.col("head"), pl.col("length")
    # Words, such as those of a name with a search suffix, are short and have few rare characters.
    has_long_run = head.str.contains(r"[^.\-]{24}")
    is_encoded = has_long_run | (head.str.count_matches(RARE_CHARACTERS) * 4 >= length)
    queries = shard.derived(dns_queries)
    roomy = queries.filter(_is_roomy).select(_name.unique()).collect()["name"].implode()
    is_long = _name.str.len_bytes() - domain.str.len_bytes() > _ORDINARY_LENGTH
    names = (
        shard.derived(asked_names)
        .filter(is_long | _name.is_in(roomy))
        .collect()  # So that the costlier tests see only these few.
        .lazy()
        .filter(_name != domain, ~_name.str.contains(_LOOK_UP), ~is_security_vendor(domain))
        .with_columns(head=_name.str.strip_suffix(domain).str.strip_suffix("."))
        .with_columns(length=head.str.len_chars().cast(pl.Int64))
        .with_columns(data=(length - _ORDINARY_LENGTH).clip(0) * is_encoded)
        .select("name", "domain", "length", "data", trusted=has_trusted_name_servers(domain))
    )
    return named(queries, names).filter(_is_roomy | ((_data > 0) & ~pl.col("trusted")))


def _days(queries: pl.LazyFrame) -> pl.LazyFrame:
    """Each client's new names under a domain in a day, and what they could carry."""
    return (
        queries.group_by(*_DAY, "name")
        .agg(pl.sum("count"), _data.first(), roomy=_is_roomy.any())
        .filter(pl.col("count") <= _MOST_REPEATS)
        .group_by(_DAY)
        .agg(pl.sum("data", "roomy"), names=pl.len())
    )


def _called(names: pl.Series, store: Store) -> pl.Series:
    """The names that a connection then asked for. They are servers' names, and carry nothing."""
    if names.is_empty():
        return names.implode()
    wanted = _name.is_in(names.implode()) & (pl.col("port") != 53)
    called = gather(store, lambda shard: shard.unmerged(CONTACTS).filter(wanted).select("name"))
    return called["name"].implode()


def _severity(hours: pl.DataFrame) -> Severity:
    hosts, data, roomy = hours.select(pl.max("hosts", "day_data", "day_roomy")).row(0)
    names, characters, all_names = hours.select(pl.sum("names", "characters", "all_names")).row(0)
    is_unlike_a_tracker = (
        names >= _MAIN_SHARE * all_names
        or roomy >= _LEAST_NAMES
        or characters >= _LONG_NAME * max(names, _LEAST_LONG_NAMES)
        or data >= _SURE_DATA
    )
    are_servers = hours["called"].all() and data < _SURE_DATA
    if hosts > _MOST_HOSTS or are_servers or not is_unlike_a_tracker:
        return Severity.LOW
    return Severity.HIGH if data >= _HIGH_DATA else Severity.MEDIUM


def _finding(hours: pl.DataFrame) -> Finding:
    facts = facts_of(hours, "new names")
    domain, hosts, example = hours["domain", "hosts", "example"].row(0)
    sums = hours.select(pl.sum("names", "characters", "roomy", "answer_bytes"))
    names, characters, roomy, answer_bytes = sums.row(0)
    source, seconds = facts["sources"], (facts["end"] - facts["start"]).total_seconds()
    under = f" under {domain}" if domain else ""
    return Finding(
        kind="dns_tunnel",
        subject=f"{source} {domain}",
        severity=_severity(hours),
        strength=strength(names, _LEAST_ROOMY),
        summary=f"{source} looked up {counted(names, 'different name')}{under} in "
        f"{lasting(seconds)}, enough to carry {volume(characters)} out.",
        evidence=(
            Evidence("length before the domain", characters // names, "characters", "3 to 20"),
            Evidence("TXT, NULL and like types", round(100 * roomy / facts["flows"]), "%"),
            Evidence("answers", volume(answer_bytes)),
            Evidence("hosts here that do this", hosts),
            Evidence("example", example[-80:]),
        ),
        techniques=("T1071.004", "T1048.003"),
        selector=Selector(
            source.addresses,
            facts["targets"].complete,
            protocols=("tcp", "udp"),
            ports=tuple(hours["ports"].explode().drop_nulls().unique().sort()),
            domains=(domain,) if domain else (),
        ),
        **facts,
    )
