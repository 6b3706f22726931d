"""Where a command's results go, and what it shows on standard error while it works."""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tocsin.files import refuse_to_replace, whole_file
from tocsin.outputs.text import printable

if TYPE_CHECKING:
    from tocsin.sources.format import Reading

THREAD_VARIABLES = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def say(sentence: str) -> None:
    with until_closed(sys.stderr):
        print(printable(sentence), file=sys.stderr)


@contextmanager
def until_closed(stream: TextIO) -> Iterator[TextIO]:
    """End the block quietly if the stream's reader leaves, as `head` does."""
    try:
        yield stream
        stream.flush()
    except OSError as error:
        is_closed = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
        if not (is_closed or isinstance(error, BrokenPipeError)):
            raise
        # Python would fail again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def limit_threads(threads: int | None) -> None:
    """Call before importing a numerical library: each sizes its pool as it loads."""
    if threads:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))


@contextmanager
def text_output(path: Path | None, read: Iterable[Path]) -> Iterator[TextIO]:
    """Standard output, or a file that must not be one of those being `read`."""
    if path is None or path == Path("-"):
        with until_closed(sys.stdout) as file:
            yield file
        return
    refuse_to_replace(path, read)
    with whole_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        yield file


@contextmanager
def progress_bar(task: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """Yield a function that takes the work done and the total, or None without a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        row = bar.add_task(task, total=None)
        yield lambda done, total: bar.update(row, completed=done, total=total)


@contextmanager
def reading_inputs(threads: int | None, **settings: Any) -> Iterator["Reading"]:
    """Show progress while inputs are read, then say what was read and what was skipped."""
    limit_threads(threads)
    from tocsin.sources.format import Reading

    with progress_bar("Reading") as progress:
        reading = Reading.of({"threads": threads, "progress": progress, **settings})
        yield reading
    for warning in reading.tally.warnings:
        say(f"Warning: {warning}")
    if reading.tally.read or reading.tally.skipped:
        say(reading.tally.sentence())
