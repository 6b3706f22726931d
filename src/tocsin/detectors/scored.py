"""A detector whose verdict is a scorecard: measure, score, then report what scores high enough."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from tocsin.detectors.detector import Detector, is_host
from tocsin.detectors.screening import screen_store
from tocsin.features.site import Site
from tocsin.features.summary import DerivedStore, Shard, Store, Summary
from tocsin.records.address import ADDRESS, to_text
from tocsin.records.explanation import Subject, Verdict
from tocsin.records.finding import Finding, Severity
from tocsin.verdict.scorecard import LOG_ODDS, LOW_FROM, Scorecard

MAX_SUBJECTS = 3  # That `explain` shows for each detector.


class ScoredDetector(Detector):
    """`screen` is only a cheap first cut. `explain` and `hunt` show the table of `scored`."""

    scorecard: Scorecard

    @abstractmethod
    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        """A row of measurements for each subject, with `src_ip` for the host that it accuses."""

    @abstractmethod
    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterable[Finding]:
        """Findings from scored rows, of which there is at least one, and all `low` or worse."""

    def describe(self, row: Mapping[str, Any]) -> str:
        """Which subject a row of measurements is about."""
        parts = (
            to_text(row["src_ip"]),
            row.get("dst_ip") and f"to {to_text(row['dst_ip'])}",
            row.get("port") and f"on port {row['port']}",
        )
        return " ".join(filter(None, parts))

    def concerns(self, host: int) -> pl.Expr:
        """True for the rows of measurements that `explain` shows for a host."""
        return is_host(host)

    def scored(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        measured = self.measure(suspects, site, store)
        if not measured.width:  # No suspect turned out to be a subject.
            return pl.DataFrame(schema={LOG_ODDS: pl.Float64})
        return self.scorecard.scored(measured, site.tuning)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterable[Finding]:
        if suspects.is_empty():
            return ()
        return self.findings_in(self.scored(suspects, site, store), site, store)

    def findings_in(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterable[Finding]:
        notable = scored.filter(pl.col(LOG_ODDS) >= site.tuning[LOW_FROM])
        return self.report(notable, site, store) if notable.height else ()

    def table(self, site: Site, store: Store) -> pl.DataFrame:
        """Every subject that passes the first cut, scored. It has no columns if there are none."""
        (suspects,) = screen_store([self], site, store)
        return self.scored(suspects, site, store) if suspects.height else pl.DataFrame()

    def closest(
        self, suspects: pl.DataFrame, site: Site, store: Store, host: int
    ) -> tuple[Subject, ...]:
        """A host's highest rows of the table that was judged, or one from under the first cut."""
        if judged := self._subjects(suspects, site, store, host):
            return judged
        uncut = replace(site, tuning=replace(site.tuning, has_first_cut=False))
        (suspects,) = screen_store([self], uncut, _rows_of(host, store))
        unjudged = self._subjects(suspects, site, store, host)
        accused = [it for it in unjudged if any((term.weight or 0) > 0 for term in it.evidence)]
        return tuple(replace(it, verdict="under the first cut") for it in accused[:1])

    def _subjects(
        self, suspects: pl.DataFrame, site: Site, store: Store, host: int
    ) -> tuple[Subject, ...]:
        if suspects.is_empty() or (scored := self.scored(suspects, site, store)).is_empty():
            return ()
        own = scored.filter(self.concerns(host))
        highest = own.filter(pl.col(LOG_ODDS).rank("min", descending=True) <= 20 * MAX_SUBJECTS)
        rows = [(self.describe(row), row) for row in highest.iter_rows(named=True)]
        subjects: dict[str, Subject] = {}
        for about, row in sorted(rows, key=lambda it: (-it[1][LOG_ODDS], it[0])):
            if about not in subjects and len(subjects) < MAX_SUBJECTS:
                subjects[about] = self._subject(about, row, site)
        return tuple(subjects.values())

    def _subject(self, about: str, row: Mapping[str, Any], site: Site) -> Subject:
        log_odds, card = row[LOG_ODDS], self.scorecard
        below_medium: Verdict = "low" if log_odds >= site.tuning[LOW_FROM] else "no finding"
        return Subject(
            about,
            verdict="medium" if log_odds >= 0 else below_medium,
            log_odds=round(log_odds, 3),
            bias=card.weights(site.tuning)[f"{card.name}.bias"],
            evidence=card.reasons(row, site.tuning),
        )


def worst(scored: pl.DataFrame, *order: str) -> dict[str, Any]:
    """The row with the highest score. The columns of `order` break ties, lowest first."""
    highest = scored.filter(scored[LOG_ODDS] == scored[LOG_ODDS].max())
    if highest.height > 1 and order:
        return highest.row(highest.select(pl.arg_sort_by(order).first()).item(), named=True)
    return highest.row(0, named=True)


def raised_if(is_grave: bool, verdict: dict[str, Any]) -> dict[str, Any]:
    """A `medium` verdict becomes `high` if the harm is large. The odds stay as they are."""
    is_raised = is_grave and verdict["severity"] == Severity.MEDIUM
    return verdict | {"severity": Severity.HIGH} if is_raised else verdict


def _rows_of(host: int, store: Store) -> Store:
    """The store, less the rows of other hosts in the summaries that are sharded by address."""

    def load(shard: Shard, summary: Summary) -> pl.LazyFrame:
        rows = shard.unmerged(summary)
        is_by_address = rows.collect_schema()[summary.shard_by] == ADDRESS
        return rows.filter(is_host(host, summary.shard_by)) if is_by_address else rows

    return DerivedStore(store, load)
