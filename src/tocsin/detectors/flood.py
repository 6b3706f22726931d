"""Floods, counted per target: many packets that lead to no exchange of data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_CONNECTION_STATES, NO_SUSPECTS, is_host
from tocsin.detectors.flood_measurements import (
    SUBJECT,
    candidate_minutes,
    measure_bursts,
    packets_sent,
    trace_floods,
)
from tocsin.detectors.flood_signals import FLOOD, MANY_SOURCES, MIN_OUTAGE_PACKETS, MIN_OUTAGE_RATE
from tocsin.detectors.scored import ScoredDetector, raised_if, worst
from tocsin.detectors.timelines import spread_timeline
from tocsin.detectors.tracing import Trace, into_stories
from tocsin.features.contacts import CONTACTS
from tocsin.features.pressure import PRESSURE
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding
from tocsin.records.selector import WITH_PORTS
from tocsin.records.wording import counted, duration_text, service, volume
from tocsin.verdict.tuning import Tuning


class Flood(ScoredDetector):
    name = "flood"
    reads = (PRESSURE, CONTACTS)
    scorecard = FLOOD

    def lacks(self, site: Site) -> str | None:
        return None if site.has_connection_states else super().lacks(site) or NO_CONNECTION_STATES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        minutes = candidate_minutes(shard, site)
        return minutes.lazy() if minutes.height else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        return measure_bursts(suspects, site, store)

    def describe(self, row: Mapping[str, Any]) -> str:
        what = service(row["protocol"], row["port"]) + " replies" * row["unsolicited"]
        return f"{what} to {to_text(row['dst_ip'])}"

    def concerns(self, host: int) -> pl.Expr:
        return is_host(host, "dst_ip") | pl.col("hosts").list.contains(to_text(host))

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        is_steady = pl.col("is_steady")  # Report a rise in place of the steady level around it.
        scored = scored.filter(~is_steady | is_steady.all().over(SUBJECT))
        # Once the flooded port is known, unrelated failures in the same minutes are excluded.
        stories = into_stories(scored.with_columns(burst="story"), SUBJECT)
        by_story = stories.partition_by("story", as_dict=True)
        for story, traced in trace_floods(store, stories).items():
            row = worst(by_story[story,], "burst")
            yield _finding(_swap_sides(traced) if row["unsolicited"] else traced, row, site.tuning)


def _swap_sides(traced: Trace) -> Trace:
    """Swap sources and targets: in a reflection attack, the responders send the flood."""
    totals, selector = traced.totals, traced.selector
    return replace(
        traced,
        totals=totals | {"src_packets": totals["dst_packets"], "src_bytes": totals["dst_bytes"]},
        minutes=[row | {"src_packets": row["dst_packets"]} for row in traced.minutes],
        sources=traced.targets,
        targets=traced.sources,
        selector=replace(selector, sources=selector.targets, targets=selector.sources),
    )


def _what_was_sent(traced: Trace, sent: int, reflected: bool) -> str:
    protocol, port = traced.ports[0]["protocol"], traced.ports[0]["port"]
    where, is_spread = service(protocol, port), traced.port_count > 1
    if protocol not in WITH_PORTS:
        is_mixed = is_spread and not protocol.startswith("icmp")
        how = counted(traced.port_count, "IP protocol") if is_mixed else where
        return f"{counted(sent, 'packet')} to {traced.targets} by {how}"
    if is_spread and port is not None:
        where = counted(traced.port_count, f"{protocol.upper()} port")
    if reflected:
        return f"{counted(sent, 'unasked reply')} from {where} to {traced.targets}"
    kind = f"{traced.probe_style} packet" if traced.totals["probe_flags"] else "packet"
    return f"{counted(sent, kind)} to {traced.targets} on {where}"


def _finding(traced: Trace, row: Mapping[str, Any], tuning: Tuning) -> Finding:
    totals, sent, reflected, usual = (
        traced.totals,
        packets_sent(traced),
        row["unsolicited"],
        row["usual"],
    )
    rate = sent / max(traced.seconds, 1)
    direct = "T1499.001" if traced.ports[0]["protocol"] == "tcp" else "T1498.001"
    facts = [
        Evidence("rate", round(rate), "packets/s", round(usual / 60, 1) if usual else None),
        Evidence("sources", traced.sources.count),
    ]
    if totals["src_bytes"]:
        facts.insert(1, Evidence("volume", volume(totals["src_bytes"])))
    if not reflected and traced.sources.count >= max(MANY_SOURCES, 0.5 * totals["flows"]):
        facts.append(Evidence("source addresses", "most are used once, so probably forged"))
    is_outage = sent >= tuning[MIN_OUTAGE_PACKETS] or rate >= tuning[MIN_OUTAGE_RATE]
    return traced.finding(
        kind="flood",
        subject=f"{to_text(row['dst_ip'])} {row['protocol']}" + " replies" * reflected,
        summary=f"{traced.sources} sent {_what_was_sent(traced, sent, reflected)} "
        f"in {duration_text(traced.seconds)}.",
        techniques=("T1498.002" if reflected else direct,),
        packets=sent,
        chart=spread_timeline(traced, "src_packets", "packets"),
        **raised_if(is_outage, FLOOD.verdict(row, tuning, *facts)),
    )
