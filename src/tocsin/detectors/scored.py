"""A detector whose verdict is a scorecard: measure, score, then report what scores high enough."""

from abc import abstractmethod
from collections.abc import Iterable

import polars as pl

from tocsin.detectors.detector import Detector
from tocsin.features.site import Site
from tocsin.features.summary import Store
from tocsin.records.finding import Finding
from tocsin.verdict.scorecard import LOG_ODDS, LOW_FROM, Scorecard


class ScoredDetector(Detector):
    """`screen` is only a cheap first cut. `explain` and `hunt` show the table of `scored`."""

    scorecard: Scorecard

    @abstractmethod
    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        """A row of measurements for each subject, with `src_ip` for the host that it accuses."""

    @abstractmethod
    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterable[Finding]:
        """Findings from scored rows, of which there is at least one, and all `low` or worse."""

    def scored(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        return self.scorecard.scored(self.measure(suspects, site, store), site.tuning)

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterable[Finding]:
        if suspects.is_empty():
            return ()
        scored = self.scored(suspects, site, store)
        notable = scored.filter(pl.col(LOG_ODDS) >= site.tuning[LOW_FROM])
        return self.report(notable, site, store) if notable.height else ()
