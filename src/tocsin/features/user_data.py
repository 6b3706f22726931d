"""Input for training or scoring, which is either network traffic or a plain table."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.columns import key
from tocsin.features.tables import as_frame, is_pandas
from tocsin.records.batch import Batch
from tocsin.sources.format import Reading
from tocsin.sources.inputs import each_input
from tocsin.sources.opening.frames import SLICE_ROWS
from tocsin.sources.plain.tables import read_table, refuse_narrowing, table_parts
from tocsin.sources.reading import log_losses, read_batches
from tocsin.sources.recognition import OpenInputs, open_inputs

Names = str | int | Iterable[str | int]


@dataclass(frozen=True)
class Data:
    reading: Reading
    opened: OpenInputs
    frame: pl.DataFrame | None  # If all that was given is one table in memory.

    @classmethod
    def open(cls, given: Any, reading: Reading, label: str | None = None) -> "Data":
        """Open paths or tables. For traffic, `label` names the column with the flows' labels."""
        items: list[Any] = each_input(given)
        frame = None
        if len(items) == 1 and not _is_path(items[0]):
            frame = as_frame(items[0])
            items = [_with_index(items[0], frame)]
        opened = open_inputs(items, reading)
        if not opened.is_traffic or label is None or key(label) == "label":
            return cls(reading, opened, frame)
        if not all(stream.reopens for given in opened.inputs for stream in given.streams):
            raise TocsinError(f"For traffic from a pipe, name the labels: --column label={label}")
        reading = replace(reading, columns={**reading.columns, "label": label})
        return cls(reading, open_inputs(items, reading), frame)

    @property
    def is_traffic(self) -> bool:
        return self.opened.is_traffic

    @property
    def is_packets(self) -> bool:
        """Whether it includes captures or flow exports, which have no order of rows."""
        return bool(self.opened.streams)

    def flows(self) -> Iterator[Batch]:
        return read_batches(self.opened, replace(self.reading, flows_only=True))

    def table(self) -> pl.DataFrame:
        if self.frame is None:
            return read_table(self.opened, self.reading)
        return self._count_rows(self.frame)

    def table_parts(self) -> Iterator[pl.DataFrame]:
        """The rows of `table`, in bounded memory. A column's type may differ between parts."""
        if self.frame is None:
            return table_parts(self.opened, self.reading)
        return self._count_rows(self.frame).iter_slices(SLICE_ROWS)

    def _count_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        refuse_narrowing(self.reading)
        self.reading.tally.read["rows"] += frame.height
        return frame


@contextmanager
def reading_by(reading: Reading | None, options: Mapping[str, Any]) -> Iterator[Reading]:
    """The caller's `reading` with the options applied, or a new one that logs what it skipped."""
    if reading:
        yield replace(reading, **options)
        return
    yield (reading := Reading.of(options))
    log_losses(reading.tally)


def several(names: Names) -> tuple[str, ...]:
    """One name or many, as a tuple of strings."""
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return tuple(map(str, [names] if is_one else names))  # type: ignore[arg-type]


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _with_index(given: Any, frame: pl.DataFrame) -> pl.DataFrame:
    """Add a named pandas index as columns, since it may hold the flows' timestamps."""
    if not is_pandas(given) or not any(given.index.names):
        return frame
    return frame.with_columns(as_frame(given.index.to_frame(index=False)))
