"""Anomalies: an hour in which a host did far more of something than it and its peers do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tocsin.detectors import alert_budget
from tocsin.detectors.detector import CannotJudge, Detector, is_host
from tocsin.detectors.tracing import Trace, trace
from tocsin.features import profiles
from tocsin.features.contacts import CONTACTS
from tocsin.features.profiles import QUANTITIES, Quantity
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.learning.budget import RAW
from tocsin.learning.host_baseline import MIN_PEERS, HostBaseline, ProfileComparison
from tocsin.records.address import to_text
from tocsin.records.finding import Chart, Evidence, Finding, Hosts, Severity

_MIN_SECONDS = 10 * 60
_MIN_SCORE = 3  # About three times the usual. Less is not worth a look, whatever the budget.
_MAX_QUANTITIES, _MAX_POINTS = 4, 168
_TOO_LITTLE_TRAFFIC = (
    f"too little traffic to learn what is usual, which takes {MIN_PEERS} hosts at home and "
    f"{_MIN_SECONDS // 60} minutes, or a baseline of these hosts"
)


@dataclass(frozen=True)
class Anomaly(Detector):
    budget: float  # False incidents a day.
    usual: HostBaseline | None = None  # If None, a baseline is fitted to the input itself.

    name = "anomaly"
    reads = (CONTACTS,)

    def lacks(self, site: Site) -> str | None:
        if site.flows and self.usual is None and site.observed_seconds < _MIN_SECONDS:
            return _TOO_LITTLE_TRAFFIC
        return super().lacks(site)

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        """The host's hourly peaks as a client. Its server traffic lies in other shards."""
        hours = profiles.profiles(profiles.partial_profiles(shard, site).collect())
        peaks = hours.filter(is_host(host, "host")).max()
        if not peaks["connections opened"].item():
            return ()
        known = self.usual.levels.compare(peaks) if self.usual else None
        return tuple(
            Evidence(
                f"{quantity.name}, at most in an hour",
                quantity.amount(peak),
                usual=_usual_text(quantity, known.own[i], known.peers[i]) if known else None,
            )
            for i, quantity in enumerate(QUANTITIES)
            if quantity.side == "src_ip" and (peak := peaks[quantity.name].item())
        )

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        return profiles.partial_profiles(shard, site)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        hours = profiles.profiles(suspects)
        trained = self.usual if self.usual and self.usual.can_judge(hours["host"]) else None
        usual, learned = trained or _fit_baseline(hours, site), trained is None
        rated = _score_hours(hours, usual, learned)
        stories = alert_budget.over_budget(rated, self.budget, site, pl.col("score") >= _MIN_SCORE)
        worst = alert_budget.worst_hours(stories)
        traces = _traces(stories, worst, site, store)
        pasts = hours.join(worst, on="host", how="semi").partition_by("host", as_dict=True)
        for hour in worst.iter_rows(named=True):
            profile = hours[hour["row"]]
            comparison = usual.levels.compare(profile, learned)
            facts = hour | profile.row(0, named=True)
            yield _finding(facts, comparison, pasts[hour["host"],], traces[hour["story"]])


def _score_hours(hours: pl.DataFrame, usual: HostBaseline, learned: bool) -> pl.DataFrame:
    """For each `row` of the profiles, its `score`, `leading` quantity and `p_value`."""
    score, leading, has_past = usual.levels.scores(hours, learned)
    scored = hours.select("host", "hour", score=score, leading=leading).with_row_index("row")
    known = alert_budget.with_p_values(scored.filter(has_past | learned), usual.familiar)
    new = alert_budget.with_p_values(
        scored.filter(~(has_past | learned)), usual.strangers or usual.familiar
    )
    return known.vstack(new)


def _fit_baseline(hours: pl.DataFrame, site: Site) -> HostBaseline:
    whole = profiles.whole_hours(hours)
    if whole["host"].n_unique() < MIN_PEERS or site.observed_seconds < _MIN_SECONDS:
        raise CannotJudge(_TOO_LITTLE_TRAFFIC)
    return HostBaseline.fit(whole, RAW)


def _traces(
    stories: pl.DataFrame, worst: pl.DataFrame, site: Site, store: Store
) -> dict[int, Trace]:
    """Trace the connections that make up each story's most anomalous quantity."""
    members, behind = [], [pl.lit(False)]
    for (leading,), led in worst.group_by("leading"):
        quantity, is_led = QUANTITIES[leading], pl.col("story").is_in(led["story"].implode())
        members.append(stories.filter(is_led).rename({"host": quantity.side}))
        behind.append(is_led & quantity.holds(profiles.is_internal(site)))
    return trace(store, members, profiles.is_call & pl.any_horizontal(behind))


def _finding(
    hour: dict[str, Any], comparison: ProfileComparison, past: pl.DataFrame, traced: Trace
) -> Finding:
    host = to_text(hour["host"])
    own, peers, excess = comparison.own, comparison.peers, comparison.excess
    anomalous = [i for i in np.argsort(-excess, kind="stable") if excess[i] >= _MIN_SCORE]
    first, quantity = anomalous[0], QUANTITIES[anomalous[0]]
    usual = _usual_text(quantity, own[first], peers[first])
    evidence = [
        Evidence(
            QUANTITIES[i].name,
            QUANTITIES[i].amount(hour[QUANTITIES[i].name]),
            usual=_usual_text(QUANTITIES[i], own[i], peers[i]),
        )
        for i in anomalous[:_MAX_QUANTITIES]
    ]
    evidence.append(Evidence("on", traced.port_names()))
    evidence.append(alert_budget.rarity_evidence(hour["p_value"], hour["fitted"], hour["allowed"]))
    near = past.sort((pl.col("hour") - hour["hour"]).abs(), "hour").head(_MAX_POINTS).sort("hour")
    return traced.finding(
        kind="anomaly",
        subject=f"host {host}",
        severity=Severity.LOW,
        strength=alert_budget.rarity_strength(hour["p_value"]),
        sources=Hosts.of(host),
        targets=traced.targets if quantity.side == "src_ip" else traced.sources,
        summary=f"{host} {quantity.deed.format(quantity.amount(hour[quantity.name]))} in one hour, "
        f"where the usual is {usual}.",
        evidence=tuple(evidence),
        techniques=(quantity.technique,) if quantity.technique else (),
        chart=Chart(
            f"{quantity.name.capitalize()} in each hour",
            "time",
            f"{quantity.noun}s",
            tuple((3600.0 * when, value) for when, value in near["hour", quantity.name].rows()),
            "bars",
            bar_width=3600,
            usual=round(float(peers[first] if np.isnan(own[first]) else own[first]), 2),
        ),
    )


def _usual_text(quantity: Quantity, own: float, peers: float) -> str:
    def up_to(value: float) -> str:
        return f"up to {quantity.amount(value)}" if round(value) else "none"

    of_peers = f"{up_to(peers)} for most hosts here"
    if np.isnan(own):
        return of_peers
    same = up_to(own) == up_to(peers)
    return f"{up_to(own)} for this host and {'most others' if same else of_peers}"
