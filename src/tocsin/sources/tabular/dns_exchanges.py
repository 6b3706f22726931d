"""Pairs DNS queries with their responses, for logs that have a line for each."""

from datetime import timedelta

import polars as pl

MAX_WAITING = 1 << 16  # Older queries are given up as unanswered.

_ANSWER = ("response_code", "answers", "answer_bytes")


class DnsExchanges:
    """Messages are DNS events with `is_response`, and an `exchange` that a pair shares."""

    def __init__(
        self, waiting: pl.DataFrame | None = None, max_delay: timedelta | None = None
    ) -> None:
        self.waiting = pl.DataFrame() if waiting is None else waiting
        self._max_delay = max_delay
        self._latest: pl.DataFrame | None = None

    def add(self, messages: pl.DataFrame) -> pl.DataFrame:
        """Return the queries that were answered or timed out, and the unsolicited responses."""
        asked = messages.filter(~pl.col("is_response"))
        if self.waiting.height:
            asked = pl.concat([asked.clear(), self.waiting, asked], how="diagonal")
        responses = self._responses(messages.filter("is_response"))
        paired = asked.drop(_ANSWER).join(
            responses.select("exchange", *_ANSWER, answered=pl.lit(True)),
            on="exchange",
            how="left",
            maintain_order="left",
        )
        is_open = paired["answered"].is_null()
        paired = paired.select(messages.columns)
        waiting = paired.filter(is_open)
        is_late = pl.int_range(pl.len()) < pl.len().cast(pl.Int64) - MAX_WAITING
        if self._max_delay:
            is_late |= pl.col("time") < messages.select(pl.median("time") - self._max_delay).item()
        given_up, self.waiting = waiting.filter(is_late), waiting.remove(is_late)
        unsolicited = responses.join(asked, on="exchange", how="anti", maintain_order="left")
        return pl.concat([given_up, paired.filter(~is_open), unsolicited])

    def _responses(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Old logs have a line for each record of a response, and a block may end among them."""
        earlier = self._latest
        if lines.height:
            self._latest = lines.select("exchange", "time").tail(1)
        if earlier is not None:
            lines = lines.join(earlier, on=earlier.columns, how="anti", maintain_order="left")
        if not lines["exchange"].is_duplicated().any():
            return lines
        size, answers = pl.col("answer_bytes"), pl.col("answers")
        lines = lines.with_columns(
            pl.when(size.is_not_null()).then(size.sum().over("exchange", "time")),
            answers.filter(answers != "").str.join(",").over("exchange", "time"),
        )
        return lines.unique("exchange", keep="first", maintain_order=True)
