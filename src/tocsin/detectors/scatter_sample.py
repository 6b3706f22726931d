"""A sample of each story's contacts for a chart, the same however the rows were divided."""

import numpy as np
import polars as pl

from tocsin.features.grouping import Grouping
from tocsin.features.merging import MIN, merge_by_key

MAX_POINTS = 400


def as_dots(rows: pl.DataFrame) -> pl.DataFrame:
    """Each contact as a dot, with a draw that depends on its key alone and picks the sample."""
    source, target = (
        pl.col(it).cast(pl.UInt64, wrap_numerical=True) for it in ("src_ip", "dst_ip")
    )
    port = pl.col("port").fill_null(0)
    return rows.select(
        "story",
        "first",
        port,
        host=target.cast(pl.UInt8, wrap_numerical=True),
        draw=(source * 65_599 + target * 131_071 + port) * pl.lit(0x9E3779B97F4A7C15, pl.UInt64),
    )


def sample_dots(dots: pl.DataFrame) -> pl.DataFrame:
    """In each of MAX_POINTS slots of a story, the dot with the lowest draw."""
    draw = dots["draw"].to_numpy()
    slots = Grouping(dots["story"].to_numpy(), (draw >> 32).astype(np.uint32) % MAX_POINTS)
    signed = (draw ^ (1 << 63)).view(np.int64)  # In the same order.
    kept = dots.filter(signed == slots.spread(slots.min(signed)))
    return merge_by_key(kept, ("story", "port", "host", "draw"), {"first": MIN})
