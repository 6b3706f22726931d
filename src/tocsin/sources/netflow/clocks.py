"""Derives a flow's start and end from an exporter's various timestamps."""

import polars as pl

from tocsin.sources.corrections import is_absurd_duration
from tocsin.sources.netflow import limits
from tocsin.sources.netflow.framing import IPFIX, V5, V9

LATEST = 7_258_118_400 * 1_000_000  # The year 2200.
_CLOCK = ("exporter", "version", "domain")
_JITTER = 2000  # Milliseconds.
_HOUR = 3_600_000
_WRAP = 1 << 32
_NTP_EPOCH = 2_208_988_800  # Seconds from 1900 to 1970.


def with_boot_times(
    pieces: pl.DataFrame, clocks: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Add `booted`, when uptime was 0, to each piece. Also return the clocks for the next batch.

    A header's time is cut to whole seconds, so the boot time that it implies jitters, enough to
    put a reply before its request. One value is kept until it is an hour old or clearly off.
    """
    boot, hour = pl.col("exported") - pl.col("uptime"), pl.col("exported") // _HOUR
    readings = pl.concat([clocks, pieces.select(*_CLOCK, "exported", "uptime")], how="diagonal")
    steady = ((boot.diff().abs() <= _JITTER) & (hour.diff() == 0)).fill_null(False)
    booted = pl.col("booted") if clocks.width else pl.lit(None, pl.Int64)
    readings = readings.with_columns(
        booted=booted.fill_null(pl.when(~steady).then(boot)).forward_fill().over(_CLOCK)
    )
    latest = readings.filter(pl.col("version").is_in([V5, V9])).unique(
        _CLOCK, keep="last", maintain_order=True
    )
    return (
        pieces.with_columns(readings["booted"].slice(clocks.height)),
        latest.filter(limits.ENTRIES.admits(limits.ONE_EACH)),
    )


def with_times(records: pl.LazyFrame) -> pl.LazyFrame:
    """Add `first` and `last`, in microseconds since 1970."""
    is_ipfix, exported = pl.col("version") == IPFIX, pl.col("exported")
    # IPFIX has no uptime in its header. Without a boot time, a flow is taken to have just ended.
    uptime = (exported - pl.col("boot_time")).fill_null(pl.col("end_uptime"))
    records = records.with_columns(
        now=pl.when(is_ipfix).then(exported).otherwise(pl.col("booted") + pl.col("uptime")),
        uptime=pl.when(is_ipfix).then(uptime).otherwise("uptime"),
    ).with_columns(first=_time("start"), last=_time("end"))
    first, last = pl.col("first"), pl.col("last")
    lasted = pl.col("duration").fill_null(0) * 1000
    moment = pl.coalesce(
        pl.col("event_time") * 1000, pl.when(exported > 0).then(exported * 1000), "time"
    )
    ended = pl.coalesce(last, first + pl.col("duration") * 1000, moment)
    began = first.fill_null(ended - lasted)
    records = records.with_columns(
        first=pl.min_horizontal(began, ended), last=pl.max_horizontal(began, ended)
    )
    # Of two times that cannot both be right, the one nearer to the export is believed.
    is_absurd = is_absurd_duration((last - first) / 1e6, pl.coalesce("packets", "total_packets"))
    is_absurd &= last <= LATEST  # Else the record is damaged.
    nearer = pl.when(moment - first < last - moment).then(first).otherwise(last)
    return records.with_columns(
        pl.when(is_absurd).then(nearer).otherwise(edge).alias(edge) for edge in ("first", "last")
    )


def _time(edge: str) -> pl.Expr:
    ntp = pl.col(f"{edge}_ntp")
    # Uptime wraps after 49.7 days, and a flow may be stamped a little after its header.
    age = (pl.col("uptime") - pl.col(f"{edge}_uptime") + _WRAP // 2) % _WRAP - _WRAP // 2
    return pl.coalesce(
        (ntp // _WRAP - _NTP_EPOCH) % _WRAP * 1_000_000
        + (ntp % _WRAP * 1_000_000 + _WRAP // 2) // _WRAP,
        pl.col(f"{edge}_milliseconds").replace(0, None) * 1000,
        pl.col(f"{edge}_seconds").replace(0, None) * 1_000_000,
        pl.col("exported") * 1000 - pl.col(f"{edge}_ago"),
        (pl.col("now") - age) * 1000,
    )
