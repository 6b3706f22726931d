"""Leaves out a second copy of a log whose rows have no id, as `cat a a` makes.

Two like rows of such a log may be two flows. But a stretch that repeats the log from its first row,
in order, is a copy.
"""

import os
import weakref
from tempfile import SpooledTemporaryFile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.records.tally import Tally
from tocsin.sources.temporary.files import room_to_keep

Hashes = NDArray[np.uint64]

_IDENTITY = ("start", "duration", "src_ip", "src_port", "dst_ip", "dst_port", "src_bytes")
_MIN_ROWS_AT_ONE_TIME = 20  # Distinct ones. Fewer that recur with one timestamp may be a flood.
_BYTES_IN_MEMORY = 1 << 23
_FIRST_ROWS = 1_000  # A copy that breaks off is one only if it has as many.
_MAX_COPIES = 1_000  # In one block.


class ReplayFilter:
    """Takes rows in the order of their logs, one `origin` after another."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._log: _Log | None = None

    def new(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        hashes = rows[[name for name in _IDENTITY if name in rows]].hash_rows().to_numpy()
        origins, starts = rows["origin"].to_numpy(), rows["start"].to_physical().to_numpy()
        firsts = [0, *(np.flatnonzero(np.diff(origins)) + 1).tolist()]
        is_new = np.ones(rows.height, np.bool_)
        for first, stop in zip(firsts, [*firsts[1:], rows.height], strict=True):
            if self._log is None or self._log.origin != origins[first]:
                self._log = _Log(origins[first])
            self._log.mark(hashes[first:stop], starts[first:stop], is_new[first:stop])
        if is_new.all():
            return rows
        self._tally.skip("repeated_flow", int((~is_new).sum()))
        return rows.filter(is_new)


class _Log:
    """The hashes of a log's rows, less those of its copies."""

    def __init__(self, origin: int) -> None:
        self.origin = origin
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._rows = 0
        self._replayed = 0  # The rows so far of a copy that is under way.
        self._first_time: int | None = None
        self._has_two_times = False

    def mark(self, hashes: Hashes, starts: NDArray[np.int64], is_new: NDArray[np.bool_]) -> None:
        done = self._skip_copy(hashes, is_new) if self._replayed else 0
        first_hash = self._read(0, 1)[0] if self._rows else hashes[0]
        is_first = hashes == first_hash
        is_first[1:] &= ~is_first[:-1].copy()  # Like rows in a run begin one copy at most.
        for place in np.flatnonzero(is_first)[:_MAX_COPIES].tolist():
            if place >= done:
                self._append(hashes[done:place], starts[done:place])
                done = place
                if self._has_two_times or self._has_many_distinct_rows():
                    done += self._skip_copy(hashes[place:], is_new[place:])
        self._append(hashes[done:], starts[done:])

    def _has_many_distinct_rows(self) -> bool:
        return len(np.unique(self._read(0, _FIRST_ROWS))) >= _MIN_ROWS_AT_ONE_TIME

    def _skip_copy(self, hashes: Hashes, is_new: NDArray[np.bool_]) -> int:
        """Mark the rows that go on with a copy, or begin one. Return how many they are."""
        original = self._read(self._replayed, len(hashes))
        differing = np.flatnonzero(original != hashes[: len(original)])
        alike = int(differing[0]) if len(differing) else len(original)
        replayed = self._replayed + alike
        self._replayed = replayed if alike == len(hashes) and replayed < self._rows else 0
        if len(differing) and replayed < _FIRST_ROWS:
            return 0
        is_new[:alike] = False
        return alike

    def _read(self, first: int, count: int) -> Hashes:
        self._file.seek(8 * first)
        return np.frombuffer(self._file.read(8 * count), np.uint64)

    def _append(self, hashes: Hashes, starts: NDArray[np.int64]) -> None:
        if not len(hashes):
            return
        if self._first_time is None:
            self._first_time = starts[0]
        self._has_two_times = self._has_two_times or bool((starts != self._first_time).any())
        with room_to_keep("what was read so far"):
            self._file.seek(0, os.SEEK_END)
            self._file.write(hashes.data)
            self._file.flush()
        self._rows += len(hashes)
