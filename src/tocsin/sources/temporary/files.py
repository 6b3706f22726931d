"""Copies of streams that must be read twice, and the error for a full temporary folder."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from tocsin.errors import TocsinError
from tocsin.sources.format import Stream


@contextmanager
def room_to_keep(what: str) -> Iterator[None]:
    """Turn a failure to write a temporary file into an error that names `what` it was for."""
    try:
        yield
    except OSError as error:
        raise TocsinError(
            f"Cannot keep {what} in {tempfile.gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to a folder with more room."
        ) from error


class Copy:
    """A stream's bytes in a private temporary file, which lasts as long as this object."""

    def __init__(self, stream: Stream) -> None:
        descriptor, name = tempfile.mkstemp(prefix="tocsin-")
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with room_to_keep(stream.name), os.fdopen(descriptor, "wb") as copy, stream.open() as file:
            shutil.copyfileobj(file, copy, 1 << 20)

    def open(self) -> BinaryIO:
        return self.path.open("rb")


def reopenable(stream: Stream) -> Stream:
    """A stream that can be read twice. A pipe is copied to a temporary file first."""
    return stream if stream.reopens else replace(stream, open=Copy(stream).open, reopens=True)
