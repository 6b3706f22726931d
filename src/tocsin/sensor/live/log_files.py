"""Tails logs through rotation, truncation and compression.

A log is identified by a hash of its first lines, not by its name or inode. So each line is read
once, even if the file was rotated while the sensor was down.
"""

import hashlib
import os
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import polars as pl

from tocsin.errors import TocsinError
from tocsin.sensor.live.lines import Position, log_layouts
from tocsin.sensor.live.log_paths import LogPaths
from tocsin.sensor.live.log_starts import LogStarts
from tocsin.sensor.live.open_log import OpenLog, is_idle
from tocsin.sources.format import Reading
from tocsin.sources.opening.streams import StreamOpener
from tocsin.sources.readers import captures
from tocsin.sources.tabular.blocks import TextBlock
from tocsin.state.checkpoint import Tables

_MAX_OPEN = 64
_MAY_STAY_OPEN = sys.platform != "win32"  # There, nobody could rotate a file that is open here.
_SCAN_SECONDS = 0.5
_LINGER_SECONDS = 60  # A writer may go on for a while after its file was moved away.
_REMEMBERED_DAYS = 30  # After a log was last seen.
_POSITIONS, _PLACES = "logs/marks", "logs/places"
_HEADERS, _ARCHIVE = "logs/headers", "logs/archive"
_PLACE_COLUMNS = {"path_hash": pl.Int64, "identity": pl.String}
_POSITION_COLUMNS = {"identity": pl.String} | dict.fromkeys(Position.__dataclass_fields__, pl.Int64)


class _FileCheck(NamedTuple):
    """What a path held when it was last checked."""

    version: tuple[int, ...] = ()
    identity: str = ""  # Empty if it was no log, or none yet.
    is_other: bool = False  # It held something other than a log.
    problem: str | None = None  # Why it could not be read.


class LogFiles:
    def __init__(self, path: Path, reading: Reading, bookmark: Tables) -> None:
        if not path.exists():
            raise TocsinError(f"{path}: no such file or folder.")
        if not (path.is_dir() or path.is_file()):
            raise TocsinError(f"{path} is neither a plain file nor a folder.")
        self._path, self._reading, positions = path, reading, bookmark.get(_POSITIONS)
        self._paths = LogPaths(path, bookmark[_ARCHIVE].item() if _ARCHIVE in bookmark else None)
        self._starts = LogStarts(log_layouts(reading), bookmark.get(_HEADERS))
        self._at_last_stop = dict(bookmark[_PLACES].rows() if _PLACES in bookmark else ())
        self._positions = {
            row[0]: Position(*row[1:]) for row in (() if positions is None else positions.rows())
        }
        self._open: dict[str, OpenLog] = {}
        self._unended: dict[str, OpenLog] = {}  # Closed, with a last line that has no line feed.
        self._checked: dict[Path, _FileCheck] = {}
        self._changed: deque[Path] = deque()
        self._first_flows = Counter(position.first_flow for position in self._positions.values())
        self._formats_of_flows: set[str] = set()
        self._next_scan = 0.0
        self._skips_rotated = not self._paths.is_folder and positions is None
        self._scan()
        self._open_changed()
        self._skips_rotated = False
        if reading.tally.warnings and not self._open and not self._positions:
            raise TocsinError(reading.tally.warnings[-1])

    @property
    def is_behind(self) -> bool:
        return bool(self._changed) or not all(log.at_end for log in self._open.values())

    @property
    def are_of_several_tools(self) -> bool:
        return len(self._formats_of_flows) > 1

    def read(self, size: int) -> Iterator[tuple[OpenLog, list[TextBlock]]]:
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
        position = next((log.position for log in self._open.values() if log.origin == origin), None)
        if position and not position.first_flow:
            position.first_flow = crc32(" ".join(map(str, flow)).encode())
            self._first_flows[position.first_flow] += 1
        return position is not None and self._first_flows[position.first_flow] > 1

    def request_scan(self) -> None:
        self._next_scan = 0

    def bookmark(self) -> Tables:
        positions = [(identity, *vars(it).values()) for identity, it in self._positions.items()]
        places = {_path_hash(log.path): key for key, log in self._open.items() if log.is_plain}
        return {
            _POSITIONS: pl.DataFrame(positions, _POSITION_COLUMNS, orient="row"),
            _PLACES: pl.DataFrame(list(places.items()), _PLACE_COLUMNS, orient="row"),
            _HEADERS: self._starts.headers(),
            _ARCHIVE: pl.DataFrame({"after": [self._paths.archived_after]}),
        }

    def problem(self) -> str | None:
        checks = self._checked.values()
        if problem := self._paths.error or next((it.problem for it in checks if it.problem), None):
            return problem
        if any(it.is_other for it in checks) and not any(it.identity for it in checks):
            return f"No file in {self._path} is a log of a kind that Tocsin knows."
        return None

    def close(self) -> None:
        for log in self._open.values():
            log.close()

    def close_finished(self) -> None:
        must_close = len(self._open) >= _MAX_OPEN or not _MAY_STAY_OPEN
        for identity, log in list(self._open.items()):
            is_left = (
                time.monotonic() - log.grew > _LINGER_SECONDS
                and self._checked.get(log.path, _FileCheck()).identity != identity
                and not log.rest_looks_whole
            )
            if is_over := log.at_end and (is_left or not log.is_plain):
                log.leave(self._reading.tally)
            if is_over or log.was_overwritten or (log.at_end and must_close):
                if log.rest_looks_whole and not log.was_overwritten:
                    self._unended[identity] = log
                self._open.pop(identity).close()
                self._next_scan = 0

    def _scan(self) -> None:
        """Queue the files that have changed, oldest first, and forget logs that are long gone."""
        if self._checked and not self.is_behind:
            self._paths.leave_old_archives()
        began, files = time.monotonic(), self._paths.files()
        if self._paths.error:
            self._reading.tally.warn(self._paths.error)
        self._checked = {path: check for path, check in self._checked.items() if path in files}
        self._changed = deque(
            path
            for path in sorted(files, key=lambda path: files[path].st_mtime)
            if self._checked.get(path, _FileCheck()).version != _version(files[path])
        )
        today, present = _today(), {check.identity for check in self._checked.values()} - {""}
        self._unended = {key: log for key, log in self._unended.items() if key in present}
        for identity in present | self._open.keys():
            self._positions[identity].day_seen = today
        if len(self._checked) == len(files):
            oldest = today - _REMEMBERED_DAYS
            self._positions = {k: it for k, it in self._positions.items() if it.day_seen >= oldest}
        self._next_scan = time.monotonic() + max(_SCAN_SECONDS, 5 * (time.monotonic() - began))

    def _open_changed(self) -> None:
        while self._changed and len(self._open) < _MAX_OPEN:
            path = self._changed.popleft()
            with suppress(OSError):  # It has gone.
                status = path.stat()
                try:
                    if check := self._check(path, status):
                        self._checked[path] = check
                except (TocsinError, OSError) as error:
                    if path.exists():
                        self._report_unreadable(path, status, f"Cannot follow {path}: {error}")
        if self._at_last_stop and not self._changed:
            self._report_vanished()

    def _report_unreadable(self, path: Path, status: os.stat_result, problem: str) -> None:
        tally, is_known = self._reading.tally, self._checked.get(path, _FileCheck()).problem
        tally.skip("unreadable_file", not is_known, str(path))
        tally.warn(problem)
        self._checked[path] = _FileCheck(_version(status), problem=problem)

    def _report_vanished(self) -> None:
        """Logs that were rotated out of sight while the sensor was down, with any new lines."""
        present = {check.identity for check in self._checked.values()}
        for path, check in self._checked.items():
            earlier = self._at_last_stop.get(_path_hash(path))
            if earlier and earlier not in present and not check.problem:
                self._reading.tally.skip("vanished_log", where=str(path))
                self._reading.tally.warn(
                    f"{path} was rotated out of sight while the sensor was down, so its last lines "
                    "may be unread. Follow a folder that holds the rotated logs too."
                )
        self._at_last_stop = {}

    def _check(self, path: Path, status: os.stat_result) -> _FileCheck | None:
        """Open the file if it may have unread lines. None while a copy of it is being read."""
        version = _version(status)
        for identity, log in self._open.items():
            if log.is_plain and os.path.samestat(log.status, status) and not log.was_overwritten:
                log.path = path
                return _FileCheck(version, identity)
        # A file that is being compressed looks damaged, and is looked at again when it has grown.
        stream = next(StreamOpener(Reading()).streams(path), None)
        if stream and captures.recognises(stream.head, self._reading):
            raise TocsinError("it is a capture. Pass its packets on standard input, as -.")
        if stream is None:
            return _FileCheck(version)
        start = stream.name == str(path) and self._starts.find(path, stream, is_idle(status))
        if start is True:
            return _FileCheck(version)
        if start is False:
            if path == self._path or self._checked.get(path, _FileCheck()).identity:
                raise TocsinError("it is not a log of a kind that Tocsin knows.")
            before = self._checked.get(path, _FileCheck())
            self._reading.tally.skip("unrecognised_file", not before.is_other, str(path))
            return _FileCheck(version, is_other=True, problem=before.problem)
        table, identity = start.table, hashlib.sha256(start.opening).hexdigest()[:24]
        if identity not in self._positions:
            self._reading.tally.formats[table.layout.name] += 1
            is_history = self._skips_rotated and path != self._path
            self._positions[identity] = Position(
                -1 if is_history else table.start.offset, table.start.line
            )
        if table.has_flows:
            self._formats_of_flows.add(table.layout.name)
        position = self._positions[identity]
        position.day_seen = _today()
        if position.offset >= 0 and position.packed_bytes != status.st_size:
            if other := self._open.get(identity):
                if other.has_unread:
                    return None
                self._open.pop(identity).close()
            self._unended.pop(identity, None)
            self._open[identity] = OpenLog(path, start, position)
        return _FileCheck(version, identity)


def _version(status: os.stat_result) -> tuple[int, ...]:
    """A file is looked at again when its permissions change, and when it falls quiet."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, is_idle(status)


def _today() -> int:
    return int(time.time() // 86_400)


def _path_hash(path: Path) -> int:
    return crc32(os.fsencode(path.absolute()))
