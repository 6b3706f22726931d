"""Finds the new lines of logs, whatever is done to their files.

A log is known by its first lines, not by its name or inode. So it is read once, though it be
renamed, copied and truncated, or compressed, and whether or not the sensor ran at the time.
"""

import hashlib
import os
import re
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import polars as pl

from tocsin.errors import TocsinError
from tocsin.sensor.live.lines import Mark, is_whole_record, log_layouts, log_table
from tocsin.sensor.live.open_log import OpenLog, is_quiet
from tocsin.sources.format import HEAD_BYTES, Reading, Stream
from tocsin.sources.inputs import files_named
from tocsin.sources.opening.streams import Opening
from tocsin.sources.readers import captures
from tocsin.sources.tabular.blocks import Block

_MOST_OPEN = 64
_MAY_STAY_OPEN = sys.platform != "win32"  # There, nobody could rotate a file that is open here.
_SCAN_SECONDS = 0.5
_LINGER_SECONDS = 60  # A writer may go on for a while after its file was moved away.
_REMEMBERED_DAYS = 30  # After a log was last seen.
_FIRST_ROW = re.compile(rb"(?m)^[^#\s].*\n")
_MARKS = {"identity": pl.String} | dict.fromkeys(Mark.__dataclass_fields__, pl.Int64)


class _Look(NamedTuple):
    """What a path held when it was last looked at."""

    version: tuple[int, ...] = ()
    identity: str = ""  # Empty if it was no log.


class LogFiles:
    """The logs in a folder and below it, or one log with the files that it is rotated to."""

    def __init__(self, path: Path, reading: Reading, marks: pl.DataFrame | None) -> None:
        if not path.exists():
            raise TocsinError(f"{path}: no such file or folder.")
        if not (path.is_dir() or path.is_file()):
            raise TocsinError(f"{path} is neither a plain file nor a folder.")
        self._path, self._reading, self._is_folder = path, reading, path.is_dir()
        self._layouts = log_layouts(reading)
        self._marks = {row[0]: Mark(*row[1:]) for row in (() if marks is None else marks.rows())}
        self._open: dict[str, OpenLog] = {}
        self._unended: dict[str, OpenLog] = {}  # Closed, with a last line that has no line feed.
        self._looked_at: dict[Path, _Look] = {}
        self._changed: deque[Path] = deque()
        self._first_flows = Counter(mark.first_flow for mark in self._marks.values())
        self._formats_of_flows: set[str] = set()
        self._next_scan = 0.0
        self._skips_rotated = not self._is_folder and marks is None
        self._scan()
        self._open_changed()
        self._skips_rotated = False
        if reading.tally.warnings and not self._open and not self._marks:
            raise TocsinError(reading.tally.warnings[-1])

    @property
    def is_behind(self) -> bool:
        return bool(self._changed) or not all(log.at_end for log in self._open.values())

    @property
    def are_of_several_tools(self) -> bool:
        return len(self._formats_of_flows) > 1

    def read(self, size: int) -> Iterator[tuple[OpenLog, list[Block]]]:
        """About so many bytes. Names must be known before their flows, so those logs go first."""
        self.close_finished()
        if not self._changed and time.monotonic() >= self._next_scan:
            self._scan()
        self._open_changed()
        for log in self._open.values():
            log.at_end = False
        logs = sorted(self._open.values(), key=lambda it: (it.table.has_flows, it.status.st_mtime))
        for log in logs:
            blocks = log.read(size, self._reading.tally)
            yield log, blocks
            if (size := size - sum(len(block.text) for block in blocks)) <= 0 or not log.at_end:
                return

    def unended(self) -> list[OpenLog]:
        """The logs whose last line looks whole, but has no line feed as yet."""
        logs = (*self._open.values(), *self._unended.values())
        return [log for log in logs if log.at_end and log.rest_looks_whole]

    def begins_like_another(self, origin: int, flow: tuple[object, ...]) -> bool:
        """`flow` is taken for the first of the open log of this origin, if it had none before."""
        mark = next((log.mark for log in self._open.values() if log.origin == origin), None)
        if mark and not mark.first_flow:
            mark.first_flow = crc32(" ".join(map(str, flow)).encode())
            self._first_flows[mark.first_flow] += 1
        return mark is not None and self._first_flows[mark.first_flow] > 1

    def look_again(self) -> None:
        self._next_scan = 0

    def marks(self) -> pl.DataFrame:
        rows = [(identity, *vars(mark).values()) for identity, mark in self._marks.items()]
        return pl.DataFrame(rows, _MARKS, orient="row")

    def close(self) -> None:
        for log in self._open.values():
            log.close()

    def close_finished(self) -> None:
        must_close = len(self._open) >= _MOST_OPEN or not _MAY_STAY_OPEN
        for identity, log in list(self._open.items()):
            is_left = (
                time.monotonic() - log.grew > _LINGER_SECONDS
                and self._looked_at.get(log.path, _Look()).identity != identity
                and not log.rest_looks_whole
            )
            if is_over := log.at_end and (is_left or not log.is_plain):
                log.leave(self._reading.tally)
            if is_over or log.was_overwritten or (log.at_end and must_close):
                if log.rest_looks_whole and not log.was_overwritten:
                    self._unended[identity] = log
                self._open.pop(identity).close()
                self._next_scan = 0

    def _files(self) -> dict[Path, os.stat_result]:
        files, paths = {}, []
        try:
            paths = files_named(self._path) if self._is_folder else list(_rotations(self._path))
        except (TocsinError, FileNotFoundError):
            pass  # The folder is empty, or is being made anew.
        except OSError as error:
            self._reading.tally.warn(f"Cannot follow {error.filename}: {error.strerror}.")
        for path in paths:
            with suppress(OSError):
                files[path] = path.stat()
        return files

    def _scan(self) -> None:
        """Queue the files that have changed, oldest first, and forget logs that are long gone."""
        began, files = time.monotonic(), self._files()
        self._looked_at = {path: look for path, look in self._looked_at.items() if path in files}
        self._changed = deque(
            path
            for path in sorted(files, key=lambda path: files[path].st_mtime)
            if self._looked_at.get(path, _Look()).version != _version(files[path])
        )
        today, present = _today(), {look.identity for look in self._looked_at.values()} - {""}
        self._unended = {key: log for key, log in self._unended.items() if key in present}
        for identity in present | self._open.keys():
            self._marks[identity].day_seen = today
        if len(self._looked_at) == len(files):
            oldest = today - _REMEMBERED_DAYS
            self._marks = {k: mark for k, mark in self._marks.items() if mark.day_seen >= oldest}
        self._next_scan = time.monotonic() + max(_SCAN_SECONDS, 5 * (time.monotonic() - began))

    def _open_changed(self) -> None:
        while self._changed and len(self._open) < _MOST_OPEN:
            path = self._changed.popleft()
            with suppress(OSError):  # It has gone.
                version = _version(status := path.stat())
                try:
                    if (identity := self._look_at(path, status)) is not None:
                        self._looked_at[path] = _Look(version, identity)
                except (TocsinError, OSError) as error:
                    if path.exists():
                        self._looked_at[path] = _Look(version)
                        self._reading.tally.warn(f"Cannot follow {path}: {error}")

    def _look_at(self, path: Path, status: os.stat_result) -> str | None:
        """Open the file if it may have unread lines, and return its identity.

        That is "" if it is no log, or none yet, and None while a copy of it is being read.
        """
        for identity, log in self._open.items():
            if log.is_plain and os.path.samestat(log.status, status) and not log.was_overwritten:
                log.path = path
                return identity
        # A file that is being compressed looks damaged, and is looked at again when it has grown.
        stream = next(Opening(Reading()).streams(path), None)
        if stream and captures.recognises(stream.head, self._reading):
            raise TocsinError("it is a capture. Pass its packets on standard input, as -.")
        if stream is None:
            return ""
        stream = self._with_last_line(stream, is_quiet(status))
        head = stream.head
        if stream.name != str(path) or not (table := log_table(stream, self._layouts)):
            if _FIRST_ROW.search(head):
                if path == self._path:
                    raise TocsinError("it is not a log of a kind that Tocsin knows.")
                self._reading.tally.skip(
                    "unrecognised_file", path not in self._looked_at, str(path)
                )
            return ""
        if not (first_row := _FIRST_ROW.search(head, table.start.offset)):
            return ""
        opening = head[: first_row.end()]
        identity = hashlib.sha256(opening).hexdigest()[:24]
        if identity not in self._marks:
            self._reading.tally.formats[table.layout.name] += 1
            is_history = self._skips_rotated and path != self._path
            self._marks[identity] = Mark(-1 if is_history else table.start.offset, table.start.line)
        if table.has_flows:
            self._formats_of_flows.add(table.layout.name)
        mark = self._marks[identity]
        mark.day_seen = _today()
        if mark.offset >= 0 and mark.packed_bytes != status.st_size:
            if other := self._open.get(identity):
                if other.has_unread:
                    return None
                self._open.pop(identity).close()
            self._unended.pop(identity, None)
            self._open[identity] = OpenLog(path, table, opening, mark)
        return identity

    def _with_last_line(self, stream: Stream, has_ended: bool) -> Stream:
        """A log is known by its first row, which may also be its last and lack a line feed."""
        last_line = stream.head.rpartition(b"\n")[2]
        if last_line and len(stream.head) < HEAD_BYTES:
            ended = replace(stream, head=stream.head + b"\n")
            table = log_table(ended, self._layouts)
            if table and is_whole_record(last_line, header := table.start.header):
                return ended if has_ended or header.syntax == "json" else stream
        return stream


def _version(status: os.stat_result) -> tuple[int, ...]:
    """A file is looked at once more when it falls quiet, for its last line."""
    return status.st_ino, status.st_size, status.st_mtime_ns, is_quiet(status)


def _today() -> int:
    return int(time.time() // 86_400)


def _rotations(path: Path) -> Iterator[Path]:
    """eve.json, eve.json.1, eve.json-20240102.gz, eve-2024-01-02.json, and so on."""
    names = re.compile(
        rf"{re.escape(path.stem)}([._-][\d._:T-]+)?{re.escape(path.suffix)}([._-]\d.*|\.\w\w\w?)?"
    )
    return (other for other in path.parent.iterdir() if names.fullmatch(other.name))
