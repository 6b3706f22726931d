"""`tocsin flows`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import options
from tocsin.cli.groups import grouped
from tocsin.cli.terminal import say
from tocsin.files import refuse_to_replace

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from tocsin.sources.format import Reading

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
    opened = given.reading()
    if output is None and sys.stdout.isatty():
        _show(inputs, opened)
        return
    try:
        _write(inputs, opened, None if output == Path("-") else output)
    except BrokenPipeError:  # As with `| head`. Python would fail again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _write(inputs: list[str], opened: "AbstractContextManager[Reading]", path: Path | None) -> None:
    with opened as reading:
        from tocsin.api.flows import flow_frames
        from tocsin.outputs.flows import write_flows
        from tocsin.sources.inputs import input_files

        if path:
            refuse_to_replace(path, input_files(inputs))
        write_flows(flow_frames(inputs, reading), path, reading.threads)


def _show(inputs: list[str], opened: "AbstractContextManager[Reading]") -> None:
    with opened as reading:
        from tocsin.api.flows import flow_frames
        from tocsin.outputs.flows import earliest, listing

        first, total = earliest(flow_frames(inputs, reading), LISTED_FLOWS)
    print(*listing(first), sep="\n")
    if total > len(first):
        say(f"These are the first {len(first):,} of {total:,} flows. For all, use -o or a pipe.")
