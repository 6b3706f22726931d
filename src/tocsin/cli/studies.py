"""What the lab's commands share: a report to write, and trials to resume."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tocsin.cli.options import OutputFormat
from tocsin.cli.terminal import say
from tocsin.files import refuse_to_replace, whole_file

if TYPE_CHECKING:
    from tocsin.lab.journal import Journal
    from tocsin.outputs.provenance import Provenance
    from tocsin.outputs.study_report import ReportTable

Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="A web page to write.")]
Work = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where finished trials are kept. By default, your cache."),
]


@contextmanager
def claimed_page(report: Path | None, inputs: list[str]) -> Iterator[Path | None]:
    """Open the report's file first, so that a long study cannot end in a file error."""
    if report is None:
        yield None
        return
    from tocsin.sources.inputs import input_files

    refuse_to_replace(report, input_files(inputs))
    with whole_file(report) as draft:
        yield draft


@contextmanager
def journal_in(folder: Path | None) -> Iterator["Journal"]:
    import platformdirs

    from tocsin.lab.journal import Journal

    yield (journal := Journal(folder or platformdirs.user_cache_path("tocsin") / "lab"))
    if journal.reused:
        say(f"Trials reused from {journal.folder}: {journal.reused:,}.")


def show(
    layout: OutputFormat,
    result: Mapping[str, Any],
    tables: "Iterable[ReportTable]",
    made: "Provenance",
) -> None:
    from tocsin.outputs.study_report import as_text

    if layout is OutputFormat.JSON:
        print(json.dumps({**result, "provenance": made.to_dict()}))
    else:
        print(as_text([*tables, made.table()]))
