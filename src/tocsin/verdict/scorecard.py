"""An additive model of log-odds: each signal that holds adds its weight."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.records.finding import Evidence, Severity
from tocsin.verdict.tuning import Option, Tuning

LOG_ODDS = "log_odds"  # The column of the verdict. From 0, a subject is `medium`.
LOW_FROM = Option("verdict.low_from", -2.0, "The log-odds from which a subject is `low`.")
_ROWS_AT_ONCE = 100_000  # Each has a level for every signal until they are added up.
_MAX_REASONS, _MIN_WEIGHT_SHOWN = 8, 0.05

Doubles = NDArray[np.float64]


class _Unknown:
    def __format__(self, spec: str) -> str:
        return "(unknown)"


@dataclass(frozen=True)
class _Known:
    """A row whose nulls can be formatted."""

    row: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return _Unknown() if (value := self.row[name]) is None else value


def ramp(value: pl.Expr, start: float, full: float) -> pl.Expr:
    """0 at `start` and 1 at `full`, straight between them and level beyond. May fall."""
    # Polars divides one row and many in different ways, which may differ in the last bit.
    return ((value.cast(pl.Float64) - start) * (1 / (full - start))).clip(0, 1)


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
    requires: str | None = None  # A measurement without which the level is 0, and is not computed.

    @cached_property
    def measurements(self) -> list[str]:
        return self.level_for(Tuning(weights={})).meta.root_names()

    def reason(self, row: Mapping[str, Any]) -> str:
        """The sentence for a row. A signal can hold while a value that it names is null."""
        return self.sentence.format_map(_Known(row))

    def level_for(self, tuning: Tuning) -> pl.Expr:
        return self.level if isinstance(self.level, pl.Expr) else self.level(tuning)


def requiring(measurement: str, *signals: Signal) -> tuple[Signal, ...]:
    return tuple(replace(signal, requires=measurement) for signal in signals)


@dataclass(frozen=True, eq=False)
class Scorecard:
    """The signals for one sort of subject. A weight's full name is `scorecard.signal`."""

    name: str
    bias: float  # The log-odds of a subject with no signal.
    signals: tuple[Signal, ...]

    @cached_property
    def _by_name(self) -> dict[str, Signal]:
        return {f"{self.name}.{signal.name}": signal for signal in self.signals}

    @cached_property
    def priors(self) -> dict[str, float]:
        own = {name: signal.prior for name, signal in self._by_name.items()}
        return {f"{self.name}.bias": self.bias, **own}

    def weights(self, tuning: Tuning) -> dict[str, float]:
        return {name: tuning.weights.get(name, prior) for name, prior in self.priors.items()}

    def sum_of(
        self, signals: Iterable[Signal], measurements: pl.DataFrame, tuning: Tuning
    ) -> Doubles:
        """What some of the signals add to each row's log-odds."""
        total, signals = np.zeros(measurements.height), tuple(signals)
        for first in range(0, measurements.height, _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            for signal, rows, level in _levels(signals, measurements[part], tuning):
                weight = tuning.weights.get(f"{self.name}.{signal.name}", signal.prior)
                total[part][rows] += level * weight
        return total

    def log_odds(self, total: Doubles, tuning: Tuning) -> pl.Series:
        """A sum with the bias. It is rounded, so that the order of adding decides no verdict."""
        return pl.Series(
            LOG_ODDS, total + tuning.weights.get(f"{self.name}.bias", self.bias)
        ).round(6)

    def partial_log_odds(self, measurements: pl.DataFrame, tuning: Tuning) -> pl.Series:
        """By those of the signals whose measurements the table has so far."""
        known = set(measurements.columns)
        able = (it for it in self.signals if known.issuperset(it.measurements))
        return self.log_odds(self.sum_of(able, measurements, tuning), tuning)

    def scored(self, measurements: pl.DataFrame, tuning: Tuning) -> pl.DataFrame:
        """Add each signal's level, in a column with its weight's name, and the `log_odds`."""
        _, *names = self.priors
        _, *weights = self.weights(tuning).values()
        place = {signal: place for place, signal in enumerate(self.signals)}
        levels, total = np.zeros((len(names), measurements.height)), np.zeros(measurements.height)
        for signal, rows, level in _levels(self.signals, measurements, tuning):
            levels[place[signal], rows] = level
            total[rows] += level * weights[place[signal]]
        added = [*map(pl.Series, names, levels), self.log_odds(total, tuning)]
        return measurements.drop(*names, LOG_ODDS, strict=False).hstack(added)

    def reasons(self, row: Mapping[str, Any], tuning: Tuning) -> tuple[Evidence, ...]:
        """The largest terms of a scored row, those that accuse first."""
        terms = [
            (term, signal)
            for name, signal in self._by_name.items()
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


def _levels(
    signals: Iterable[Signal], measurements: pl.DataFrame, tuning: Tuning
) -> Iterator[tuple[Signal, slice | NDArray[np.intp], Doubles]]:
    """Each signal that can hold, with the rows on which it can and its level in them."""
    by_requirement: dict[str | None, list[Signal]] = {}
    for signal in signals:
        by_requirement.setdefault(signal.requires, []).append(signal)
    for required, alike in by_requirement.items():
        table, rows = measurements, cast("slice | NDArray[np.intp]", slice(None))
        if required and measurements[required].has_nulls():
            is_known = measurements[required].is_not_null()
            needed = {required}.union(*(signal.measurements for signal in alike))
            table, rows = measurements[list(needed)].filter(is_known), np.flatnonzero(is_known)
        if table.is_empty():
            continue
        levels = table.select(it.level_for(tuning).alias(it.name) for it in alike)
        for signal, column in zip(alike, levels, strict=True):
            if column.dtype != pl.Boolean or column.any():
                level = column.cast(pl.Float64).to_numpy()  # Null becomes NaN.
                yield signal, rows, np.where(np.isnan(level), 0, level)
