"""Runs a protocol's kernel over messages, and gives its rows as a frame."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.messages import END, Events, Messages
from tocsin.capture.protocols.fields import LENGTH_BITS, ROWS_USED, SPAN, TEXT, TEXT_USED, Output
from tocsin.capture.spans import texts
from tocsin.capture.wire import Bytes, Rows
from tocsin.records.events.event_type import CONNECTION
from tocsin.records.tally import Tally

ORIGIN = ("connection", "key", "order", *(column.name for column in CONNECTION))
MAX_NESTING = 32

Kernel = Callable[[Bytes, Rows, Output], None]


class EagerParser:
    """A parser that emits each event once it is complete, and never has pending ones."""

    def pending(self) -> Events:
        return {}


def opened(messages: Messages) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """The messages as a frame with their offsets, and the connections that end in this batch."""
    is_end = messages.rows["part"] == END
    said = messages.where(~is_end)
    start, length, size = map(said.column, ("offset", "length", "size"))
    frame = said.frame().with_columns(
        said.column("from_client"),
        size,
        start=start,
        end=start + length,
        is_cut=length < size,
        variant=said.column("protocol").cast(pl.Int64),
    )
    return frame, messages.rows["connection"][is_end]


class Decoder:
    """Runs a kernel and joins its rows to their messages' columns, numbered by `order`.

    A row's own `start` and `end` mark a part of its message for another decoder to read.
    """

    def __init__(self, name: str, kernel: Kernel, row: np.dtype[np.void]) -> None:
        self._name, self._kernel, self._row = name, kernel, row
        self._decoded = 0

    def __call__(self, data: Bytes, messages: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        spans = np.zeros(len(messages), SPAN)
        for name in {"start", "end", "variant", "from_client"}.intersection(messages.columns):
            spans[name] = messages[name].to_numpy()
        rows, text = self._run(data, spans)
        if spans["malformed"].any():
            is_whole = ~messages["is_cut"].to_numpy()
            tally.skip(f"malformed_{self._name}", int((spans["malformed"] & is_whole).sum()))
        index = rows["message"]
        columns = {name: _column(rows[name], text) for name in (self._row.names or ())[1:]}
        if "start" in columns:
            first, last = spans["start"][index], spans["end"][index]
            for name in ("start", "end"):
                columns[name] = pl.Series(np.clip(first + rows[name], first, last))
        columns["order"] = pl.Series(self._decoded + np.arange(len(rows)))
        self._decoded += len(rows)
        inherited = messages.drop(columns, strict=False)[np.ascontiguousarray(index)]
        return inherited.hstack([column.alias(name) for name, column in columns.items()])

    def _run(self, data: Bytes, spans: Rows) -> tuple[Rows, Bytes]:
        """A kernel keeps no state, so it runs again if its output was too small."""
        row_room, text_room = 2 * len(spans) + 16, 128 * len(spans) + 4096
        while True:
            rows, text = np.zeros(row_room, self._row), np.empty(text_room, np.uint8)
            counts = np.zeros(3, np.int64)
            if len(spans):
                self._kernel(data, spans, Output(rows, text, counts, np.zeros(MAX_NESTING, "i8")))
            if counts[ROWS_USED] <= row_room and counts[TEXT_USED] <= text_room:
                text.flags.writeable = False
                return rows[: counts[ROWS_USED]], text
            row_room, text_room = int(counts[ROWS_USED]) + 1, 2 * int(counts[TEXT_USED]) + 4096


def _column(values: NDArray[Any], text: Bytes) -> pl.Series:
    if values.dtype != TEXT:
        return pl.Series(np.ascontiguousarray(values))
    packed = values.astype(np.int64)
    starts = (packed >> LENGTH_BITS) - 1
    return texts(text, starts, starts + (packed & (1 << LENGTH_BITS) - 1))


def united(parts: Iterable[Events]) -> Events:
    whole: Events = {}
    for events in parts:
        for type, frame in events.items():
            rows = type.conform(frame)
            whole[type] = pl.concat([whole[type], rows]) if type in whole else rows
    return whole


def end_to_end(blobs: pl.Series) -> tuple[Bytes, pl.DataFrame]:
    """A binary column as one read-only buffer, with each value's `start` and `end` in it."""
    blobs = blobs.fill_null(b"")
    data = np.array(blobs.cast(pl.List(pl.UInt8)).explode(empty_as_null=False), np.uint8)
    data.flags.writeable = False
    sizes = blobs.bin.size().cast(pl.Int64)
    return data, pl.DataFrame({"start": sizes.cum_sum() - sizes, "end": sizes.cum_sum()})


def as_text(blobs: pl.Series) -> pl.Series:
    data, spans = end_to_end(blobs)
    starts = np.where(blobs.is_null().to_numpy(), -1, spans["start"].to_numpy())
    return texts(data, starts, spans["end"].to_numpy())


def named(code: pl.Expr, names: dict[int, str] | dict[str, str]) -> pl.Expr:
    """The name of each code, or else the code itself."""
    return code.replace_strict(names, default=code.cast(pl.String), return_dtype=pl.String)
