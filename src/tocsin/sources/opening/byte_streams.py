"""Small file objects from which opened inputs are put together."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO


class ReportingFile(io.FileIO):
    """A file that reports its read position, for the progress bar."""

    def __init__(self, path: Path, report: Callable[[int], None]) -> None:
        super().__init__(path)
        self._report = report

    def readinto(self, buffer: Any) -> int:
        if count := super().readinto(buffer) or 0:
            self._report(self.tell())
        return count


class Pipe(io.RawIOBase):
    """A pipe that replays the bytes read to detect its format. Closing leaves the source open."""

    def __init__(self, taken: bytes, rest: BinaryIO) -> None:
        self._taken, self._rest = io.BytesIO(taken), rest
        self.received = len(taken)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._taken.readinto(buffer):
            return count
        count = _read_some(self._rest, buffer)
        self.received += count
        return count


class Slice(io.RawIOBase):
    """A byte range of a file, such as a member of a tar archive."""

    def __init__(self, file: BinaryIO, offset: int, size: int) -> None:
        file.seek(offset)
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = _read_some(self._file, memoryview(buffer).cast("B")[: self._left])
        self._left -= count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def _read_some(file: Any, buffer: Any) -> int:
    """Take what is there, without waiting for the buffer to fill."""
    return int(file.readinto1(buffer))
