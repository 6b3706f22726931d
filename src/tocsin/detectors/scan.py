"""Scans: a source that keeps trying ports or hosts with which it never gets to talk."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_CONNECTION_STATES, NO_SUSPECTS
from tocsin.detectors.scan_measurements import could_probe, suspected_scans
from tocsin.detectors.scan_signals import SCAN
from tocsin.detectors.scored import ScoredDetector, worst
from tocsin.detectors.story_grouping import accused, are_outsiders, folded_stories, subjects
from tocsin.detectors.tracing import Trace, trace
from tocsin.features.contacts import CONTACTS
from tocsin.features.home import is_ipv4
from tocsin.features.outcomes import is_icmp, is_tcp
from tocsin.features.roles import relays
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Chart, Evidence, Finding
from tocsin.records.selector import WITH_PORTS
from tocsin.records.wording import counted, duration_text, service

# An echo or a banner makes a try no miss, but it is still a part of the scan.
_drew_banner = is_tcp & (pl.col("dialogues") == 0) & (pl.col("midstream") == 0)
_is_try = (pl.col("probes") > 0) | is_icmp | _drew_banner
_TOTALS = ("failed", "refused", "probe_flags", "midstream")


class Scan(ScoredDetector):
    name = "scan"
    reads = (CONTACTS,)
    scorecard = SCAN

    def lacks(self, site: Site) -> str | None:
        if site.has_arp or site.has_connection_states:
            return None
        return super().lacks(site) or NO_CONNECTION_STATES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        scans = suspected_scans(shard, site)
        return scans.lazy() if scans.height else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        source = pl.col("src_ip")
        relaying = relays(store, suspects.filter(pl.col("port").is_in([25, 53]))["src_ip"])
        return suspects.join(
            relaying.with_columns(is_relay=True), on=["src_ip", "port"], how="left"
        ).with_columns(
            tried=pl.col("missed") + pl.col("reached"),
            inbound=~site.home.holds("src_ip") & (pl.col("at_home") > 0),
            is_ipv6=~is_ipv4(source),
            is_gateway=(source % 256).is_in([1, 254]),
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        if row["dst_ip"] is None:
            return f"hosts by {service(row['protocol'], row['port'])}"
        return f"ports of {to_text(row['dst_ip'])}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories, is_sweep = folded_stories(scored, site), pl.col("dst_ip").is_null()
        members = [stories.filter(is_sweep).drop("dst_ip"), stories.filter(~is_sweep).drop("port")]
        traces = trace(store, members, could_probe & _is_try, dots=True, totals=_TOTALS)
        by_story = stories.partition_by("story", as_dict=True)
        for story, (source_kind, subject) in subjects(stories).items():
            yield _finding(traces[story], by_story[story,], source_kind, subject, site)


def _finds_services(traced: Trace) -> bool:
    return traced.ports[0]["protocol"] in WITH_PORTS


def _summary(traced: Trace, is_vertical: bool, source_kind: str) -> str:
    has_ports = traced.ports[0]["port"] is not None
    tried = f"{traced.targets} {'on' if _finds_services(traced) else 'by'} {traced.port_names()}"
    if is_vertical:
        ports = counted(traced.port_count, "port" if has_ports else "IP protocol")
        tried = f"{ports} on {traced.targets}"
    # Rounded down, so that 100% means all.
    refused, failed = (
        100 * traced.totals[name] // traced.totals["flows"] for name in ("refused", "failed")
    )
    if refused >= 50:
        outcome = f"{refused}% of those tries were refused"
    elif failed >= 50:
        outcome = "most of those tries went unanswered"
    else:
        outcome = "no data passed where it got through"
    duration = duration_text(traced.seconds)
    return f"{accused(traced, source_kind)} tried {tried} in {duration}, and {outcome}."


def _finding(
    traced: Trace, rows: pl.DataFrame, source_kind: str, subject: str, site: Site
) -> Finding:
    is_vertical, totals = rows["dst_ip"].count() > 0, traced.totals
    facts = [
        Evidence("hosts tried", traced.targets.count),
        Evidence("ports tried", traced.port_count),
    ]
    if (flags := totals["probe_flags"]) is not None:
        facts.append(Evidence("TCP probes", traced.probe_style))
        if accepted := totals["flows"] - totals["failed"]:
            facts.append(Evidence("tries that got through", accepted))
    inside = "T1046" if is_vertical or _finds_services(traced) else "T1018"
    dots = tuple((time, port if is_vertical else host) for time, host, port in traced.dots)
    row = worst(rows, "since", "until", "src_ip", "dst_ip", "port", "protocol", "tried")
    return traced.finding(
        kind="scan",
        subject=subject,
        summary=_summary(traced, is_vertical, source_kind),
        techniques=("T1595.001" if are_outsiders(source_kind) else inside,),
        probe_flags=flags,
        chart=Chart(
            "A sample of the probes",
            "time",
            "port" if is_vertical else "last byte of the address",
            dots,
        ),
        **SCAN.verdict(row, site.tuning, *facts),
    )
