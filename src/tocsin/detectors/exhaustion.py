"""Slow connection exhaustion: a server's sockets filled with requests that never finish."""

from collections.abc import Iterator

import polars as pl

from tocsin.detectors.detector import NO_SIZES, Detector, closest, is_host, strength
from tocsin.detectors.tracing import active_minutes, in_windows, into_stories, trace
from tocsin.features.contacts import CHANNEL, CONTACTS, totals
from tocsin.features.roles import WEB_PORTS, web_servers
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.wording import counted, lasting, service

_WINDOW, _LEAST_HELD = 2, 100
_LARGE_ANSWER = 3_000  # Bytes.
_held = pl.col("lingering")


def _windows(shard: Shard) -> pl.LazyFrame:
    return (
        in_windows(shard.unmerged(CONTACTS).filter(_held > 0), _WINDOW)
        .group_by(*CHANNEL, "window")
        .agg(*totals("lingering"), *active_minutes())
    )


def _sure_stories(stories: pl.DataFrame, site: Site, store: Store) -> set[int]:
    """At home, programs keep pools of idle connections to databases, and proxies to web servers."""
    if stories.is_empty():
        return set()
    is_proxy = pl.col("src_ip").is_in(web_servers(store, stories["src_ip"].unique()).implode())
    is_pool = site.home.holds("src_ip") & (is_proxy | ~pl.col("port").is_in(WEB_PORTS))
    return set(stories.filter(~is_pool)["story"])


class Exhaustion(Detector):
    name = "slow flood"
    kinds = ("flood",)
    reads = (CONTACTS,)

    def lacks(self, site: Site) -> str | None:
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        label = f"idle connections opened to one server in {_WINDOW} minutes"
        return closest(_windows(shard).filter(is_host(host)), {label: (_held, _LEAST_HELD)})

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        return _windows(shard).filter(_held >= _LEAST_HELD)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(suspects, ("dst_ip", "port"))
        peaks = dict(stories.group_by("story").agg(pl.max("lingering")).rows())
        at_home = dict(stories.select("story", site.home.holds("dst_ip")).rows())
        sure = _sure_stories(stories, site, store)
        for story, traced in trace(store, [stories]).items():
            held, port = traced.totals["lingering"], service("tcp", traced.ports[0]["port"])
            if held * 2 < traced.totals["flows"]:  # A busy client's spare connections.
                continue
            # With answers the size of a certificate, a gateway's calls outside look the same.
            if traced.totals["dst_bytes"] > _LARGE_ANSWER * held and not at_home[story]:
                continue
            yield traced.finding(
                kind="flood",
                subject=f"{traced.targets} slow {port}",
                severity=Severity.MEDIUM if story in sure else Severity.LOW,
                strength=strength(held, _LEAST_HELD),
                summary=f"{traced.sources} held {counted(held, 'connection')} to {traced.targets} "
                f"on {port} open over {lasting(traced.seconds)}, saying almost nothing.",
                evidence=(
                    Evidence(f"opened in {_WINDOW} minutes", peaks[story], usual="under 10"),
                    Evidence("answer to each", round(traced.totals["dst_bytes"] / held), "bytes"),
                ),
                techniques=("T1499.002",),
                chart=traced.timeline("lingering", "idle connections opened"),
            )
