"""The anomaly model: each host's normal hourly activity and that of its peers, unsupervised.

Every statistic is a quantile over hosts, so one host cannot poison the baseline of the others.
Quantities are compared in log2, and only a rise counts.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.features.profiles import NAMES, QUANTITIES
from tocsin.learning.budget import TailCalibrator
from tocsin.records.address_text import from_words, to_words
from tocsin.stored import Doubles, Flags, Integers, Stored, Words, require

MIN_PEERS = 8
MIN_HOURS = 2  # Of all hosts together.
_NORMAL_QUANTILE = 0.9  # Taken over a host's hours, and then over the hosts.
_RAMP_HOURS, _RAMP_CORRELATION = 8, 0.85
_MAX_IN_A_DAY = 2
_UNKNOWN_HOST = -1
_QUIET_TRUST = 0.6
_LONG_HISTORY = 5  # Hours. From here the top two are ignored, as a burst may span two.
# Each quantity's spread is set so that this many hosts reach this score.
_OUTLIER_HOSTS, _OUTLIER_SHARE, _OUTLIER_SCORE = 3, 0.01, 2.5
_STEPS = np.array([quantity.step for quantity in QUANTITIES])
_MIN_SPREADS = np.array([quantity.swing for quantity in QUANTITIES])
# Being a server is normal, and becoming one is not. So these quantities need a history.
_IS_ROLE = np.array([quantity.side == "dst_ip" for quantity in QUANTITIES])


@dataclass(frozen=True)
class ProfileComparison:
    """One profile compared with the baseline. Each array has an entry for each quantity."""

    own: Doubles  # In the quantity's unit. NaN for a host without history.
    peers: Doubles
    excess: Doubles  # Over what was expected, in spreads.


class ProfileScores(NamedTuple):
    """The anomaly scores of many profiles."""

    score: Doubles  # The largest excess, or 0.
    leading: Integers  # The quantity that has it.
    has_past: Flags


@dataclass(frozen=True)
class HostLevels(Stored, kind="levels"):
    """Each host's normal level of each quantity: that of one of its busy hours."""

    quantities: tuple[str, ...]
    hosts: Words  # The high and the low half of each address.
    hours: Integers
    own: Doubles  # A row for each host, in log2, as are the next two.
    peers: Doubles
    spreads: Doubles

    def __post_init__(self) -> None:
        require(self.quantities == NAMES, "its baseline measures other quantities")
        count, width = len(self.hours), len(NAMES)
        shapes = [a.shape for a in (self.hosts, self.hours, self.own, self.peers, self.spreads)]
        require(shapes == [(2, count), (count,), (count, width), (width,), (width,)], "bad levels")
        require(count and (self.hours > 0).all() and (self.spreads > 0).all(), "bad levels")
        require(np.isfinite(self.own).all() and np.isfinite(self.peers).all(), "bad levels")

    @classmethod
    def fit(cls, profiles: pl.DataFrame) -> "HostLevels":
        """`profiles` is in order of host and hour."""
        hosts = profiles["host"].rle().struct.unnest()
        hours = hosts["len"].to_numpy().astype(np.int64)
        own, highest = _own_levels(profiles, hours)
        peers = np.quantile(own, _NORMAL_QUANTILE, axis=0, method="lower")
        words = np.stack(to_words(hosts["value"]))
        unscaled = cls(NAMES, words, hours, own, peers, np.ones(len(NAMES)))
        # Some quantities vary far more than others, so each is scaled by its own spread.
        worst = highest - unscaled._expected(learned=True)[:-1]
        rank = len(hours) - 1 - max(_OUTLIER_HOSTS, int(_OUTLIER_SHARE * len(hours)))
        swing = np.sort(worst, axis=0)[max(rank, 0)]
        return replace(unscaled, spreads=np.maximum(swing / _OUTLIER_SCORE, _MIN_SPREADS))

    @property
    def addresses(self) -> pl.Series:
        return from_words(self.hosts[0], self.hosts[1])

    def scores(self, profiles: pl.DataFrame, learned: bool = False) -> ProfileScores:
        """Score profiles. `learned` marks the training hours, which leave themselves out."""
        rows = self._rows(profiles)
        return ProfileScores(
            *self._worst(profiles, rows, learned), self._history_hours(learned)[rows] > 0
        )

    def scores_without_history(self, profiles: pl.DataFrame) -> Doubles:
        return self._worst(profiles, np.full(profiles.height, _UNKNOWN_HOST), learned=False)[0]

    def compare(self, profile: pl.DataFrame, learned: bool = False) -> ProfileComparison:
        (row,) = self._rows(profile)
        values = np.concatenate([_log2_values(profile, column) for column in range(len(NAMES))])
        own = self.own[row] if self._history_hours(learned)[row] else np.full(len(NAMES), np.nan)
        excess = (values - self._expected(learned)[row]) / self.spreads
        return ProfileComparison(_amounts(own), _amounts(self.peers), excess)

    def _rows(self, profiles: pl.DataFrame) -> Integers:
        """Each profile's row among the hosts, or _UNKNOWN_HOST."""
        known = self.addresses
        rows = known.search_sorted(profiles["host"]).clip(0, len(known) - 1).cast(pl.Int64)
        return np.where(known.gather(rows) == profiles["host"], rows, _UNKNOWN_HOST)

    def _history_hours(self, learned: bool) -> Integers:
        return np.append(self.hours - learned, 0)

    def _expected(self, learned: bool) -> Doubles:
        """Expected levels: a row for each host, and a last for unknown hosts. Infinite if untested.

        A host's own level is shrunk towards its peers', less so the longer its history. A quiet
        host may always do some of what its peers do. Only the history that calibration tested, an
        hour less, can lower the expectation.
        """
        own = np.vstack([self.own, self.peers])
        past, tested = (
            self._history_hours(learned)[:, None],
            self._history_hours(learned=True)[:, None],
        )
        excuse = np.where(_IS_ROLE, 1, past / (past + 1))
        trust = np.where(own > self.peers, excuse, _QUIET_TRUST * tested / (tested + 1))
        return np.where(_IS_ROLE & (tested == 0), np.inf, self.peers + (own - self.peers) * trust)

    def _worst(
        self, profiles: pl.DataFrame, rows: Integers, learned: bool
    ) -> tuple[Doubles, Integers]:
        score, leading = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
        for column, expected in enumerate(self._expected(learned).T):
            excess = (_log2_values(profiles, column) - expected[rows]) / self.spreads[column]
            leading[excess > score] = column
            np.maximum(score, excess, out=score)
        return score, leading


@dataclass(frozen=True)
class HostBaseline(Stored, kind="usual"):
    """The anomaly model. Unknown hosts vary more, so they are calibrated separately."""

    levels: HostLevels
    familiar: TailCalibrator
    strangers: TailCalibrator | None  # None where there were too few hosts to calibrate it on.

    @classmethod
    def fit(cls, profiles: pl.DataFrame, outlier_level: float) -> "HostBaseline":
        levels = HostLevels.fit(profiles)
        familiar = TailCalibrator.fit(
            _top_daily_scores(profiles, levels.scores(profiles, True).score), outlier_level
        )
        if len(levels.hours) < MIN_PEERS:
            return cls(levels, familiar, None)
        strangers = TailCalibrator.fit(
            _top_daily_scores(profiles, levels.scores_without_history(profiles)), outlier_level
        )
        return cls(levels, familiar, strangers)

    def can_judge(self, hosts: pl.Series) -> bool:
        """A small site's model will do for a few newcomers, but not for another network."""
        if self.strangers:
            return True
        is_known = hosts.unique().is_in(self.levels.addresses.implode())
        return is_known.any() and (~is_known).sum() < MIN_PEERS


def _top_daily_scores(profiles: pl.DataFrame, scores: Doubles) -> Doubles:
    """Zero all but a host's few highest scores of each day, since those make one incident."""
    days = profiles.select("host", day=pl.col("hour") // 24)
    day = days.select(pl.struct(pl.all()).rle_id()).to_series().to_numpy()
    order = np.argsort(day * (scores.max() + 1) - scores, kind="stable")
    rank = np.arange(len(day)) - np.searchsorted(day, day)
    return np.where(rank < _MAX_IN_A_DAY, scores[order], 0)


def _log2_values(profiles: pl.DataFrame, column: int) -> Doubles:
    amounts = profiles[NAMES[column]].clip(0).cast(pl.Float64).to_numpy()
    return np.asarray(np.log2(amounts / _STEPS[column] + 1))


def _amounts(log2_values: Doubles) -> Doubles:
    return np.asarray((2**log2_values - 1) * _STEPS)


def _own_levels(profiles: pl.DataFrame, hours: Integers) -> tuple[Doubles, Doubles]:
    """Each host's level in each quantity, and its highest hour.

    The level is never the highest hour, so that it judges that hour as it would a new one. Where a
    quantity only ever grew, as when an attacker ramps up, it is the level at the start.
    """
    firsts, host = hours.cumsum() - hours, np.repeat(np.arange(len(hours)), hours)
    time = np.arange(len(host)) - (firsts + (hours - 1) / 2)[host]
    time_squares = np.add.reduceat(time**2, firsts)
    levels, highest = np.zeros((2, len(hours), len(NAMES)))
    for column in range(len(NAMES)):
        if not (value := _log2_values(profiles, column)).any():
            continue
        centred = value - (np.add.reduceat(value, firsts) / hours)[host]
        scale = np.sqrt(np.add.reduceat(centred**2, firsts) * time_squares) + 1e-6
        correlation = np.add.reduceat(centred * time, firsts) / scale
        ramps = (hours >= _RAMP_HOURS) & (correlation > _RAMP_CORRELATION)
        rank = (np.where(ramps, 1 - _NORMAL_QUANTILE, _NORMAL_QUANTILE) * (hours - 1)).astype(
            np.int64
        )
        rank = np.where(hours >= _LONG_HISTORY, np.minimum(rank, hours - 3), rank)
        # No value reaches 128 in log2, so one plain sort orders the hours within each host.
        ordered = value[np.argsort(value + 128 * host)]
        levels[:, column], highest[:, column] = ordered[firsts + rank], ordered[firsts + hours - 1]
    return levels, highest
