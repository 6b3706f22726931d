"""`tocsin lab compare`."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.models import AsTable, Benign, Keep, Label, MaxFpr
from tocsin.cli.option_groups import grouped
from tocsin.cli.options import Inputs, Threads, option
from tocsin.cli.studies import Report, Work, claimed_page, journal_in
from tocsin.cli.terminal import reading_inputs, text_output
from tocsin.errors import TocsinError

app = typer.Typer()


class TableFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    LATEX = "latex"


_BY_SUFFIX = {".json": TableFormat.JSON, ".csv": TableFormat.CSV, ".tex": TableFormat.LATEX}


@dataclass(frozen=True)
class ComparisonOptions:
    """Its fields are arguments of `lab.compare.compare`."""

    methods: Annotated[
        list[str] | None,
        option(
            "METHOD",
            'One of ours, as in "svm(cost=10)", an estimator as "module:Class(a=1)", or all. '
            "NAME= before it names it. Repeatable. By default, six usual ones.",
            "--method",
        ),
    ] = None
    split: Annotated[
        list[str] | None,
        option(
            "NAME",
            "dedup (the default), random, time, time:COLUMN, group:COLUMN, attack-type, k-fold or "
            "k-fold:K. Repeatable.",
        ),
    ] = None
    test: Annotated[
        list[str] | None, option("INPUT", "Test on these rows, by the columns that both have.")
    ] = None
    each: Annotated[bool, option("", "Take each input as a data set of its own.", "--each")] = False
    seeds: Annotated[int, option("N", "Runs of each method.", min=1)] = 3
    importance: Annotated[
        bool, option("", "Measure each feature's permutation importance.", "--importance")
    ] = False
    max_fpr: MaxFpr = 0.01
    label: Label = None
    benign: Benign = None
    as_table: AsTable = False
    keep: Keep = None


@app.command()
@grouped()
def compare(
    inputs: Inputs,
    options: ComparisonOptions,
    layout: Annotated[
        TableFormat | None,
        typer.Option("--format", case_sensitive=False, help="By default text, or as -o ends."),
    ] = None,
    output: Annotated[Path | None, option("FILE", "Where to write.", "--output", "-o")] = None,
    figure: Annotated[
        list[str] | None,
        option(
            "FILE",
            "A .pdf or .svg file of the curves. importance=FILE, loss=FILE or learning=FILE draws "
            "that instead. Repeatable.",
        ),
    ] = None,
    report: Report = None,
    work: Work = None,
    threads: Threads = None,
) -> None:
    """Train and test methods on labelled tables or traffic. An interrupted run resumes."""
    read = [*inputs, *(options.test or ())]
    with reading_inputs(threads) as reading, journal_in(work) as journal, ExitStack() as drafts:
        from tocsin.lab.compare import compare as run
        from tocsin.sources.inputs import input_files

        figures = _figures(figure or [])
        written = [it.resolve() for it in (output, report, *figures) if it]
        if len(set(written)) < len(written):
            raise TocsinError("Two outputs have the same name. Give each a file of its own.")
        page = drafts.enter_context(claimed_page(report, read))
        drawn = [(drafts.enter_context(claimed_page(it, read)), figures[it]) for it in figures]
        chosen = {name: value for name, value in vars(options).items() if value is not None}
        chosen["importance"] |= "importance" in figures.values()
        with text_output(output, input_files(read)) as file:
            found = run(inputs, work=journal, reading=reading, **chosen)
            texts = {
                TableFormat.TEXT: found.__repr__,
                TableFormat.JSON: lambda: json.dumps(found.to_dict()),
                TableFormat.CSV: found.to_csv,
                TableFormat.LATEX: found.to_latex,
            }
            layout = layout or _BY_SUFFIX.get(output.suffix.lower() if output else "")
            print(texts[layout or TableFormat.TEXT]().rstrip("\n"), file=file)
        if page:
            found.write_report(page)
        for draft, kind in drawn:
            found.write_figure(str(draft), kind)


def _figures(given: list[str]) -> dict[Path, str]:
    """Each file, and the kind of figure to draw in it."""
    from tocsin.lab.comparison import FIGURE_KINDS
    from tocsin.outputs.study_report import check_figure_name

    figures = {}
    for text in given:
        kind, equals, name = text.partition("=")
        if not (equals and kind.isalpha()):
            kind, name = FIGURE_KINDS[0], text
        if kind not in FIGURE_KINDS:
            raise TocsinError(f'There is no figure "{kind}". Try {", ".join(FIGURE_KINDS)}.')
        check_figure_name(path := Path(name))
        if path in figures:
            raise TocsinError(f"Two figures are to go into {path}. Give each a file of its own.")
        figures[path] = kind
    return figures
