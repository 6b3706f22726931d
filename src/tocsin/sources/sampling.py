"""Sampling rates that the input does not state: given by the user, or inferred from counts."""

from dataclasses import replace

import numpy as np
import polars as pl

from tocsin.records.batch import Batch

# If the collector does not flag sampling, it takes this many records, all multiples of at least
# this rate.
_MIN_RECORDS, _MIN_RATE = 50, 32
_MAX_RATE = 0xFFFFFFFF
_COUNTS = pl.col("^(src_|dst_)?(packets|bytes|payload)$")


def at_rate(batch: Batch, rate: int | None) -> Batch:
    """Rescale the flows' counts to this sampling rate, undoing any earlier scaling."""
    if rate is None:
        return batch
    factor = rate / pl.col("sampling_rate").fill_null(1).clip(1)
    scaled = (_COUNTS * factor).round().cast(pl.Int64, strict=False)
    flows = batch.flows.with_columns(scaled, sampling_rate=pl.lit(rate, pl.UInt32))
    return replace(batch, flows=flows)


def rate_of_scaled(records: pl.DataFrame) -> pl.Series:
    """The rate by which a collector has multiplied the counts: each sensor's common divisor.

    `sampled` says whether it did so to a record, and is null where the collector does not say.
    """
    packets, size = (records[name].fill_null(0).to_numpy() for name in ("src_packets", "src_bytes"))
    if not records["sampled"].any() and (packets >= _MIN_RATE).sum() < _MIN_RECORDS:
        return pl.Series(dtype=pl.UInt32).clear(records.height)
    divisor = pl.col("divisor")
    common = divisor.map_batches(_common_divisor, pl.Int64, returns_scalar=True)
    rates = (
        records.select("sensor", "sampled", divisor=np.gcd(packets, size))
        .with_columns(common.over("sensor", "sampled"), records=pl.len().over("sensor"))
        .with_columns(
            pl.col("sampled").fill_null(
                (divisor >= _MIN_RATE) & (pl.col("records") >= _MIN_RECORDS)
            )
        )
    )
    rate = pl.when("sampled", divisor.is_between(2, _MAX_RATE)).then(divisor)
    return rates.select(rate).to_series().cast(pl.UInt32)


def _common_divisor(numbers: pl.Series) -> int:
    return int(np.gcd.reduce(numbers.to_numpy()))
