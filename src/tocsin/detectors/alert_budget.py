"""The alert budget of the learned detectors: a threshold on each host-hour's p-value."""

import math

import polars as pl

from tocsin.detectors.tracing import into_stories
from tocsin.features.site import Site
from tocsin.features.summary import HOUR
from tocsin.learning.budget import TailCalibrator, allowed_share
from tocsin.records.finding import Evidence


def with_p_values(hours: pl.DataFrame, rarity: TailCalibrator) -> pl.DataFrame:
    """Add the `p_value` of each `score`, and `fitted`: whether it comes from the fitted tail."""
    scores = hours["score"].to_numpy()
    return hours.with_columns(p_value=rarity.p_values(scores), fitted=scores > rarity.tail_start)


def over_budget(hours: pl.DataFrame, budget: float, site: Site, wanted: pl.Expr) -> pl.DataFrame:
    """The host-hours that match `wanted` and are rare enough to alert, grouped by `story`."""
    allowed = allowed_share(budget, site.observed_seconds, hours.height)
    since = pl.col("hour") * HOUR
    rare = hours.filter(pl.col("p_value") <= allowed, wanted)
    rare = rare.with_columns(since=since, until=since + HOUR - 1, allowed=pl.lit(allowed))
    return into_stories(rare, ["host"])


def worst_hours(stories: pl.DataFrame) -> pl.DataFrame:
    """The highest-scoring hour of each story."""
    return stories.sort("story", -pl.col("score"), "hour").unique(
        "story", keep="first", maintain_order=True
    )


def rarity_evidence(p_value: float, fitted: bool, allowed: float) -> Evidence:
    how = "from a fitted tail" if fitted else "counted"
    return Evidence(
        "chance of such an hour",
        f"{_odds(p_value)}, {how}; the budget admits {_odds(allowed)}",
    )


def rarity_strength(p_value: float) -> float:
    """Map a p-value to a finding's strength, from 0 to 1."""
    digits = -math.log10(max(p_value, 1e-300))
    return digits / (digits + 10)


def _odds(chance: float) -> str:
    if chance < 1e-9:
        return "under 1 in a billion"
    return f"1 in {float(f'{1 / min(chance, 1):.2g}'):,.0f}"
