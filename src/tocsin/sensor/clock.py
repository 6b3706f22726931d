"""Event time: the clock by the traffic's timestamps, which need not agree with the wall clock."""

import time
from datetime import UTC, datetime, timedelta

import polars as pl

_LATEST = datetime(9000, 1, 1, tzinfo=UTC)


class TrafficClock:
    """Each batch sets it anew, so a wrong timestamp misleads it only until the next batch."""

    def __init__(self, quantile: float, reading: datetime | None = None) -> None:
        """The clock is set to this `quantile` of each batch's timestamps."""
        self._quantile = quantile
        self._reading, self._read_at = reading, time.monotonic()

    def observe(self, times: pl.Series) -> None:
        if len(times := times.drop_nulls()):
            position = round(self._quantile * (len(times) - 1))
            self._reading = times.clip(None, _LATEST).sort()[position]
            self._read_at = time.monotonic()

    @property
    def now(self) -> datetime | None:
        """Without traffic, it advances with the wall clock."""
        return self._reading and self._reading + timedelta(seconds=time.monotonic() - self._read_at)
