"""How a report was made, so that it can be made again."""

import hashlib
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tocsin
from tocsin.outputs.study_report import ReportTable
from tocsin.records.tally import Tally
from tocsin.sources.inputs import STANDARD_INPUT, Inputs, each_input, files_named


@dataclass(frozen=True)
class Provenance:
    version: str
    command: str
    inputs: dict[str, str | None]  # Each file's SHA-256. None for a pipe or a table in memory.
    seeds: list[int]
    rows: str  # What was read, and what was skipped and why.

    @classmethod
    def of(cls, inputs: Inputs, seeds: Iterable[int], tally: Tally) -> "Provenance":
        hashes = dict(_hashes(inputs))
        return cls(tocsin.__version__, _command(), hashes, list(seeds), tally.sentence())

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def facts(self) -> list[tuple[str, str]]:
        files = (f"{name} (SHA-256 {it})" if it else name for name, it in self.inputs.items())
        return [
            ("Version", f"Tocsin {self.version}"),
            ("Command", self.command),
            *(("Input", file) for file in files),
            ("Seeds", ", ".join(map(str, self.seeds)) or "none"),
            ("Rows", self.rows),
        ]

    def table(self) -> ReportTable:
        return ReportTable("How this was made", (), self.facts(), words=2)


def _command() -> str:
    """Another program's arguments are left out, since they may hold secrets."""
    program = Path(sys.argv[0] if sys.argv else "")
    if "tocsin" in (program.stem, program.parent.name * (program.stem == "__main__")):
        return shlex.join(["tocsin", *sys.argv[1:]])
    return f"From Python: {program.name}"


def _hashes(inputs: Inputs) -> Iterator[tuple[str, str | None]]:
    for item in each_input(inputs):
        if not isinstance(item, str | os.PathLike):
            yield "a table in memory", None
        elif item == STANDARD_INPUT:
            yield "standard input", None
        else:
            yield from ((str(path), _hash(path)) for path in files_named(item))


def _hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
