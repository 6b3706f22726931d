"""`tocsin flows`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import options
from tocsin.cli.groups import grouped
from tocsin.cli.terminal import say
from tocsin.files import refuse_to_replace

app = typer.Typer()

LISTED_FLOWS = 1000

Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .parquet, .csv or .jsonl file to write.")
]


@app.command()
@grouped()
def flows(inputs: options.Inputs, given: options.InputOptions, output: Output = None) -> None:
    """Turn traffic into a table, with one row for each connection.

    Without -o, a terminal shows the main columns, and a pipe gets all of them as CSV.
    """
    if output is None and sys.stdout.isatty():
        _show(inputs, given)
    else:
        _write(inputs, given, None if output == Path("-") else output)


def _write(inputs: list[str], given: options.InputOptions, path: Path | None) -> None:
    with given.reading() as reading:
        from tocsin.api.flows import flow_frames
        from tocsin.outputs.flows import write_flows
        from tocsin.sources.inputs import input_files

        if path:
            refuse_to_replace(path, input_files(inputs))
        write_flows(flow_frames(inputs, reading), path, reading.threads)


def _show(inputs: list[str], given: options.InputOptions) -> None:
    with given.reading() as reading:
        from tocsin.api.flows import flow_frames
        from tocsin.outputs.flows import earliest, listing

        first, total = earliest(flow_frames(inputs, reading), LISTED_FLOWS)
    print(*listing(first), sep="\n")
    if total > len(first):
        say(f"These are the first {len(first):,} of {total:,} flows. For all, use -o or a pipe.")
