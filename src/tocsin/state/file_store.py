"""Immutable files, which become visible once a committed row names them."""

import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tocsin.state.database import StorageError


class FileStore:
    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder = folder
        self._suffix = suffix

    def put(self, content: bytes | memoryview, stem: str | None = None) -> str:
        """Write and fsync a private file, and return its name."""
        name = (stem or secrets.token_hex(6)) + self._suffix
        try:
            self.folder.mkdir(0o700, exist_ok=True)
            (self.folder / name).touch(0o600)
            with (self.folder / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file)
            _sync_names(self.folder)
        except OSError as error:
            if (self.folder / name).exists():
                (self.folder / name).unlink()
            raise StorageError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        return name

    def keep_only(self, names: Iterable[str]) -> None:
        """Delete our other files: replaced ones, and orphans of a crash."""
        kept, ours = set(names), re.compile("[0-9a-f]{12}" + re.escape(self._suffix))
        for path in self.folder.glob("*"):
            if ours.fullmatch(path.name) and path.name not in kept:
                with suppress(PermissionError):  # Windows keeps a file until its readers let go.
                    path.unlink()


def _sync_names(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
