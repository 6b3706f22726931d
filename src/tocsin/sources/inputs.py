"""Expands a user's inputs (paths, folders, globs) into files."""

import glob
import os
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from tocsin.errors import TocsinError
from tocsin.files import is_state_file

STANDARD_INPUT = "-"


class ArrowTable(Protocol):
    """A pandas, Arrow or Polars table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Input = str | os.PathLike[str] | pl.LazyFrame | ArrowTable
Inputs = Input | Sequence["Inputs"]


def each_input(inputs: Inputs) -> list[Input]:
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Sequence):
        return [inputs]
    return [item for part in inputs for item in each_input(part)]


def input_files(inputs: Inputs) -> list[Path]:
    """Every file that reading the inputs would open."""
    names = (item for item in each_input(inputs) if isinstance(item, str | os.PathLike))
    return [
        file
        for name in names
        # Standard input may be redirected from a file.
        for file in ([Path("/dev/stdin")] if name == STANDARD_INPUT else files_named(name))
    ]


def files_named(name: str | os.PathLike[str]) -> list[Path]:
    """The file of this name, or those in this folder or matching this pattern, sorted."""
    text = os.fspath(name)
    if text and Path(text).exists():
        matches = [Path(text)]
    else:
        matches = sorted(map(Path, glob.glob(text, recursive=True)))  # noqa: PTH207
    if not matches:
        raise TocsinError(f"{text}: no such file or folder.")
    visited: set[Path] = set()
    files = [
        file for path in matches for file in (_walk(path, visited) if path.is_dir() else [path])
    ]
    if not files:
        raise TocsinError(f"{text} holds no files.")
    return files


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Follow links, but not in circles. Leave out hidden entries, devices and Tocsin's state."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    for entry in sorted(os.scandir(folder), key=attrgetter("name")):
        path = folder / entry.name
        if entry.name.startswith(".") or is_state_file(path):
            continue
        if entry.is_file():
            yield path
        elif entry.is_dir():
            yield from _walk(path, visited)
