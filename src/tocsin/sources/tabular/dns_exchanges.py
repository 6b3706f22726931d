"""Pairs DNS queries with their responses, for logs that have a line for each."""

import polars as pl

MAX_WAITING = 1 << 16  # Older queries are given up as unanswered.

_ANSWER = ("response_code", "answers", "answer_bytes")


class DnsExchanges:
    """Messages are DNS events with `is_response`, and an `exchange` that a pair shares."""

    def __init__(self) -> None:
        self._waiting: pl.DataFrame | None = None
        self._latest: pl.DataFrame | None = None

    def add(self, messages: pl.DataFrame) -> pl.DataFrame:
        """Give the queries that are settled. A response with no query stands for one."""
        asked = messages.filter(~pl.col("is_response"))
        if self._waiting is not None:
            asked = pl.concat([self._waiting, asked])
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
        self._waiting = waiting.tail(MAX_WAITING)
        given_up = waiting.head(waiting.height - self._waiting.height)
        unasked = responses.join(asked, on="exchange", how="anti", maintain_order="left")
        return pl.concat([given_up, paired.filter(~is_open), unasked])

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

    def unanswered(self) -> pl.DataFrame | None:
        waiting, self._waiting = self._waiting, None
        return waiting
