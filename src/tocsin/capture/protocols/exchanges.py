"""Parser state between batches: unanswered requests, and values that later messages refer to.

Rows have a `connection`, a `key` within it, and an `order` that grows through the run.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Rows in each `Held`. Beyond it, connections with the most rows lose their oldest.
MAX_HELD = 1 << 16
_PLACE = ("connection", "key", "order")

Connections = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Held:
    """Rows that are carried from one batch to the next."""

    def __init__(self) -> None:
        self.rows: pl.DataFrame | None = None

    def before(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that are held, and then these."""
        return rows if self.rows is None else pl.concat([self.rows, rows])

    def keep(self, rows: pl.DataFrame, is_needed: Mask, ended: Connections) -> Mask:
        """Replace the held rows by the needed ones of open connections. Returns that mask."""
        is_kept = is_needed & ~np.isin(rows["connection"].to_numpy(), ended)
        if is_kept.sum() > MAX_HELD:
            age = pl.col("order").rank("ordinal", descending=True).over("connection")
            ages = rows.filter(is_kept).select(age).to_series().to_numpy()
            is_kept[np.flatnonzero(is_kept)[np.argsort(ages, kind="stable")[MAX_HELD:]]] = False
        self.rows = rows.filter(is_kept).rechunk() if is_kept.any() else None
        return is_kept


class Exchanges:
    """Pairs each request with the response that comes next under its key."""

    def __init__(self) -> None:
        self._waiting = Held()

    def pair(
        self, requests: pl.DataFrame, responses: pl.DataFrame, ended: Connections
    ) -> pl.DataFrame:
        """The finished requests, each with its response's columns and order (`answered`).

        These are null if the key was used again, or the connection ended, without a response.
        """
        requests = self._waiting.before(requests)
        positions, continues = _by_key(requests, responses)
        following = np.full(len(positions), -1)
        following[positions[:-1][continues]] = positions[1:][continues]
        following = following[: len(requests)]
        is_settled = ~self._waiting.keep(requests, following < 0, ended)
        answers = responses.drop("connection", "key").rename({"order": "answered"})
        chosen = _gathered(answers, following[is_settled] - len(requests))
        return requests.filter(is_settled).hstack(chosen)


class Facts:
    """An as-of join across batches: the latest value under each key. All nulls delete it."""

    def __init__(self) -> None:
        self._known = Held()

    def look_up(self, rows: pl.DataFrame, facts: pl.DataFrame, ended: Connections) -> pl.DataFrame:
        """The rows, with the other columns of the last fact that came strictly before each."""
        facts = self._known.before(facts)
        positions, continues = _by_key(rows, facts)
        is_first = np.concatenate([[True], ~continues])[: len(positions)]
        places, is_fact = np.arange(len(positions)), positions >= len(rows)
        latest = np.empty_like(positions)
        latest[positions] = positions[np.maximum.accumulate(places * (is_fact | is_first))]
        values = facts.drop(_PLACE)
        is_last = np.roll(is_first, -1)
        is_needed = np.zeros(len(positions), bool)
        is_needed[latest[positions[is_last]]] = True
        says_something = values.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        self._known.keep(facts, is_needed[len(rows) :] & says_something.to_numpy(), ended)
        return rows.hstack(_gathered(values, latest[: len(rows)] - len(rows)))

    def holds(self, values: pl.DataFrame) -> pl.Series:
        """Whether each row has, in its columns, the values of a fact that is still known."""
        if self._known.rows is None:
            return pl.zeros(len(values), pl.Boolean, eager=True)
        known = self._known.rows[values.columns].unique().with_columns(is_known=True)
        found = values.join(known, values.columns, "left", maintain_order="left")
        return found["is_known"].is_not_null()


def _by_key(one: pl.DataFrame, other: pl.DataFrame) -> tuple[NDArray[np.intp], Mask]:
    """The rows of both in order of place, and whether each has the same key as the next."""
    connection, key, order = (
        np.concatenate([one[name].to_numpy(), other[name].to_numpy()]) for name in _PLACE
    )
    positions = np.lexsort((order, key, connection))
    connection, key = connection[positions], key[positions]
    return positions, (connection[1:] == connection[:-1]) & (key[1:] == key[:-1])


def _gathered(rows: pl.DataFrame, positions: NDArray[np.intp]) -> pl.DataFrame:
    """A negative position gives nulls."""
    index = pl.Series(np.maximum(positions, 0), dtype=pl.UInt32)
    return rows.select(pl.all().gather(index.set(pl.Series(positions < 0), None)))
