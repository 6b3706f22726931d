"""The registry of output formats for incidents."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.records.incident import Incident

# Each module has `write(incidents, file)`, and is imported only when it is chosen.
FORMATS = {
    "text": "terminal",
    "jsonl": "json_lines",
    "csv": "spreadsheet",
    "eve": "eve",
    "ocsf": "ocsf",
    "ecs": "ecs",
}
BY_SUFFIX = {".jsonl": "jsonl", ".json": "jsonl", ".ndjson": "jsonl", ".csv": "csv"}
_TEXT_SUFFIXES = ("", ".txt", ".log", ".out")


def format_by_name(path: Path) -> str:
    """The format that a file's suffix implies. An unknown one, such as `.html`, is an error."""
    suffix = path.suffix.lower()
    if suffix not in (*BY_SUFFIX, *_TEXT_SUFFIXES):
        cure = (
            "Use --report for a web page" if "htm" in suffix else "End it in .jsonl, .csv or .txt"
        )
        raise TocsinError(f"Incidents are not written as {suffix}. {cure}, or give --format.")
    return BY_SUFFIX.get(suffix, "text")


def write_incidents(incidents: "Iterable[Incident]", form: str, file: TextIO) -> None:
    import_module(f"tocsin.outputs.{FORMATS[form]}").write(incidents, file)
