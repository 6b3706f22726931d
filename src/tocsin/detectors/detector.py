"""What every detector provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import polars as pl

from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, Summary
from tocsin.records.address import literal
from tocsin.records.finding import Evidence, Finding

NO_CONNECTION_STATES = "the input does not show which connections were answered"
NO_SIZES = "the input does not say how much each side sent"
# A screen may return this as soon as it knows. If every shard's does, `judge` is not called.
NO_SUSPECTS = pl.LazyFrame()


def strength(value: float, threshold: float) -> float:
    """From 0 at a detector's threshold towards 1, passing one half at ten times it."""
    excess = math.log10(max(value / threshold, 1))
    return excess / (1 + excess)


def has_rows(shard: Shard, summary: Summary) -> bool:
    """Asking is quicker than planning a large query that would find nothing."""
    return not shard.unmerged(summary).select("minute").head(1).collect().is_empty()


def is_host(host: int, column: str = "src_ip") -> pl.Expr:
    return pl.col(column) == literal(host)


def closest(
    rows: pl.LazyFrame, measures: Mapping[str, tuple[pl.Expr, float]]
) -> tuple[Evidence, ...]:
    """The highest value of each measure that is above 0, beside its threshold."""
    peaks = rows.select(value.max().alias(name) for name, (value, _) in measures.items()).collect()
    return tuple(
        Evidence(name, peak, usual=f"under {measures[name][1]:,.0f}")
        for name, peak in peaks.row(0, named=True).items()
        if peak and peak > 0
    )


class CannotJudge(Exception):
    """The input lacks what a detector needs. The message says what, for the user."""


class Detector(ABC):
    """Reads summaries, never rows in order, so that any driver gets the same findings."""

    name: str
    reads: tuple[Summary, ...]

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds that it reports. The sensor runs it at once if all of them are urgent."""
        return (self.name,)

    def lacks(self, site: Site) -> str | None:
        """Why this input cannot be judged, if it cannot."""
        return None if site.flows else "the input has no flows"

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        """How near a host came to the thresholds. Empty for a shard that holds nothing of it."""
        return ()

    @abstractmethod
    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        """Reduce a shard, which holds all that its hosts did, to the few rows worth judging."""

    @abstractmethod
    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterable[Finding]:
        """Weigh the suspects of all shards, which come in no order. May raise `CannotJudge`."""
