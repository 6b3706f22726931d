"""An additive model of log-odds: each signal that holds adds its weight."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from tocsin.records.finding import Evidence, Severity
from tocsin.verdict.tuning import Option, Tuning

LOG_ODDS = "log_odds"  # The column of the verdict. From 0, a subject is `medium`.
LOW_FROM = Option("verdict.low_from", -2.0, "The log-odds from which a subject is `low`.")
_MAX_REASONS, _MIN_WEIGHT_SHOWN = 8, 0.05


class _Unknown:
    def __format__(self, spec: str) -> str:
        return "(unknown)"


_UNKNOWN = _Unknown()


def ramp(value: pl.Expr, start: float, full: float) -> pl.Expr:
    """0 at `start` and 1 at `full`, straight between them and level beyond. May fall."""
    return ((value.cast(pl.Float64) - start) / (full - start)).clip(0, 1)


def log_ramp(value: pl.Expr, start: float, full: float) -> pl.Expr:
    """A ramp on which each doubling counts the same. Both ends are above 0."""
    return ramp(value.cast(pl.Float64).log(), math.log(start), math.log(full))


def reaching(multiple: pl.Expr) -> pl.Expr:
    """The level of a count that is this multiple of its minimum.

    With a weight of 9 and a bias of -8, it is `low` at 3/4 and `medium` at 1, and stops at +1.
    """
    return ramp(multiple, 0, 9 / 8)


def exceeding(multiple: pl.Expr) -> pl.Expr:
    """Goes on from twice the minimum for eight doublings, so that size can outweigh trust."""
    return log_ramp(multiple, 2, 512)


@dataclass(frozen=True, eq=False)
class Signal:
    """A named reason to suspect a subject or, with a negative weight, to trust it."""

    name: str
    prior: float  # Its weight before any fitting, in log-odds. Fitting keeps the sign.
    # Of measurements, and perhaps of options: true or false, or from 0 to 1. Null adds nothing.
    level: pl.Expr | Callable[[Tuning], pl.Expr]
    sentence: str  # The reason in plain words. It may name measurements: "{calls:,} calls".

    @cached_property
    def measurements(self) -> list[str]:
        return self.level_for(Tuning()).meta.root_names()

    def reason(self, row: Mapping[str, Any]) -> str:
        """The sentence for a row. A signal can hold while a value that it names is null."""
        known = {name: _UNKNOWN if value is None else value for name, value in row.items()}
        return self.sentence.format_map(known)

    def level_for(self, tuning: Tuning) -> pl.Expr:
        level = self.level if isinstance(self.level, pl.Expr) else self.level(tuning)
        return level.cast(pl.Float64).fill_nan(0).fill_null(0)


@dataclass(frozen=True, eq=False)
class Scorecard:
    """The signals for one sort of subject. A weight's full name is `scorecard.signal`."""

    name: str
    bias: float  # The log-odds of a subject with no signal.
    signals: tuple[Signal, ...]

    @cached_property
    def priors(self) -> dict[str, float]:
        own = {f"{self.name}.{signal.name}": signal.prior for signal in self.signals}
        return {f"{self.name}.bias": self.bias, **own}

    def partial_log_odds(self, measurements: pl.DataFrame, tuning: Tuning) -> pl.Series:
        """By those of the signals whose measurements the table has so far."""
        known = set(measurements.columns)
        able = (it for it in self.signals if known.issuperset(it.measurements))
        card = replace(self, signals=tuple(able))
        return card._scored(measurements, tuning).select(LOG_ODDS).collect().to_series()

    def weights(self, tuning: Tuning) -> dict[str, float]:
        return {name: tuning.weights.get(name, prior) for name, prior in self.priors.items()}

    def scored(self, measurements: pl.DataFrame, tuning: Tuning) -> pl.DataFrame:
        """Add each signal's level, in a column with its weight's name, and the `log_odds`."""
        return self._scored(measurements, tuning).collect()

    def _scored(self, measurements: pl.DataFrame, tuning: Tuning) -> pl.LazyFrame:
        levels = {f"{self.name}.{it.name}": it.level_for(tuning) for it in self.signals}
        weights = self.weights(tuning)
        total = pl.sum_horizontal(pl.col(name) * weights[name] for name in levels)
        # Rounded, so that the order of a sum cannot decide a verdict.
        log_odds = (total + weights[f"{self.name}.bias"]).round(6).alias(LOG_ODDS)
        return measurements.lazy().with_columns(**levels).with_columns(log_odds)

    def reasons(self, row: Mapping[str, Any], tuning: Tuning) -> tuple[Evidence, ...]:
        """The largest terms of a scored row, those that accuse first."""
        terms = [
            (term, signal)
            for name, signal in zip(list(self.priors)[1:], self.signals, strict=True)
            if row[name]
            if abs(term := row[name] * tuning.weights.get(name, signal.prior)) >= _MIN_WEIGHT_SHOWN
        ]
        largest = sorted(terms, key=lambda term: -abs(term[0]))[:_MAX_REASONS]
        return tuple(
            Evidence(it.name.replace("_", " "), it.reason(row), weight=round(term, 2))
            for term, it in sorted(largest, key=lambda term: -term[0])
        )

    def verdict(self, row: Mapping[str, Any], tuning: Tuning, *facts: Evidence) -> dict[str, Any]:
        """The fields of a `Finding` that a scored row decides. `facts` follow its reasons."""
        log_odds = row[LOG_ODDS]
        excess = log_odds if log_odds >= 0 else max(log_odds - tuning[LOW_FROM], 0)
        return {
            "severity": Severity.MEDIUM if log_odds >= 0 else Severity.LOW,
            "strength": excess / (excess + 4),
            "evidence": (*self.reasons(row, tuning), *facts),
            "log_odds": round(log_odds, 3),
            "signals": tuple((n, round(row[n], 3)) for n in self.priors if row.get(n)),
        }
