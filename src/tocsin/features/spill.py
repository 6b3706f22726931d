"""A summary's rows, packed in a temporary file, from which any range of shards can be read."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from tempfile import SpooledTemporaryFile
from threading import Lock

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from tocsin.features.packing import (
    Array,
    Dictionary,
    PackedRows,
    Section,
    Shards,
    codecs_of,
    pack_rows,
)
from tocsin.features.summary import SHARDS
from tocsin.sources.temporary.files import room_to_keep

_Spans = NDArray[np.int64]  # By shard, a start and a stop in the file.
_NOTHING = np.zeros((SHARDS, 2), np.int64)


@dataclass(frozen=True)
class _StoredRun:
    fields: Array
    width: int  # Words in a row.
    rows: _Spans
    dictionaries: dict[str, tuple[_Spans, _Spans]]


class Spill:
    """Threads may write at once, or read at once. The file has no name, so it cannot be left."""

    def __init__(self, empty: pl.DataFrame, bytes_in_memory: int) -> None:
        self._empty, self._schema, self._codecs = empty, empty.schema, codecs_of(empty)
        self._lock = Lock()
        self._file = SpooledTemporaryFile(bytes_in_memory)  # noqa: SIM115
        self._runs: list[_StoredRun] = []
        self.sizes = np.zeros(SHARDS, np.int64)  # The rows in each shard.

    def close(self) -> None:
        with suppress(OSError):  # Closing tries again to write what found no room.
            self._file.close()

    def write(self, rows: pl.DataFrame, shards: Shards) -> None:
        """`shards` has the shard of each row."""
        run = pack_rows(rows, shards, self._codecs)
        with self._lock, room_to_keep("summaries of the traffic"):
            dictionaries = {
                name: (self._append(lengths), self._append(text))
                for name, (lengths, text) in run.dictionaries.items()
            }
            width, spans = run.rows.array.shape[1], self._append(run.rows)
            self._file.flush()
            self._runs.append(_StoredRun(run.fields, width, spans, dictionaries))
            self.sizes += np.diff(run.rows.spans).ravel()

    def scan(self, shards: range) -> pl.LazyFrame:
        """A query unpacks only the columns that it uses, and only the rows that pass its filter."""
        if not self.sizes[shards.start : shards.stop].any():
            return self._empty.lazy()
        return register_io_source(partial(self._source, shards), schema=self._schema)

    def _source(
        self,
        shards: range,
        names: list[str] | None,
        predicate: pl.Expr | None,
        max_rows: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        rows, names = self._read_rows(shards), self._empty.columns if names is None else names
        if max_rows is not None:
            rows.keep(pl.Series(np.arange(rows.height) < max_rows))
        tested = pl.DataFrame()
        if predicate is not None:
            tested = pl.DataFrame(map(rows.column, {*predicate.meta.root_names()} or names[:1]))
            is_kept = tested.with_columns(_is_kept=predicate.fill_null(False))["_is_kept"]
            if not is_kept.all():
                rows.keep(is_kept)
                tested = tested.filter(is_kept)
        columns = [tested[name] if name in tested else rows.column(name) for name in names]
        yield pl.DataFrame(columns, height=rows.height)

    def _append(self, section: Section) -> _Spans:
        start = self._file.seek(0, os.SEEK_END)
        self._file.write(section.array.data)
        return start + section.spans * section.array[:1].nbytes

    def _read(self, sections: Sequence[_Spans], shards: range) -> tuple[Array, NDArray[np.int64]]:
        """The shards' bytes of all the sections, end to end, and how many each section gave."""
        spans = [(int(it[shards[0], 0]), int(it[shards[-1], 1])) for it in sections]
        sizes = np.diff(spans).ravel()
        data, filled = np.empty(sizes.sum(), np.uint8), 0
        with self._lock:
            for start, stop in spans:
                self._file.seek(start)
                filled += self._file.readinto(data[filled : filled + stop - start].data)
        return data, sizes

    def _read_rows(self, shards: range) -> PackedRows:
        runs = self._runs
        data, sizes = self._read([it.rows for it in runs], shards)
        widths, fields = np.array([it.width for it in runs]), np.stack([it.fields for it in runs])
        dictionary = partial(self._read_dictionary, shards)
        words = data.view(np.uint64)
        return PackedRows(self._codecs, words, sizes // (8 * widths), widths, fields, dictionary)

    def _read_dictionary(self, shards: range, name: str) -> Dictionary:
        sections = [it.dictionaries.get(name, (_NOTHING, _NOTHING)) for it in self._runs]
        lengths, sizes = self._read([it for it, _ in sections], shards)
        text, _ = self._read([it for _, it in sections], shards)
        skipped = np.array([it[shards[0], 0] - it[0, 0] for it, _ in sections])
        return Dictionary(lengths.view(np.uint32), text, (sizes.cumsum() - sizes - skipped) // 4)
