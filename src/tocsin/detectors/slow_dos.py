"""Slow DoS (Slowloris): a server's sockets filled with requests that never finish."""

from collections.abc import Iterator

import polars as pl

from tocsin.detectors.detector import NO_SIZES, NO_SUSPECTS
from tocsin.detectors.scored import ScoredDetector, worst
from tocsin.detectors.tracing import active_minutes, in_windows, into_stories, trace
from tocsin.features.contacts import CHANNEL, CONTACTS, of_hosts, totals
from tocsin.features.roles import web_servers
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import counted, duration_text, service
from tocsin.verdict.scorecard import Scorecard, Signal, exceeding, ramp, reaching
from tocsin.verdict.tuning import Option

MIN_HELD = Option(
    "slow_flood.min_held", 100, "Connections opened to one server in two minutes and left idle."
)

_WINDOW = 2  # Minutes.
_idle_connections = pl.col("lingering")

SLOW_FLOOD = Scorecard(
    "slow_flood",
    -8,
    (
        Signal(
            "many_idle",
            9,
            lambda tuning: reaching(_idle_connections / tuning[MIN_HELD]),
            "opened {lingering:,} connections in two minutes, and held them with hardly any data",
        ),
        Signal(
            "very_many",
            8,
            lambda tuning: exceeding(_idle_connections / tuning[MIN_HELD]),
            "more than many servers can hold",
        ),
        Signal(
            "pool",
            -3,
            pl.col("from_home") & (pl.col("is_proxy") | ~pl.col("is_web")),
            "at home, programs keep pools of connections to databases, and proxies to web servers",
        ),
        Signal(
            "spares",
            -6,
            ramp(_idle_connections / pl.col("flows"), 0.6, 0.4),
            "it used most of its connections, so these may be a busy client's spares",
        ),
        Signal(
            "certificates",
            -6,
            ramp(pl.col("answer"), 2_000, 3_000) * ~pl.col("to_home"),
            "each got an answer of a certificate's size from outside, as a gateway's calls do",
        ),
    ),
)


class SlowDos(ScoredDetector):
    name = "slow flood"
    kinds = ("flood",)
    reads = (CONTACTS,)
    scorecard = SLOW_FLOOD

    def lacks(self, site: Site) -> str | None:
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        contacts, cut = shard.unmerged(CONTACTS), site.tuning.first_cut(MIN_HELD)
        idle = contacts.filter(_idle_connections > 0).group_by(CHANNEL).agg(_idle_connections.sum())
        if (busy := idle.filter(_idle_connections >= cut).collect()).is_empty():
            return NO_SUSPECTS
        theirs = of_hosts(contacts, busy["src_ip"])
        answer = (
            pl.col("dst_bytes").filter(_idle_connections > 0).sum() / _idle_connections.sum()
        ).alias("answer")
        return (
            in_windows(theirs.join(busy.lazy(), on=CHANNEL, how="semi"), _WINDOW)
            .group_by(*CHANNEL, "window")
            .agg(*totals("lingering", "flows"), answer, *active_minutes())
            .filter(_idle_connections >= cut)
        )

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        ports = site.tuning.known("web_server_ports")
        proxies = web_servers(store, suspects["src_ip"].unique(), ports)
        return suspects.with_columns(
            from_home=site.home.holds("src_ip"),
            to_home=site.home.holds("dst_ip"),
            is_proxy=pl.col("src_ip").is_in(proxies.implode()),
            is_web=pl.col("port").is_in(ports),
        )

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(scored, ("dst_ip", "port"))
        by_story = stories.partition_by("story", as_dict=True)
        for story, traced in trace(store, [stories]).items():
            row = worst(by_story[story,], "window", "src_ip")
            held, port = traced.totals["lingering"], service("tcp", row["port"])
            answer = Evidence("answer to each", round(row["answer"]), "bytes")
            yield traced.finding(
                kind="flood",
                subject=f"{traced.targets} slow {port}",
                summary=f"{traced.sources} held {counted(held, 'connection')} to {traced.targets} "
                f"on {port} open over {duration_text(traced.seconds)}, saying almost nothing.",
                techniques=("T1499.002",),
                chart=traced.timeline("lingering", "idle connections opened"),
                **SLOW_FLOOD.verdict(row, site.tuning, answer),
            )
