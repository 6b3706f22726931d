"""Data carried in pings, whose content is otherwise the same filler every time."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.scored import ScoredDetector, worst
from tocsin.detectors.timelines import spread_timeline
from tocsin.detectors.tracing import Trace, active_minutes, into_stories, trace
from tocsin.features.contacts import CONTACTS, totals
from tocsin.features.outcomes import (
    echo_size,
    has_changing_content,
    has_unlike_echoes,
    is_icmp,
    ping_size,
)
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import counted, duration_text, volume
from tocsin.verdict.scorecard import Scorecard, Signal, exceeding, log_ramp, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_BYTES = Option("icmp_tunnel.min_bytes", 500, "Bytes of data in a day's pings to one host.")

_MAX_PING = 150  # Bytes. Tools send 60 to 104 unless told otherwise.
_changing, _carried = pl.col("echo_data"), pl.col("carried")
_is_echo = is_icmp & pl.col("port").is_in([0, 8, 128, 129])
_is_large = pl.max_horizontal(ping_size, echo_size.fill_nan(0)) > _MAX_PING


def _if_content_changes(level: pl.Expr, tuning: Tuning) -> pl.Expr:
    return level * ramp(_changing / tuning[MIN_BYTES], 0.75, 1)


ICMP_TUNNEL = Scorecard(
    "icmp_tunnel",
    -10,
    (
        Signal(
            "carries_data",
            9,
            lambda tuning: reaching(_carried / tuning[MIN_BYTES]),
            "its pings had room for {carried:,} bytes that were no filler",
        ),
        Signal(
            "much",
            8,
            lambda tuning: exceeding(_carried / tuning[MIN_BYTES]),
            "more than time stamps and tokens take",
        ),
        Signal(
            "unlike_echoes",
            1.5,
            lambda tuning: _if_content_changes(has_unlike_echoes, tuning),
            "the echoes are not of their pings' size",
        ),
        Signal(
            "large_pings",
            1.5,
            lambda tuning: _if_content_changes(_is_large, tuning),
            "the pings are far larger than usual",
        ),
        Signal(
            "few_pings",
            -1,
            log_ramp(pl.col("src_packets"), 20, 1),
            "a test of a path sends a few pings of random content",
        ),
        # A shell polls with empty pings, so its output may be a small part of them.
        Signal(
            "mostly_filler",
            -7,
            ~has_changing_content & ~has_unlike_echoes,
            "most of what it sent was the usual filler, and came back unchanged in size",
        ),
        Signal(
            "monitor",
            -4,
            ramp(pl.col("hosts"), 2, 4),
            "it pings {hosts:,} hosts like this, as a monitor with a fresh token for each does",
        ),
    ),
)


class IcmpTunnel(ScoredDetector):
    name = "ICMP tunnel"
    kinds = ("exfiltration", "tunnel")
    reads = (CONTACTS,)
    scorecard = ICMP_TUNNEL

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        sums = totals("echo_data", "src_packets", "dst_packets", "src_bytes", "dst_bytes")
        # Where content is not seen, only size tells.
        by_size = pl.col("src_bytes") * (has_unlike_echoes & _is_large)
        return (
            shard.unmerged(CONTACTS)
            .filter(_is_echo)
            .group_by("src_ip", "dst_ip", "protocol", day=pl.col("minute") // DAY)
            .agg(*sums, *active_minutes())
            .with_columns(carried=pl.max_horizontal(_changing, by_size))
            .filter(_carried >= site.tuning.first_cut(MIN_BYTES))
        )

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        return suspects.with_columns(
            hosts=pl.col("dst_ip").n_unique().over("src_ip", "day"),
            stays_home=site.home.holds("src_ip") & site.home.holds("dst_ip"),
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"pings to {to_text(row['dst_ip'])}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(scored, ["src_ip"])
        by_story = stories.partition_by("story", as_dict=True)
        for story, traced in trace(store, [stories], _is_echo).items():
            yield _finding(traced, worst(by_story[story,], "day", "dst_ip"), site)


def _finding(traced: Trace, row: Mapping[str, Any], site: Site) -> Finding:
    pings, sent, changing = (traced.totals[it] for it in ("src_packets", "src_bytes", "echo_data"))
    oddity = "whose content kept changing" if changing else "unlike their echoes in size"
    facts = (
        Evidence("size of a ping", sent // max(pings, 1), "bytes", "60 to 104"),
        Evidence("came back", volume(traced.totals["dst_bytes"])),
    )
    return traced.finding(
        kind="tunnel" if row["stays_home"] else "exfiltration",
        subject=f"{traced.sources} icmp",
        summary=f"{traced.sources} sent {volume(changing or sent)} to {traced.targets} in "
        f"{counted(pings, 'ping')} {oddity}, in {duration_text(traced.seconds)}.",
        techniques=("T1095", "T1048.003"),
        chart=spread_timeline(traced, "src_bytes", "bytes of pings"),
        **ICMP_TUNNEL.verdict(row, site.tuning, *facts),
    )
