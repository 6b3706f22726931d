"""Finished trials, kept on disk so that an interrupted study resumes where it stopped."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

import tocsin
from tocsin.files import whole_file

Result = dict[str, Any]


class Journal:
    """A cache of trial results. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.reused = folder, 0
        if folder:
            folder.mkdir(parents=True, exist_ok=True)

    def result(
        self, task: str, inputs: object, run: Callable[[], Result], keep: bool = True
    ) -> Result:
        """What `run` gave for this task, these inputs and this code, running it only if need be."""
        key = hashlib.sha256(repr((task, inputs, _code())).encode()).hexdigest()
        path = self.folder / f"{key[:32]}.json" if self.folder and keep else None
        if path:
            with suppress(FileNotFoundError, ValueError):
                kept: Result = json.loads(path.read_bytes())
                self.reused += 1
                return kept
        logging.getLogger(__name__).info(task)
        result = run()
        if path:
            with whole_file(path) as draft:
                draft.write_text(json.dumps(result), encoding="utf-8")
        return result


def fingerprint(table: pl.DataFrame) -> str:
    digest = hashlib.sha256(repr(table.schema).encode())
    digest.update(table.hash_rows().to_numpy().tobytes())
    return digest.hexdigest()


@cache
def _code() -> str:
    """A hash of the source code, so that editing a method invalidates its cached results."""
    digest, package = hashlib.sha256(tocsin.__version__.encode()), Path(tocsin.__file__).parent
    for folder in ("features", "learning", "adaptation", "lab"):
        for source in sorted((package / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()
