"""Password guessing: many short sessions, all alike, with one server or across many."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SIZES, NO_SUSPECTS
from tocsin.detectors.guessing_measurements import FTP, suspected_guessing, with_transfers
from tocsin.detectors.guessing_signals import BRUTE_FORCE
from tocsin.detectors.scored import ScoredDetector, worst
from tocsin.detectors.story_grouping import accused, folded_stories, subjects
from tocsin.detectors.tracing import Trace, trace
from tocsin.features.actions import ACTIONS
from tocsin.features.contacts import CONTACTS, is_bulky, size_spread, typical_size
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import counted, duration_text, service, volume

_port = pl.col("port")


class BruteForce(ScoredDetector):
    name = "brute_force"
    reads = (CONTACTS, ACTIONS)
    scorecard = BRUTE_FORCE

    def lacks(self, site: Site) -> str | None:
        if site.is_sampled:
            return "sampled packets do not show whole connections"
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        found = suspected_guessing(shard, site)
        return found.lazy() if found.height else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        inbound, client = ~site.home.holds("src_ip") & site.home.holds("dst_ip"), pl.col("src_ip")
        # Internet background noise: other external hosts try the same servers.
        has_company = client.filter("inbound").n_unique().over("dst_ip", "port") > 1
        return (
            with_transfers(suspects, store)
            .with_columns(
                inbound=inbound, is_back_end=_port.is_in(site.tuning.known("back_end_ports"))
            )
            .with_columns(knocks=pl.col("inbound") & has_company)
            .with_columns(pl.col("knocks").any().over(client, "port"))
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        server = "many servers" if (row["servers"] or 0) > 1 else to_text(row["dst_ip"])
        return f"sessions with {server} on {service(row['protocol'], row['port'])}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = folded_stories(scored, site)
        is_short = (pl.col("dialogues") > 0) & (~is_bulky() | (_port == FTP))
        traces = trace(store, [stories], is_short)
        by_story = stories.partition_by("story", as_dict=True)
        for story, (source_kind, subject) in subjects(stories).items():
            yield _finding(traces[story], by_story[story,], source_kind, subject, site)


def _finding(
    traced: Trace, rows: pl.DataFrame, source_kind: str, subject: str, site: Site
) -> Finding:
    totals, is_spray = traced.totals, "spray" in rows["shape"]
    size, spread = pl.DataFrame([totals]).select(a=typical_size(), b=size_spread()).row(0)
    deed = f"opened {counted(totals['dialogues'], 'short, similar session')} with"
    if (rows["shape"] == "commands").all():
        deed = f"sent {counted(totals['src_packets'], 'packet')}, and moved no file, to"
    facts = (
        Evidence("busiest minute", max(it["dialogues"] for it in traced.minutes), "sessions"),
        Evidence("typical session", volume(round(size))),
        Evidence("spread of sizes", round(100 * (2**spread - 1)), "%"),
    )
    row = worst(rows, "shape", "window", "src_ip", "dst_ip", "port", "protocol")
    return traced.finding(
        kind="brute_force",
        subject=subject,
        summary=f"{accused(traced, source_kind)} {deed} {traced.targets} "
        f"on {traced.port_names()} in {duration_text(traced.seconds)}, "
        f"as in password {'spraying' if is_spray else 'guessing'}.",
        techniques=("T1110.003",) if is_spray else ("T1110.001",),
        chart=traced.timeline("dialogues", "sessions"),
        **BRUTE_FORCE.verdict(row, site.tuning, *facts),
    )
