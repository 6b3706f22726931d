"""The classifier as a detector: host-hours whose top flow score passes the alert budget."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.detectors import alert_budget
from tocsin.detectors.detector import Detector
from tocsin.detectors.story_grouping import SUBJECT, subjects, with_subject
from tocsin.detectors.tracing import Trace, active_minutes, into_stories, trace
from tocsin.features.contacts import CHANNEL, CONTACTS
from tocsin.features.flow_view import ORDER, FeatureMeaning
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard, Store, gather
from tocsin.learning.budget import RAW, TailCalibrator
from tocsin.learning.classifier import Classifier
from tocsin.learning.explanation import explain
from tocsin.learning.flow_model import FlowModel, meaning_of, score_flows, worst_by_hour
from tocsin.learning.host_baseline import MIN_PEERS
from tocsin.learning.scorers.base import UNKNOWN
from tocsin.records.address import ADDRESS
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.wording import counted, listed, service
from tocsin.stored import Floats

_HOUR = ("host", "hour")
_is_attack = pl.col("is_attack")


@dataclass(frozen=True)
class Classified(Detector):
    budget: float  # False incidents a day.
    classifier: Classifier
    model: FlowModel

    name = "classified"

    def __post_init__(self) -> None:
        object.__setattr__(self, "reads", (CONTACTS, self.model.view.summary))

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        flows = self._score_flows(shard, site, pl.Series([host], dtype=ADDRESS))
        if flows.is_empty():
            return ()
        share = flows.select(100 * _is_attack.mean()).item()
        promised = f"under {100 * self.classifier.promised_fpr:.3g}"
        return (Evidence("flows flagged", round(share, 1), "%", promised),)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        view = self.model.view
        rows = view.add_features(shard.unmerged(view.summary).collect(), site.home)
        return worst_by_hour(self.classifier, rows).lazy()

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        if suspects.is_empty():
            return
        hours = alert_budget.over_budget(self.rate(suspects), self.budget, site, _is_attack)
        if hours.is_empty():
            return
        channels = self._flagged_channels(hours, site, store)
        stories = into_stories(with_subject(channels, site), SUBJECT)
        traces, by_story = trace(store, [stories]), stories.partition_by("story", as_dict=True)
        for story, (source_kind, subject) in subjects(stories).items():
            yield self._finding(by_story[story,], traces[story], source_kind, subject)

    def rate(self, suspects: pl.DataFrame) -> pl.DataFrame:
        """One row for each host-hour, with the highest flow `score` and its `p_value`."""
        hours = suspects.group_by(_HOUR).agg(pl.max("score", "is_attack"), pl.sum("flows"))
        if self.model.rarity:
            return alert_budget.with_p_values(hours, self.model.rarity)
        # A model trained on a table has no host-hour calibration, so use a union bound over the
        # flows. Such a model comes from another network, so the hour must also be rare among this
        # input's.
        bound = pl.col("flows") * (-pl.col("score")).exp()
        if hours["host"].n_unique() < MIN_PEERS:
            return hours.with_columns(p_value=bound, fitted=True)
        rated = alert_budget.with_p_values(
            hours, TailCalibrator.fit(hours["score"].to_numpy(), RAW)
        )
        return rated.with_columns(p_value=pl.max_horizontal("p_value", bound))

    def _score_flows(self, shard: Shard, site: Site, hosts: pl.Series) -> pl.DataFrame:
        """The flows of some hosts, with their features, `score` and `is_attack`."""
        view, is_theirs = self.model.view, pl.col("src_ip").is_in(hosts.implode())
        rows = shard.unmerged(view.summary)
        if view.summary.shard_by == "src_ip":  # The features then depend on no other host.
            rows = rows.filter(is_theirs)
        flows = view.add_features(rows.collect(), site.home).filter(is_theirs)
        return score_flows(self.classifier, flows)

    def _flagged_channels(self, hours: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        """For each channel with flagged flows in those hours: the top flow, and their count."""
        rare = hours.select("hour", "p_value", "fitted", "allowed", src_ip="host")

        def flagged(shard: Shard) -> pl.LazyFrame:
            flows = self._score_flows(shard, site, rare["src_ip"])
            flows = flows.with_columns(hour=pl.col("minute") // HOUR).join(rare, ["src_ip", "hour"])
            return (
                _worst_first(flows.filter(_is_attack))
                .group_by(*CHANNEL, "hour")
                .agg(pl.all().first(), *active_minutes(), flagged=pl.len())
                .lazy()
            )

        return gather(store, flagged)

    def _finding(
        self, channels: pl.DataFrame, traced: Trace, source_kind: str, subject: str
    ) -> Finding:
        worst, flagged = _worst_first(channels).head(1), int(channels["flagged"].sum())
        row = self.classifier.encoding.matrix(worst)
        category = self.classifier.scorer.categories[self.classifier.scorer.categorise(row)[0]]
        like = {UNKNOWN: "nothing benign", "attack": "the attacks"}.get(
            category, f'the "{category}" attacks'
        )
        ports = [service(port["protocol"], port["port"]) for port in traced.ports]
        who = f"{traced.sources}, from outside," if source_kind == "outsiders" else traced.sources
        is_firm = (
            self.model.rarity is not None and category != UNKNOWN and source_kind != "outsiders"
        )
        return traced.finding(
            kind="classified",
            subject=subject,
            severity=Severity.MEDIUM if is_firm else Severity.LOW,
            strength=alert_budget.rarity_strength(worst["p_value"].item()),
            summary=f"{who} opened {counted(flagged, 'connection')} to {traced.targets} on "
            f"{listed(ports, total=traced.port_count)}, like {like} in the model's training.",
            evidence=(
                *self._reasons(row[0]),
                alert_budget.rarity_evidence(*worst["p_value", "fitted", "allowed"].row(0)),
            ),
            techniques=(),
            chart=traced.timeline("flows", "connections"),
        )

    def _reasons(self, row: Floats) -> Iterator[Evidence]:
        found = explain(self.classifier, row, self.model.benign)
        for column in found.deciding:
            words, unit = self._feature_meaning(column)
            value, typical = (
                self._display_value(column, it[column]) for it in (row, found.typical)
            )
            yield Evidence(words, value, unit, typical)
        changes = []
        for column, value in found.counterfactual.items():
            words, unit = self._feature_meaning(column)
            changes.append(f"{words} = {self._display_value(column, value)} {unit}".rstrip())
        if changes:
            yield Evidence("the worst flow would pass with", listed(changes))

    def _feature_meaning(self, column: int) -> FeatureMeaning:
        name = self.classifier.encoding.features[column].name
        return meaning_of(name, self.model.view) or FeatureMeaning(name)

    def _display_value(self, column: int, value: float) -> float | str:
        levels = self.classifier.encoding.features[column].levels
        if np.isnan(value):
            return "none"
        if levels is not None:
            return dict(enumerate(levels)).get(int(value), "one unseen in training")
        return round(value) if value >= 100 or value % 1 == 0 else float(f"{value:.3g}")


def _worst_first(flows: pl.DataFrame) -> pl.DataFrame:
    return flows.sort(-pl.col("score"), *ORDER)
