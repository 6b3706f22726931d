"""A second look at the contacts behind a detector's stories, to say who, when and how much."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from tocsin.detectors.scatter_sample import MAX_POINTS, as_dots, sample_dots
from tocsin.detectors.story_spans import contacts_in, may_match, sources_of, spans_of
from tocsin.features.contact_keys import MAX_FLOWS_KEYED, contact_key, pack_keys
from tocsin.features.contacts import CHANNEL, CONTACTS, merges
from tocsin.features.grouping import Grouping, distinct, left_join, take
from tocsin.features.merging import MAX, MIN, SUM, Merge, merge_column
from tocsin.features.summary import DAY, Result, Shard, Store
from tocsin.records.address import covering, to_text
from tocsin.records.address_sets import pack_column
from tocsin.records.finding import MAX_HOSTS, MAX_HOSTS_LISTED, Chart, Finding, Hosts
from tocsin.records.flow import TcpFlag
from tocsin.records.selector import WITH_PORTS, Selector
from tocsin.records.wording import listed, probe_style, service

_TOTALS = merges(
    "first", "last", "flows", "failed", "refused", "empty", "dialogues", "lingering", "probe_flags",
    "src_packets", "dst_packets", "src_bytes", "dst_bytes", "size_sum", "size_squares", "echo_data",
    "midstream",
)  # fmt: skip
_EXTENT = {"count": SUM, "min": MIN, "max": MAX}
_MAX_LOOSE_TARGETS = 200_000
_MAX_PORTS_SELECTED, _MAX_PROTOCOLS_SELECTED = 50, 10
_SYN_ACK = TcpFlag.SYN | TcpFlag.ACK


Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Trace:
    """The contacts of one story, added up."""

    totals: dict[str, Any]  # The values of the contacts summary.
    sources: Hosts
    targets: Hosts
    ports: Rows  # Protocol, port, flows and src_packets, busiest first.
    port_count: int
    minutes: Rows  # The totals of some of the active minutes, in order.
    selector: Selector
    dots: list[tuple[float, int, int]]  # A sample: time, the target's last byte, and the port.
    contacts: bytes  # Their keys, unless they are too many.
    arp_requests: int

    @property
    def start(self) -> datetime:
        first: datetime = self.totals["first"]
        return first

    @property
    def end(self) -> datetime:
        last: datetime = self.totals["last"]
        return last

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()

    @property
    def probe_style(self) -> str:
        """For a story that has `probe_flags`."""
        totals = self.totals
        flags = totals["probe_flags"]
        # An ACK can also be the end of a handshake, but only of one that was answered.
        were_unanswered = flags == _SYN_ACK and totals["failed"] == totals["flows"]
        are_openings = were_unanswered or totals["src_packets"] == totals["flows"]
        return probe_style(flags, are_openings and not totals["midstream"])

    def port_names(self) -> str:
        """`TCP port 22 (SSH), ICMP and 2 more`."""
        names = [service(row["protocol"], row["port"]) for row in self.ports]
        return listed(names, total=self.port_count)

    def selector_by_name(self, names: Sequence[str]) -> Selector:
        """The selector, narrowed to the flows that asked for one of the names, if any are given."""
        if not names:
            return self.selector
        return replace(self.selector, domains=tuple(names), names_in="server_name")

    def timeline(self, value: str, label: str) -> Chart:
        points = tuple((60.0 * row["minute"], row[value]) for row in self.minutes)
        is_cut = sum(row["flows"] for row in self.minutes) < self.totals["flows"]
        minutes = f"its busiest {len(points)} minutes" if is_cut else "each minute"
        title = f"{label.capitalize()} in {minutes}"
        return Chart(title, "time", label, points, "bars", bar_width=60)

    def finding(self, **judgement: Any) -> Finding:
        """A finding with this story's hosts, times and size, unless `judgement` has others."""
        facts = {"start": self.start, "end": self.end, "flows": self.totals["flows"]}
        hosts = {"sources": self.sources, "targets": self.targets, "selector": self.selector}
        counted = {"contacts": self.contacts, "arp_requests": self.arp_requests, "is_traced": True}
        values: dict[str, Any] = facts | hosts | counted | judgement
        return Finding(**values)


def active_minutes() -> list[pl.Expr]:
    """Aggregations that give a suspect the `since` and `until` that stories need."""
    return [pl.min("minute").alias("since"), pl.max("minute").alias("until")]


def in_windows(rows: pl.LazyFrame, length: int) -> pl.LazyFrame:
    """Each row twice, in a `window` of two staggered sets, so that no edge halves a short burst."""
    halves = pl.col("minute") * 2 // length
    return pl.concat(rows.with_columns(window=(halves + n) // 2 * 2 - n) for n in (0, 1))


def into_stories(suspects: pl.DataFrame, subject: Sequence[str], lull: int = DAY) -> pl.DataFrame:
    """Number the stories. Rows on one subject are one story, until it is quiet for `lull`.

    `since` and `until` are each row's first and last minute.
    """
    quiet = pl.col("since") - pl.col("until").cum_max().shift().over(subject)
    ordered = suspects.sort(*subject, "since", "until")
    return ordered.with_columns(story=(quiet > lull).fill_null(True).cum_sum())


@dataclass(frozen=True)
class UnkeyedStore:
    """A store whose traces leave out the keys of contacts, which only a state directory needs."""

    store: Store

    def map(
        self, work: Callable[[Shard], Result], only: pl.Series | None = None
    ) -> Iterable[Result]:
        return self.store.map(work, only)


def trace(
    store: Store,
    members: Sequence[pl.DataFrame],
    where: pl.Expr | None = None,
    dots: bool = False,
    totals: Iterable[str] = _TOTALS,
) -> dict[int, Trace]:
    """Add up each story's contacts, or those of them that meet `where`.

    `totals` names the values that are wanted besides the times, flows and packets sent.
    """
    values = merges("first", "last", "flows", "src_packets", *totals)
    is_keyed = not isinstance(store, UnkeyedStore)
    columns = (*CHANNEL, "minute", *values, *(("name", "outcome") if is_keyed else ()))
    spans = [spans_of(frame) for frame in members if frame.height]
    if not spans:
        return {}

    is_candidate = may_match(spans)

    def reduce(shard: Shard) -> dict[str, pl.DataFrame]:
        rows = contacts_in(spans, shard.unmerged(CONTACTS).filter(is_candidate), where, columns)
        if rows.is_empty():
            return {}
        minutes, sources = _sum_by_story(rows, values, "minute"), _volume_by_key(rows, "src_ip")
        tables = {
            "minutes": minutes,
            "all_sources": sources["story", "src_ip"],
            # No source spans two shards, so each can cut its own list.
            "sources": _rank_busiest(sources, "src_ip"),
            "targets": _volume_by_key(rows, "dst_ip"),
            "ports": _volume_by_key(rows, "protocol", "port"),
        }
        if is_keyed:
            tables["keys"] = _unless_too_many(rows, minutes).select("story", contact_key())
        if dots:
            tables["dots"] = sample_dots(as_dots(rows))
        return tables

    if not (
        tables := _combine_shards(filter(None, store.map(reduce, only=sources_of(spans))), values)
    ):
        return {}
    # These three are too long to become Python's rows.
    packed = {
        "keys": _packed_keys(tables.pop("keys")) if is_keyed else {},
        "sources": _packed_hosts(tables.pop("all_sources"), tables["sources"]),
        "targets": _packed_hosts(tables.pop("all_targets"), tables["targets"]),
    }
    by_story = {name: table.rows_by_key("story", named=True) for name, table in tables.items()}
    return {
        story: _build_trace(
            {name: rows.get(story, []) for name, rows in by_story.items()},
            {name: parts.get(story, b"") for name, parts in packed.items()},
        )
        for story in sorted(by_story["totals"])
    }


def _packed_keys(keys: pl.DataFrame) -> dict[int, bytes]:
    stories = Grouping(keys["story"].to_numpy())
    order, bounds = stories.order()
    parts = np.split(take(keys["key"].to_numpy(), order), bounds[1:-1])
    return dict(zip(stories.first(keys)["story"], map(pack_keys, parts), strict=False))


def _packed_hosts(addresses: pl.DataFrame, ranked: pl.DataFrame) -> dict[int, bytes]:
    """Only for the stories that have more hosts than are listed."""
    crowded = ranked.filter(pl.col("count") > MAX_HOSTS_LISTED)["story"]
    if crowded.is_empty():
        return {}
    parts = addresses.filter(pl.col("story").is_in(crowded.implode())).partition_by("story")
    return {part["story"][0]: pack_column(part.to_series(1)) for part in parts}


def _unless_too_many(rows: pl.DataFrame, minutes: pl.DataFrame) -> pl.DataFrame:
    """The rows of the stories that have few enough flows to be keyed."""
    if minutes["flows"].sum() <= MAX_FLOWS_KEYED:
        return rows
    totals = _sum_by_story(minutes, merges("flows"))
    large = totals.filter(pl.col("flows") > MAX_FLOWS_KEYED)["story"]
    return rows.filter(~pl.col("story").is_in(large.implode())) if len(large) else rows


def _lowest(hosts: pl.DataFrame, key: str) -> pl.DataFrame:
    """Each story's addresses, up to the most that are kept."""
    hosts = hosts.select("story", key)
    if hosts.height <= MAX_HOSTS:
        return hosts
    return _first_of_each(hosts.sort(key), MAX_HOSTS)


def _first_of_each(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """Each story's first rows."""
    if rows.height <= count:
        return rows
    return rows.filter(Grouping(rows["story"].to_numpy()).places() < count)


def _combine_shards(
    shards: Iterable[dict[str, pl.DataFrame]], values: Mapping[str, Merge]
) -> dict[str, pl.DataFrame]:
    """The tables of whole stories, from each shard's share of them."""
    shares: dict[str, list[pl.DataFrame]] = defaultdict(list)
    for shard in shards:
        for name, table in shard.items():
            shares[name].append(table)
        # Shards name the same targets over and over, so their lists are added up as they come.
        if _has_doubled(shares["targets"], _MAX_LOOSE_TARGETS):
            shares["targets"] = [_volume_by_key(pl.concat(shares["targets"]), "dst_ip")]
        if _has_doubled(shares["all_sources"], MAX_HOSTS):
            shares["all_sources"] = [_lowest(pl.concat(shares["all_sources"]), "src_ip")]
        if "keys" in shares and _has_doubled(shares["keys"], MAX_FLOWS_KEYED):
            so_far = (pl.concat(shares[name]) for name in ("keys", "minutes"))
            shares["keys"] = [_unless_too_many(*so_far)]
    if not shares:
        return {}
    parts = {name: pl.concat(tables) for name, tables in shares.items()}
    minutes = _sum_by_story(parts["minutes"], values, "minute")
    busiest = _first_of_each(minutes.sort("flows", "minute", descending=True), MAX_POINTS)
    targets, ports = (
        _volume_by_key(parts["targets"], "dst_ip"),
        _volume_by_key(parts["ports"], "protocol", "port"),
    )
    tables = {
        "totals": _sum_by_story(minutes, values),
        "minutes": busiest.sort("minute"),
        "sources": _merge_rankings(parts["sources"]),
        "targets": _rank_busiest(targets, "dst_ip"),
        "ports": _rank_busiest(ports, "protocol", "port"),
        "protocols": _volume_by_key(ports, "protocol"),
        "all_sources": _lowest(parts["all_sources"], "src_ip"),
        "all_targets": _lowest(targets, "dst_ip"),
    }
    if "keys" in parts:
        tables["keys"] = _unless_too_many(parts["keys"], minutes)
    if "dots" in parts:
        dots = sample_dots(parts["dots"]).with_columns(second=pl.col("first").dt.epoch("ms") / 1e3)
        tables["dots"] = dots["story", "second", "host", "port"].sort("second", "host", "port")
    return tables


def _has_doubled(tables: list[pl.DataFrame], min_rows: int) -> bool:
    """Whether the later tables have outgrown the first, so that it pays to reduce them all."""
    return sum(map(len, tables[1:])) > max(tables[0].height, min_rows)


def _sum_by_story(rows: pl.DataFrame, values: Mapping[str, Merge], *keys: str) -> pl.DataFrame:
    """A row for each story and key."""
    groups = Grouping(rows["story"].to_numpy(), *map(rows.get_column, keys))
    # A story's counts can outgrow the 32 bits that hold a minute's.
    totals = [
        pl.Series(name, groups.sum(rows[name]))
        if how is SUM
        else merge_column(rows[name], how, groups.of_row, groups.count)
        for name, how in values.items()
    ]
    return groups.first(rows[["story", *keys]]).hstack(totals)


def _volume_by_key(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return _sum_by_story(rows, merges("flows", "src_packets"), *keys)


def _rank_busiest(weighed: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """The busiest of each story, in order, each with the `count` and the range of them all."""
    extents = weighed.select("story", count=pl.lit(1, pl.Int64), min=keys[-1], max=keys[-1])
    return left_join(_busiest(weighed, *keys), _sum_by_story(extents, _EXTENT), ["story"])


def _busiest(weighed: pl.DataFrame, *keys: str) -> pl.DataFrame:
    ordered = weighed.sort(-pl.col("flows"), -pl.col("src_packets"), *keys)
    return _first_of_each(ordered, MAX_HOSTS_LISTED)


def _merge_rankings(sources: pl.DataFrame) -> pl.DataFrame:
    """One ranking from those of the shards, which differ in their lowest address."""
    whole = _sum_by_story(distinct(sources, "story", "min"), _EXTENT)
    return left_join(_busiest(sources.drop(_EXTENT), "src_ip"), whole, ["story"])


def _build_trace(story: dict[str, Rows], packed: dict[str, bytes]) -> Trace:
    sources = _hosts(story["sources"], "src_ip", packed["sources"])
    targets = _hosts(story["targets"], "dst_ip", packed["targets"])
    protocols = {row["protocol"]: row["flows"] for row in story["protocols"]}
    return Trace(
        totals=story["totals"][0],
        sources=sources,
        targets=targets,
        ports=story["ports"],
        port_count=story["ports"][0]["count"],
        minutes=story["minutes"],
        selector=Selector(
            sources=sources.complete or _prefix(story["sources"]),
            targets=targets.complete or _prefix(story["targets"]),
            protocols=tuple(sorted(protocols)) if len(protocols) <= _MAX_PROTOCOLS_SELECTED else (),
            ports=_port_numbers(story["ports"]),
        ),
        dots=[(row["second"], row["host"], row["port"]) for row in story.get("dots", ())],
        contacts=packed["keys"],
        arp_requests=protocols.get("arp", 0),
    )


def _hosts(ranked: Rows, column: str, packed: bytes) -> Hosts:
    return Hosts(tuple(to_text(row[column]) for row in ranked), ranked[0]["count"], packed)


def _prefix(ranked: Rows) -> tuple[str, ...]:
    """What selects a list of hosts that was cut: their prefix, if they have one."""
    prefix = covering(ranked[0]["min"], ranked[0]["max"])
    return (str(prefix),) if prefix and prefix.prefixlen else ()


def _port_numbers(ranked: Rows) -> tuple[int, ...]:
    """None, so selecting all, where they are many or some of the traffic has no port."""
    have_ports = all(row["protocol"] in WITH_PORTS and row["port"] is not None for row in ranked)
    if not have_ports or ranked[0]["count"] > _MAX_PORTS_SELECTED:
        return ()
    return tuple(sorted({row["port"] for row in ranked}))
