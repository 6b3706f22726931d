"""Atomic output files, which never overwrite an input or a state directory's data."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tocsin.errors import TocsinError

File = str | os.PathLike[str]  # As the Python API takes a path.

DATABASE, LOCK, WRITER = "tocsin.db", "tocsin.lock", "tocsin.pid"  # In a state directory.
_STATE_FILES = {f"{DATABASE}{end}" for end in ("", "-wal", "-shm", "-journal")}
_STATE_FILES |= {LOCK, WRITER}
_STATE_FOLDERS = {"flows", "events", "models", "rollups"}


def is_special(path: Path) -> bool:
    """Whether something other than a plain file is there, such as a pipe or a device."""
    return path.exists() and not path.is_file()


def is_state_file(path: Path) -> bool:
    """Whether a state directory keeps, or may come to keep, its own data under this name."""
    if path.parent.name in _STATE_FOLDERS and is_state_file(path.parent):
        return True
    return path.name in _STATE_FILES | _STATE_FOLDERS and path.with_name(DATABASE).exists()


def holds_only_state(folder: Path) -> bool:
    """Whether it is a state directory with no other files, such as logs."""
    return (folder / DATABASE).is_file() and all(
        is_state_file(path) or path.name.startswith(".") for path in folder.iterdir()
    )


def refuse_state_file(output: Path) -> None:
    if is_state_file(output.resolve()):
        raise TocsinError(
            f"{output} is part of a state directory. Choose another name for the output."
        )


def refuse_to_replace(output: Path, inputs: Iterable[Path]) -> None:
    """Fail if `output` is one of the files being read, under any of its names."""
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise TocsinError(f"{output} is also an input. Choose another name for the output.")


@contextmanager
def whole_file(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds.

    A `private` file is its owner's alone, unless it replaces one that was shared with just a group.
    """
    if path.is_dir():
        raise TocsinError(f"{path} is a folder. Name a file for the output.")
    if is_special(path):  # A pipe or a device must not be renamed over.
        yield path
        return
    refuse_state_file(path)
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
    if private and mode & 0o007:
        mode = 0o600
    try:
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))
    except OSError as error:
        raise TocsinError(f"Cannot write {path}: {error.strerror}.") from error
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file)
        refuse_state_file(path)  # The block may have made the state directory.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
