"""Long connections that are logged repeatedly while open, each time with their running totals."""

from datetime import timedelta

import polars as pl

from tocsin.records.flow import END_REASON, end
from tocsin.records.tally import Tally

# Zeek's add-ons log an open connection hourly, or at most daily.
_MAX_SILENCE = timedelta(hours=25)


class RunningTotals:
    """Keeps the latest row of each connection, until its final one comes."""

    def __init__(self, tally: Tally, rows: pl.DataFrame | None = None) -> None:
        self._tally, self.rows = tally, pl.DataFrame() if rows is None else rows

    def add(self, flows: pl.DataFrame) -> None:
        flows = flows.with_columns(end_reason=pl.lit("open", END_REASON))
        both = pl.concat([self.rows, flows], how="diagonal_relaxed")
        in_order = both.sort("duration", "packets", maintain_order=True)
        self.rows = in_order.unique(["link", "start"], keep="last", maintain_order=True)
        self._tally.skip("running_total", both.height - self.rows.height)

    def close(self, finished: pl.DataFrame) -> None:
        if held := self.rows.height:
            self.rows = self.rows.join(finished.select("link", "start"), ["link", "start"], "anti")
            self._tally.skip("running_total", held - self.rows.height)

    def take_stale(self) -> pl.DataFrame | None:
        """Remove and return the connections that stopped being logged without a final row."""
        if self.rows.is_empty():
            return None
        is_stale = end < end.median() - _MAX_SILENCE
        stale, self.rows = self.rows.filter(is_stale), self.rows.remove(is_stale)
        return stale if stale.height else None
