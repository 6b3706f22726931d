"""The files in which the lines of a followed log or folder may lie."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tocsin.errors import TocsinError
from tocsin.sources.inputs import files_named

_DAY_FOLDER = re.compile(r"\d{4}-\d\d-\d\d")
_LOOK_BACK_NANOSECONDS = 86_400 * 10**9  # An archive may take long to be written.

Files = dict[Path, os.stat_result]


class LogPaths:
    """A folder and all below it, or one log with the files that it is rotated to.

    zeekctl moves each log from `current` to a folder beside it that is named after the day. The
    files that appear there once following has begun are followed too.
    """

    def __init__(self, path: Path, archived_after: int | None) -> None:
        """`archived_after` is that of an earlier run, if there was one."""
        self._path, self.is_folder = path, path.is_dir()
        folder = (path if self.is_folder else path.parent).absolute()
        self._archive = folder.parent if folder.name == "current" else None
        self._rotated = re.compile(
            rf"{re.escape(path.stem)}([._-][\d._:T-]+)?{re.escape(path.suffix)}"
            r"([._-]\d.*|\.\w\w\w?)?"
        )
        self.error: str | None = None  # Why the latest listing was incomplete.
        # By the file system's clock, which need not be this machine's.
        self.archived_after = self._newest = archived_after or 0
        if archived_after is None:
            self.files()
            self.archived_after = self._newest

    def files(self) -> Files:
        files: Files = {}
        self.error = None
        for listing in (self._archived, self._current):
            try:
                files |= listing()
            except OSError as error:
                self.error = f"Cannot follow {error.filename}: {error.strerror}."
        return files

    def leave_old_archives(self) -> None:
        """Call it when all that has been listed is read."""
        self.archived_after = max(self.archived_after, self._newest - _LOOK_BACK_NANOSECONDS)

    def _current(self) -> Files:
        if not self.is_folder:
            return self._wanted(self._path.parent.iterdir())
        self._path.stat()
        try:
            return self._wanted(files_named(self._path))
        except (TocsinError, FileNotFoundError):
            return {}  # The folder is empty, or is being made anew.

    def _archived(self) -> Files:
        files: Files = {}
        for day in self._archive.iterdir() if self._archive else ():
            if _DAY_FOLDER.fullmatch(day.name) and day.is_dir():
                changed = day.stat().st_mtime_ns
                if changed >= self.archived_after - _LOOK_BACK_NANOSECONDS:
                    files |= self._wanted(path for path in day.iterdir() if path.is_file())
        # A file keeps its mtime when it is moved, but not its ctime.
        self._newest = max([self._newest, *(it.st_ctime_ns for it in files.values())])
        return {path: it for path, it in files.items() if it.st_ctime_ns > self.archived_after}

    def _wanted(self, paths: Iterable[Path]) -> Files:
        files = {}
        for path in paths:
            if self.is_folder or self._rotated.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    files[path] = path.stat()
        return files
