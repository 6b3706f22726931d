"""Joins what a client said to what the server answered, across batches of messages."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.messages import END, Messages
from tocsin.records.events.event_type import CONNECTION

MAX_WAITING = 1 << 16  # Exchanges. Beyond it the oldest are given without what they lack.
_SHARED = ("connection", *(column.name for column in CONNECTION))


class Pairing:
    """Both sides' rows have a `key`, which no two rows of one side share, and `Messages.frame`."""

    def __init__(self) -> None:
        self.waiting: pl.DataFrame | None = None

    def merged(self, asked: pl.DataFrame, answered: pl.DataFrame) -> pl.DataFrame:
        """One row for each key, new or waiting. Columns of both sides are the client's."""
        rows = _merged(asked, answered)
        if self.waiting is None:
            return rows
        waiting, self.waiting = self.waiting, None
        is_touched = waiting["key"].is_in(rows["key"].implode())
        is_sequel = rows["key"].is_in(waiting["key"].filter(is_touched).implode())
        both = pl.concat([waiting.filter(is_touched), rows.filter(is_sequel)])
        # The client's row may be the later one, and has the exchange's time.
        combined = (
            both.sort("is_asked", descending=True, nulls_last=True, maintain_order=True)
            .group_by("key", maintain_order=True)
            .first(ignore_nulls=True)
            .select(rows.columns)
        )
        return pl.concat([waiting.filter(~is_touched), combined, rows.filter(~is_sequel)])

    def settled(self, rows: pl.DataFrame, is_complete: pl.Expr, messages: Messages) -> pl.DataFrame:
        """The rows that are complete, or whose connection has ended. The others wait."""
        ended = pl.Series(_ended(messages)).implode()
        is_done = is_complete.fill_null(False) | pl.col("connection").is_in(ended)
        is_settled = rows.select(is_done).to_series()
        if (surplus := (~is_settled).sum() - MAX_WAITING) > 0:
            is_settled |= (~is_settled).cum_sum() <= surplus
        self.waiting = None if is_settled.all() else rows.filter(~is_settled).rechunk()
        return rows.filter(is_settled)


def _merged(asked: pl.DataFrame, answered: pl.DataFrame) -> pl.DataFrame:
    asked = asked.with_columns(is_asked=True)
    answered = answered.with_columns(is_answered=True)
    paired = asked.join(answered.drop(_SHARED), "key", "left", maintain_order="left")
    if paired["is_answered"].count() == answered.height:
        return paired
    return pl.concat([paired, answered.join(asked, "key", "anti")], how="diagonal")


def _ended(messages: Messages) -> NDArray[np.int64]:
    return messages.rows["connection"][messages.rows["part"] == END]  # type: ignore[no-any-return]
