"""Other tools' alarms: Suricata's alerts and Zeek's notices, as signals on hosts and channels."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS, has_rows
from tocsin.detectors.scored import ScoredDetector
from tocsin.detectors.tracing import into_stories
from tocsin.features.conversations import ALERTS
from tocsin.features.grouping import distinct
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard, Store, minute_of
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding, Hosts
from tocsin.records.selector import Selector
from tocsin.records.wording import counted
from tocsin.verdict.scorecard import LOG_ODDS, Scorecard, Signal, log_ramp
from tocsin.verdict.tuning import Tuning

_MAX_LISTED = 5  # Signatures, as evidence.
_INFECTION, _ATTACK, _DOUBT, _NOTE = 1.0, 0.75, 0.25, 0.05
_alarm = pl.col("alarm")

SCORECARD = Scorecard(
    "signature",
    -3.0,
    (
        Signal("infection", 5.0, _alarm >= _INFECTION, "a rule for malware matched"),
        Signal("attack", 3.5, pl.col("attacks") > 0, "a rule for an attack or an exploit matched"),
        Signal("doubt", 1.0, _alarm >= _DOUBT, "a rule for suspect traffic matched"),
        Signal(
            "several_rules",
            3.0,
            log_ramp(pl.col("doubts"), 1, 5),
            "{doubts} different rules for suspect traffic matched",
        ),
        Signal(
            "from_outside",
            -5.0,
            ~pl.col("at_home"),
            "the sender is outside, and the Internet tries such things on everyone",
        ),
    ),
)


def _alarms(shard: Shard, tuning: Tuning) -> pl.LazyFrame:
    """Each row with an `alarm` from 0 to 1. A rule's class says more than its priority does."""
    text = pl.concat_str("category", "signature", separator=" ", ignore_nulls=True)
    text, severity = text.str.to_lowercase(), pl.col("severity")
    alarm = (
        pl.when(text.str.contains_any(tuning.known("alert_note_words")))
        .then(_NOTE)
        .when(text.str.contains_any(tuning.known("alert_policy_words")))
        .then(pl.when(severity <= 2).then(_DOUBT).otherwise(_NOTE))
        .when(text.str.contains_any(tuning.known("alert_infection_words")))
        .then(_INFECTION)
        .when(severity == 1)
        .then(_ATTACK)
        .when(severity == 2)
        .then(_DOUBT)
        .otherwise(_NOTE)
    )
    return shard.unmerged(ALERTS).with_columns(alarm=alarm)


def on_channels(shard: Shard, calls: pl.DataFrame, tuning: Tuning) -> pl.DataFrame:
    """The worst `alarm` on each `channel` of the calls, with its `signature`."""
    if not has_rows(shard, ALERTS):
        return pl.DataFrame(schema={"channel": pl.UInt64, "alarm": float, "signature": str})
    ends = ["src_ip", "dst_ip", "port"]
    alarms = _alarms(shard, tuning).select(*ends, "alarm", "signature")
    return (
        distinct(calls.select(*ends, channel="way"))
        .lazy()
        .join(alarms, on=ends)
        .group_by("channel")
        .agg(_alarm.max(), pl.col("signature").sort_by(-_alarm, "signature").first())
        .collect()
    )


class Signatures(ScoredDetector):
    """All of one host's alarms are one incident. The Internet's on one host are one too."""

    name = "signature"
    scorecard = SCORECARD
    reads = (ALERTS,)

    def lacks(self, site: Site) -> str | None:
        return None

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        return _alarms(shard, site.tuning) if has_rows(shard, ALERTS) else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        at_home = site.home.holds("src_ip") | ~site.home.holds("dst_ip")
        rows = suspects.with_columns(
            at_home=at_home,
            host=pl.when(at_home).then("src_ip").otherwise("dst_ip"),
            since=minute_of(pl.col("first")),
            until=minute_of(pl.col("last")),
        )
        stories = into_stories(rows, ["host", "at_home"], DAY)
        stories = stories.sort(-_alarm, "signature", "first", "src_ip", "dst_ip", "port")
        return stories.group_by("story", maintain_order=True).agg(
            pl.first("host", "at_home", "src_ip", "alarm", "tool"),
            pl.min("first"),
            pl.max("last"),
            pl.sum("alerts"),
            attacks=(_alarm == _ATTACK).sum(),
            doubts=pl.col("signature").filter(_alarm >= _DOUBT).n_unique(),
            signatures=pl.col("signature").unique(maintain_order=True),
            sources=pl.col("src_ip").unique(maintain_order=True),
            targets=pl.col("dst_ip").unique(maintain_order=True),
            ports=pl.col("port").drop_nulls().unique().sort(),
            has_ports=pl.col("port").is_not_null().all(),
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"{counted(row['alerts'], 'alert')}, such as {row['signatures'][0]}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        for row in scored.sort(-pl.col(LOG_ODDS), "story").iter_rows(named=True):
            yield _finding(row, site.tuning)


def _finding(row: Mapping[str, Any], tuning: Tuning) -> Finding:
    sources, targets = (Hosts.of(*map(to_text, row[side])) for side in ("sources", "targets"))
    names, host = row["signatures"], to_text(row["host"])
    others = f", and {counted(len(names) - 1, 'other rule')}" if len(names) > 1 else ""
    facts = (Evidence("rule", name) for name in names[1:_MAX_LISTED])
    return Finding(
        kind="signature",
        subject=host if row["at_home"] else f"outsiders {host}",
        start=row["first"],
        end=row["last"],
        sources=sources,
        targets=targets,
        flows=row["alerts"],
        summary=f"{sources} set off {counted(row['alerts'], 'alert')} with {targets}: "
        f'"{names[0]}"{others}.',
        techniques=(),
        selector=Selector(
            sources.complete, targets.complete, ports=tuple(row["ports"] * row["has_ports"])
        ),
        **SCORECARD.verdict(row, tuning, *facts),
    )
