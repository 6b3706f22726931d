"""A sample of each story's contacts for a chart, the same however the rows were divided."""

import polars as pl

MAX_POINTS = 400


def as_dots(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Each contact as a dot, with a draw that depends on its key alone and picks the sample."""
    low = pl.col("src_ip", "dst_ip").cast(pl.UInt64, wrap_numerical=True).name.suffix("_low")
    key = pl.col("src_ip_low") * 65_599 + pl.col("dst_ip_low") * 131_071 + pl.col("port")
    return rows.with_columns(low, pl.col("port").fill_null(0)).select(
        "story",
        "port",
        host=(pl.col("dst_ip_low") % 256),
        second=pl.col("first").dt.epoch("ms") / 1e3,
        draw=key * pl.lit(0x9E3779B97F4A7C15, pl.UInt64),
    )


def sample_dots(dots: pl.LazyFrame) -> pl.LazyFrame:
    """In each of MAX_POINTS slots of a story, the dot with the lowest draw."""
    draw = pl.col("draw")
    dots = dots.with_columns(
        slot=pl.col("story").cast(pl.UInt64) * MAX_POINTS + draw // 2**32 % MAX_POINTS
    )
    kept = dots.filter(draw == draw.min().over("slot"))
    return kept.group_by("story", "draw", "host", "port").agg(pl.min("second"))
