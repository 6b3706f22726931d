"""Inputs that already have columns: Parquet files and tables in memory."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tocsin.errors import TocsinError
from tocsin.sources.format import Stream
from tocsin.sources.temporary.files import Copy

SLICE_ROWS = 1 << 17

_STDERR = 2
_diverting = threading.RLock()


def parquet_stream(stream: Stream, path: Path | None) -> Stream:
    if path is None:
        copy = Copy(stream)
        stream, path = replace(stream, open=copy.open, reopens=True), copy.path
    table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    with table_errors(stream.name), quiet_panics():
        table.collect_schema()
    return replace(stream, table=table)


@contextmanager
def table_errors(name: str) -> Iterator[None]:
    """Turn Polars' errors into a TocsinError that names the input."""
    try:
        yield
    except pl.exceptions.PanicException as error:
        raise TocsinError(f"{name} is a damaged table.") from error
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise TocsinError(f"{name} is a damaged or incomplete table ({reason}).") from error


def _collect(table: pl.LazyFrame, name: str) -> pl.DataFrame:
    with table_errors(name), quiet_panics():
        return table.collect()


def slices(
    table: pl.LazyFrame, name: str, rows: range | None = None
) -> Iterator[tuple[int, pl.DataFrame]]:
    """All the rows, or some, a slice at a time. Each comes with the number of its first row."""
    rows = rows or range(sys.maxsize)
    for first in rows[::SLICE_ROWS]:
        frame = _collect(table.slice(first, min(SLICE_ROWS, rows.stop - first)), name)
        if frame.height:
            yield first, frame
        if frame.height < SLICE_ROWS:
            return


def lazy_frame(table: Any) -> pl.LazyFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy()
    if type(table).__module__.partition(".")[0] == "pandas":
        named_index = any(name is not None for name in table.index.names)
        return pl.DataFrame(table.reset_index(drop=not named_index)).lazy()
    if hasattr(table, "__arrow_c_stream__"):
        return pl.DataFrame(table).lazy()
    raise TocsinError(f"Expected a path or a table, not {type(table).__name__}.")


@contextmanager
def quiet_panics() -> Iterator[None]:
    """Suppress the backtrace that Polars prints when it panics on a damaged file."""
    with _diverting, ExitStack() as stack:
        with suppress(OSError):  # No temporary folder, or no standard error.
            stack.enter_context(_held_back())
        yield


@contextmanager
def _held_back() -> Iterator[None]:
    """Hold back standard error, and pass it on afterwards unless there was a panic."""
    with os.fdopen(os.dup(_STDERR), "wb") as original, tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), _STDERR)
        try:
            yield
        except pl.exceptions.PanicException:
            held.truncate(0)
            raise
        finally:
            os.dup2(original.fileno(), _STDERR)
            held.seek(0)
            original.write(held.read())
