"""Limits on the memory that exporters can make the decoder use."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class DecoderLimits:
    each: int  # For one exporter.
    total: int

    def admits(self, cost: pl.Expr) -> pl.Expr:
        """Which rows to keep: each exporter's newest, evicting first from those that hold most."""
        held = cost.cum_sum(reverse=True).over("exporter")
        by_share = held.arg_sort()
        together = cost.gather(by_share).cum_sum().gather(by_share.arg_sort())
        return (held <= self.each) & (together <= self.total)


ONE_EACH = pl.col("exporter").is_not_null().cast(pl.Int64)
ENTRY_BYTES = 200  # What a template or a waiting set costs beside its own bytes.
TEMPLATE_BYTES = DecoderLimits(each=1 << 20, total=16 << 20)
WAITING_BYTES = DecoderLimits(each=8 << 20, total=32 << 20)
ENTRIES = DecoderLimits(each=4096, total=1 << 17)  # Of sampling rates, and of clocks.
WAITING_SECONDS = 1800
