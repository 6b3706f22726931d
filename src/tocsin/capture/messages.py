"""Application messages, cut to their first bytes, as protocol parsers receive them."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.message_row import BYTES, END, MESSAGE, SIZE
from tocsin.capture.spans import Distinct, Positions, texts
from tocsin.capture.wire import Bytes, Rows
from tocsin.records.address_text import from_words
from tocsin.records.events.event_type import EventType
from tocsin.records.flow import PROTOCOL, TIME
from tocsin.records.tally import Tally

__all__ = ["BYTES", "END", "MESSAGE", "SIZE", "Events", "Messages", "Parser"]

Events = dict[EventType, pl.DataFrame]


class Messages(NamedTuple):
    """Each connection's messages are in the order in which they were completed."""

    rows: Rows  # Of MESSAGE.
    data: Bytes  # Read-only.

    def where(self, chosen: NDArray[Any]) -> "Messages":
        """The rows of a mask, or at some positions."""
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Messages(self.rows.take(positions), self.data)

    def column(self, name: str) -> pl.Series:
        return pl.Series(name, np.ascontiguousarray(self.rows[name]))

    def frame(self) -> pl.DataFrame:
        """Each row's `connection`, and the columns with which every event begins."""
        return pl.DataFrame(
            [
                self.column("connection"),
                self.column("time").cast(TIME),
                self._address("src"),
                self.column("src_port"),
                self._address("dst"),
                self.column("dst_port"),
                self.column("transport").cast(pl.UInt16).cat.to(PROTOCOL),
            ]
        )

    def _address(self, side: str) -> pl.Series:
        high, low = (self.rows[f"{side}_{word}"].astype(np.uint64) for word in ("high", "low"))
        return from_words(high, low, f"{side}_ip")

    def texts(self, starts: Positions, ends: Positions, lower: bool = False) -> pl.Series:
        return texts(self.data, starts, ends, lower)

    def binaries(self, starts: Positions, ends: Positions) -> pl.Series:
        """Spans of `data` as they are. A negative start gives null."""
        distinct = Distinct.of(self.data, starts, ends)
        return distinct.spread(pl.Series(distinct.contents(), dtype=pl.Binary))


class Parser(Protocol):
    """Turns the messages of some protocols into events. It is made without arguments."""

    def parse(self, messages: Messages, tally: Tally) -> Events:
        """The events that these messages complete. The result must not depend on the batching."""

    def pending(self) -> Events:
        """The events that would result if every connection ended now. Changes no state."""
