"""Tables as Parquet, CSV or JSON lines, written piece by piece."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
import polars.selectors as cs

from tocsin.errors import TocsinError
from tocsin.files import is_special, whole_file
from tocsin.records.cell_text import protect

MEANINGS_KEY = "tocsin.columns"
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.6fZ"
_TEXT_ROWS = 1 << 15  # Encoded at once. As text, rows take several times their size in memory.
_ROW_GROUP_ROWS = 1 << 16  # At least. Row groups that are small are slow to read.


@contextmanager
def table_writer(
    path: Path | None, meanings: Mapping[str, str] | None = None, piped_as: str = ".csv"
) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends a frame to `path`, or else to standard output.

    The suffix chooses the format. Write at least one frame, even if empty: it gives the columns.
    Parquet keeps `meanings`, by column, in its metadata. Times are written as UTC.
    """
    suffix = piped_as if path is None else _format_of(path)
    with ExitStack() as stack:
        file: BinaryIO = sys.stdout.buffer
        if path is not None:
            file = stack.enter_context(stack.enter_context(whole_file(path)).open("wb"))
        if suffix == ".parquet":
            yield stack.enter_context(closing(_Parquet(file, meanings or {}))).write
        else:
            yield _Text(file, _csv if suffix == ".csv" else _json_lines).write


def _format_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) in (".parquet", ".csv", ".jsonl"):
        return suffix
    if is_special(path):  # Pipes and devices are like standard output.
        return ".csv"
    raise TocsinError(f"Cannot tell the format of {path}. End it in .parquet, .csv or .jsonl.")


def plain_types(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn dictionary codes into the text that they stand for."""
    return frame.with_columns(pl.col(pl.Enum, pl.Categorical).cast(pl.String))


def csv_pieces(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """One CSV file, a frame at a time."""
    for place, frame in enumerate(frames):
        _csv(frame, piece := io.BytesIO(), first=not place)
        yield piece.getvalue()


def _csv(frame: pl.DataFrame, out: io.BytesIO, first: bool) -> None:
    frame = plain_types(flatten_lists(frame))
    frame = frame.with_columns(map(protect, frame.select(pl.col(pl.String))))
    frame.write_csv(out, include_header=first, datetime_format=_TIME_FORMAT)


def flatten_lists(frame: pl.DataFrame) -> pl.DataFrame:
    """With each list as one text, parted by spaces."""
    return frame.with_columns(cs.list().cast(pl.List(pl.String)).list.join(" "))


def _json_lines(frame: pl.DataFrame, out: io.BytesIO, first: bool) -> None:
    frame.with_columns(pl.col(pl.Datetime).dt.to_string(_TIME_FORMAT)).write_ndjson(out)


class _Text:
    def __init__(
        self, file: BinaryIO, encode: Callable[[pl.DataFrame, io.BytesIO, bool], None]
    ) -> None:
        self._file = file
        self._encode = encode
        self._first = True

    def write(self, frame: pl.DataFrame) -> None:
        frame = frame.with_columns(pl.col(pl.Datetime).dt.convert_time_zone("UTC"))
        for offset in range(0, max(len(frame), 1), _TEXT_ROWS):
            # Polars would hide the cause of a failed write, such as a closed pipe or a full disk.
            encoded = io.BytesIO()
            self._encode(frame.slice(offset, _TEXT_ROWS), encoded, self._first)
            self._file.write(encoded.getbuffer())
            self._first = False
        self._file.flush()


class _Parquet:
    def __init__(self, file: BinaryIO, meanings: Mapping[str, str]) -> None:
        self._file = file
        self._meanings = meanings
        self._writer: Any = None
        self._waiting: list[pl.DataFrame] = []

    def write(self, frame: pl.DataFrame) -> None:
        self._waiting.append(frame)
        if sum(map(len, self._waiting)) >= _ROW_GROUP_ROWS:
            self._write_row_group()

    def close(self) -> None:
        if self._waiting:
            self._write_row_group()
        if self._writer:
            self._writer.add_key_value_metadata({MEANINGS_KEY: json.dumps(dict(self._meanings))})
            self._writer.close()

    def _write_row_group(self) -> None:
        from pyarrow import parquet

        frame, self._waiting = pl.concat(self._waiting), []
        table = plain_types(frame).to_arrow()
        self._writer = self._writer or parquet.ParquetWriter(
            self._file,
            table.schema,
            compression="snappy",
            write_batch_size=_ROW_GROUP_ROWS,
            use_dictionary=frame.select(pl.col(pl.Enum, pl.Categorical)).columns,
            write_statistics=frame.select(pl.col(pl.Datetime)).columns,
        )
        self._writer.write_table(table)
