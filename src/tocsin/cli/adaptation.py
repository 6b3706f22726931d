"""`tocsin model retrain`, `drift` and `ask`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.models import Label
from tocsin.cli.option_groups import grouped
from tocsin.cli.options import Format, Home, InputOptions, OutputFormat, StateFolder, Threads
from tocsin.cli.state_review import print_entries
from tocsin.cli.terminal import limit_threads, say
from tocsin.errors import TocsinError
from tocsin.files import refuse_to_replace
from tocsin.outputs.text import printable

app = typer.Typer()

Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="MODEL INPUT", help="A model file, and traffic or tables."),
]
OrFolder = Annotated[
    Path | None,
    typer.Option("--state", metavar="DIR", help="Use its active model and its flows instead."),
]


@app.command()
def retrain(folder: StateFolder, home: Home = None, threads: Threads = None) -> None:
    """Train a challenger on the verdicts, and promote it if it is better. `watch` does so too."""
    limit_threads(threads)
    from tocsin.api import adaptation

    print(printable(adaptation.retrain(folder, home or (), threads or 1)))


@app.command()
@grouped()
def drift(
    given: InputOptions,
    files: Files = None,
    folder: OrFolder = None,
    label: Label = None,
    layout: Format = OutputFormat.TEXT,
    home: Home = None,
) -> None:
    """Say whether traffic or a table has drifted from a model's training. It needs no labels."""
    model, inputs = _model_and_inputs(files, folder, given)
    with given.reading() as reading:
        from tocsin.api import adaptation

        if folder:
            found = adaptation.stored_drift(folder, home or ())
        else:
            found = adaptation.drift(model, inputs, label=label, home=home or (), reading=reading)
    words = "\n".join(map(printable, found["sentences"]))
    print(json.dumps(found) if layout is OutputFormat.JSON else words)


@app.command()
@grouped()
def ask(
    given: InputOptions,
    files: Files = None,
    folder: OrFolder = None,
    count: Annotated[
        int | None, typer.Option(min=1, max=1000, help="By default, 50 rows or 5 incidents.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .csv, .jsonl or .parquet file for the rows."),
    ] = None,
    label: Label = None,
    home: Home = None,
) -> None:
    """Pick the few rows, or with --state the few incidents, whose labels would teach most."""
    model, inputs = _model_and_inputs(files, folder, given)
    if folder and output:
        raise TocsinError("--output is for rows. With --state, incidents are printed.")
    with given.reading() as reading:
        from tocsin.api import adaptation
        from tocsin.outputs.tables import table_writer
        from tocsin.sources.inputs import input_files

        if folder:
            print_entries(entries := adaptation.questions(folder, count or 5, home or ()))
            say("Answer with `tocsin feedback`." if entries else "No recent incident is in doubt.")
            return
        if output:
            refuse_to_replace(output, [model, *input_files(inputs)])
        with table_writer(output) as write:
            count, networks = count or 50, home or ()
            write(adaptation.ask(model, inputs, count, label=label, home=networks, reading=reading))
    say("Label these in your input, and give that to `tocsin train --from`.")


def _model_and_inputs(
    files: list[str] | None, folder: Path | None, given: InputOptions
) -> tuple[Path, list[str]]:
    model, *inputs = files or [""]
    if bool(files) == bool(folder) or (files and not inputs):
        raise TocsinError("Give either a model file and its input, or --state DIR.")
    if folder and (given.since or given.until or given.hosts):
        raise TocsinError("--since, --until and --host are for files. --state takes its last day.")
    return Path(model), inputs
