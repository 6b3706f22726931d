"""Data carried in pings, whose content is otherwise the same filler every time."""

from collections.abc import Iterator

import polars as pl

from tocsin.detectors.detector import Detector, closest, is_host, strength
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
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.wording import counted, lasting, volume

_LEAST_PINGS, _LEAST_BYTES = 20, 500
_SURE_BYTES = 2_000
_LARGEST_PING = 150  # Bytes. Tools send 60 to 104 unless told otherwise.

_pings, _changing = pl.col("src_packets"), pl.col("echo_data")
_is_echo = is_icmp & pl.col("port").is_in([0, 8, 128, 129])


class IcmpTunnel(Detector):
    name = "ICMP tunnel"
    kinds = ("exfiltration",)
    reads = (CONTACTS,)

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        label = "bytes of changing content in a day's pings to one host"
        return closest(_days(shard).filter(is_host(host)), {label: (_changing, _LEAST_BYTES)})

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        # A shell polls with empty pings, so its output may be a small part of them.
        carries_data = (_changing >= _LEAST_BYTES) & (has_changing_content | has_unlike_echoes)
        # Where content is not seen, only size tells.
        looks_so = has_unlike_echoes & (pl.max_horizontal(ping_size, echo_size) > _LARGEST_PING)
        return _days(shard).filter(_pings >= _LEAST_PINGS, carries_data | looks_so)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(suspects, ["src_ip"])
        changing = dict(stories.group_by("story").agg(_changing.sum()).rows())
        for story, traced in trace(store, [stories], _is_echo).items():
            yield _finding(traced, changing[story])


def _days(shard: Shard) -> pl.LazyFrame:
    sums = totals("echo_data", "src_packets", "dst_packets", "src_bytes", "dst_bytes")
    return (
        shard.unmerged(CONTACTS)
        .filter(_is_echo)
        .group_by("src_ip", "dst_ip", "protocol", day=pl.col("minute") // DAY)
        .agg(*sums, *active_minutes())
    )


def _finding(traced: Trace, changing: int) -> Finding:
    pings, sent = traced.totals["src_packets"], traced.totals["src_bytes"]
    carried = changing or sent
    oddity = "whose content kept changing" if changing else "unlike their echoes in size"
    # A monitor that pings many hosts may put a fresh token in each.
    sure = carried >= _SURE_BYTES and traced.targets.count <= 2
    return traced.finding(
        kind="exfiltration",
        subject=f"{traced.sources} icmp",
        severity=Severity.MEDIUM if sure else Severity.LOW,
        strength=strength(carried, _LEAST_BYTES),
        summary=f"{traced.sources} sent {volume(carried)} to {traced.targets} in "
        f"{counted(pings, 'ping')} {oddity}, in {lasting(traced.seconds)}.",
        evidence=(
            Evidence("size of a ping", sent // pings, "bytes", "60 to 104"),
            Evidence("came back", volume(traced.totals["dst_bytes"])),
        ),
        techniques=("T1095", "T1048.003"),
        chart=traced.timeline("src_bytes", "bytes of the pings begun"),
    )
