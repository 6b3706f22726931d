"""The heads of application messages, as the stream layer hands them to protocol parsers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.message_row import BYTES, END, MESSAGE, SIZE
from tocsin.capture.wire import Bytes, Rows, byte, printable
from tocsin.compilation import kernel
from tocsin.records.address_text import from_words
from tocsin.records.events.event_type import EventType
from tocsin.records.flow import PROTOCOL, TIME
from tocsin.records.tally import Tally

__all__ = ["BYTES", "END", "MESSAGE", "SIZE", "Events", "Messages", "Parser"]

Events = dict[EventType, pl.DataFrame]
Positions = NDArray[Any]


class Messages(NamedTuple):
    """Each connection's messages are in the order in which they were completed."""

    rows: Rows  # Of MESSAGE.
    data: Bytes  # Read-only.

    @classmethod
    def joined(cls, parts: Sequence["Messages"]) -> "Messages":
        """A copy of all the parts, in order."""
        rows = np.concatenate([part.rows.view(np.uint8) for part in parts]).view(MESSAGE)
        data = np.concatenate([part.data for part in parts])
        data.flags.writeable = False
        starts = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
        rows["offset"] += np.repeat(starts, [len(part.rows) for part in parts])
        return cls(rows, data)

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
        words = (self.rows[f"{side}_{word}"].astype(np.uint64) for word in ("high", "low"))
        return from_words(*words).alias(f"{side}_ip")

    def texts(self, starts: Positions, ends: Positions, lower: bool = False) -> pl.Series:
        return texts(self.data, starts, ends, lower)

    def binaries(self, starts: Positions, ends: Positions) -> pl.Series:
        """Spans of `data` as they are. A negative start gives null."""
        first, last = _normalised(starts, ends)
        spans = pl.DataFrame({"start": first, "length": last - first})
        whole = pl.lit(pl.Series([self.data.tobytes()], dtype=pl.Binary)).first()
        start = pl.when(pl.col("start") >= 0).then("start")
        return spans.select(whole.bin.slice(start, "length").alias("")).to_series()


class Parser(Protocol):
    """Turns the messages of some protocols into events. It is made without arguments."""

    def parse(self, messages: Messages, tally: Tally) -> Events:
        """The events that these messages complete. The result must not depend on the batching."""

    def pending(self) -> Events:
        """What would be given if every connection ended now. Changes nothing."""


def texts(data: Bytes, starts: Positions, ends: Positions, lower: bool = False) -> pl.Series:
    """Spans of read-only `data` as strings. A negative start gives null.

    Control characters become `?`, and bytes that are not UTF-8 are spelled as in Zeek: \\xff.
    """
    first, last = _normalised(starts, ends)
    is_known = first >= 0
    if not is_known.any():
        return pl.Series(dtype=pl.String).clear(len(first))
    text = np.empty(int((last - first).sum()) + len(first), np.uint8)
    _spell(data, first, last, lower, text)
    column = lines(text.data)
    return column if is_known.all() else column.set(pl.Series(~is_known), None)


def lines(text: bytes | memoryview) -> pl.Series:
    """The strings of a buffer in which each is ended by a newline."""
    whole = pl.Series([str(text[:-1], "utf-8", "backslashreplace")])
    return whole.str.split("\n").explode(empty_as_null=False)


def _normalised(starts: Positions, ends: Positions) -> tuple[Positions, Positions]:
    first = np.array(starts, np.int64)
    return first, np.where(first < 0, first, np.maximum(ends, first))


@kernel
def _spell(data: Bytes, starts: Positions, ends: Positions, lower: bool, text: Bytes) -> None:
    used = 0
    for row in range(len(starts)):
        start, length = starts[row], ends[row] - starts[row]
        for index in range(length):
            character = byte(data, start + index)
            is_kept = (character >= 0x41) & (character <= 0x5A) & (not lower)
            text[np.uintp(used + index)] = character if is_kept else printable(character)
        text[used + length] = 0x0A
        used += length + 1
