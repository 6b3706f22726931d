"""Options data, which applies to many records: sampling rates, boot times, two-way counters."""

import numpy as np
import polars as pl

from tocsin.records.address import ADDRESS
from tocsin.sources.netflow import limits
from tocsin.sources.netflow.framing import V9

SETTING = pl.Schema(
    {
        "exporter": ADDRESS,
        "domain": pl.Int64(),
        "scope": pl.String(),  # "boot", "replies", or what a sampling rate applies to.
        "subject": pl.Int64(),  # Which sampler, interface or template.
        "order": pl.Int64(),  # Of its datagram in the batch. -1 for an earlier batch.
        "value": pl.Int64(),
    }
)
# From the narrowest scope, each with the column that names its subject in a flow record.
_SCOPES = {"sampler": "sampler", "interface": "interface", "template": "id"}
_MIN_SWAPPED_RATE = 1 << 24
# Some NetFlow v9 exporters put the reply in the "out" counters. Others repeat the "in" ones.
_OUT_DIFFERS = (pl.col("version") == V9) & (
    (pl.col("out_bytes") != pl.col("bytes")) | (pl.col("out_packets") != pl.col("packets"))
)


def stated_rate() -> pl.Expr:
    """The sampling rate that a record gives in its own fields."""
    taken = pl.col("taken")
    among = pl.coalesce(taken + pl.col("passed_over"), "population")
    rates = (
        _fix_byte_order(pl.col("rate")),
        (among + taken // 2) // taken,
        pl.when(among.is_null()).then(taken),
        pl.col("probability").map_batches(_reciprocal, pl.Int64, is_elementwise=True),
    )
    return pl.coalesce(pl.when(rate > 0).then(rate) for rate in rates)


def _fix_byte_order(rate: pl.Expr) -> pl.Expr:
    """Some routers write the rate little-endian, so that 1 reads as 16,777,216."""
    is_swapped = rate.is_between(_MIN_SWAPPED_RATE, 1 << 32, "left") & (rate % (1 << 16) == 0)
    return pl.when(is_swapped).then(rate // (1 << 24) + (rate // (1 << 8) & 0xFF00)).otherwise(rate)


def _reciprocal(bits: pl.Series) -> pl.Series:
    """Sampling rates from probabilities, given as the bits of a 32-bit or 64-bit float."""
    if bits.null_count() == len(bits):
        return bits
    words = bits.fill_null(0).to_numpy()
    single, double = words.astype(np.uint32).view(np.float32), words.view(np.float64)
    probability = pl.Series(double).zip_with(bits >= 1 << 32, pl.Series(single).cast(pl.Float64))
    return (1 / probability).round().cast(pl.Int64, strict=False)


def settings_in(options: pl.DataFrame) -> pl.DataFrame:
    scope = pl.coalesce(
        *(pl.when(pl.col(name).is_not_null()).then(pl.lit(name)) for name in _SCOPES),
        pl.lit("domain"),
    )
    rates = options.with_columns(scope=scope, subject=pl.coalesce(*_SCOPES, 0), value=stated_rate())
    boots = options.with_columns(scope=pl.lit("boot"), subject=0, value="boot_time")
    found = (frame.select(SETTING.names()).cast(SETTING) for frame in (rates, boots))
    return pl.concat(found).filter(pl.col("value") > 0)


def two_way_templates(records: pl.DataFrame) -> pl.DataFrame:
    """Templates whose "out" counters were seen to count replies, and so always do."""
    shown = records.lazy().filter(_OUT_DIFFERS, pl.col("out_bytes") > 0)
    templates = shown.select("exporter", "domain", subject="id").unique(maintain_order=True)
    settings = templates.with_columns(scope=pl.lit("replies"), order=-1, value=1)
    return settings.select(SETTING.names()).cast(SETTING).collect()


def worth_holding(settings: pl.DataFrame, first: bool) -> pl.DataFrame:
    """The settings to keep for the next batch: the last of each, or the `first`."""
    name = ("exporter", "domain", "scope", "subject")
    current = settings.sort("order", maintain_order=True).unique(
        name, keep="first" if first else "last", maintain_order=True
    )
    admitted = current.filter(limits.ENTRIES.admits(limits.ONE_EACH))
    return admitted.with_columns(order=pl.lit(-1, pl.Int64))


def with_settings(records: pl.DataFrame, settings: pl.DataFrame) -> pl.DataFrame:
    """Set `rate`, `boot_time` and `out_is_reply` by the last settings up to each record."""

    def sole_rate(scope: str, within: list[str]) -> pl.Expr:
        """The rate of a scope's subjects, if they all have the same."""
        rates = pl.col("value").last().over(*{*within, "domain", "subject"})
        known = settings.filter(scope=scope).sort("order", maintain_order=True)
        agreed = known.with_columns(latest=rates).filter(pl.n_unique("latest").over(within) == 1)
        return last_of(agreed.with_columns(subject=pl.lit(0, pl.Int64)), pl.lit(0), within)

    def look_up(scope: str, subject: pl.Expr, within: list[str]) -> pl.Expr:
        known = settings.filter(scope=scope).sort("order", maintain_order=True)
        return last_of(known, subject, within)

    def last_of(known: pl.DataFrame, subject: pl.Expr, within: list[str]) -> pl.Expr:
        if known.is_empty():
            return pl.lit(None, pl.Int64)
        asked = records.select(*within, "order", subject=subject.cast(pl.Int64))
        # Neighbouring records mostly ask the same, so only the first of each run does.
        is_new = asked.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
        found = asked.filter(is_new).join_asof(
            known, on="order", by=[*within, "subject"], check_sortedness=False
        )
        return pl.lit(found["value"].gather(is_new.cum_sum() - 1))

    domain, whole = ["exporter", "domain"], pl.lit(0)
    return records.with_columns(
        rate=pl.coalesce(
            stated_rate(),
            pl.when(pl.col("header_rate") > 0).then("header_rate"),
            *(look_up(scope, pl.col(column), domain) for scope, column in _SCOPES.items()),
            look_up("domain", whole, domain),
            # A chassis may describe its samplers in one domain and use them in others.
            look_up("sampler", pl.col("sampler"), ["exporter"]),
            # Records need not name what the options do, nor share their domain.
            *(
                pl.when(pl.col(scope).is_null()).then(sole_rate(scope, within))
                for within in (domain, ["exporter"])
                for scope in ("sampler", "interface")
            ),
            pl.when(pl.col("sampler").fill_null(0) == 0).then(sole_rate("domain", ["exporter"])),
        ),
        out_is_reply=_OUT_DIFFERS | (look_up("replies", pl.col("id"), domain) == 1),
        boot_time=pl.col("boot_time").fill_null(look_up("boot", whole, domain)),
    )
