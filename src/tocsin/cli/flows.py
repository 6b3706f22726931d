"""`tocsin flows` and `tocsin events`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import options
from tocsin.cli.option_groups import grouped
from tocsin.cli.terminal import say
from tocsin.files import refuse_to_replace

app = typer.Typer()

LISTED_ROWS = 1000


def _unless_state(context: typer.Context, inputs: list[str] | None) -> list[str] | None:
    if not inputs and not context.params.get("state"):
        raise typer.BadParameter("Give an input, or --state DIR.")
    return inputs


Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT",
        help="Files, folders, globs, or - for standard input.",
        callback=_unless_state,
    ),
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="A .parquet, .csv or .jsonl file to write.")
]
State = Annotated[
    Path | None,
    options.option("DIR", "Read what this state directory keeps.", "--state", is_eager=True),
]
Type = Annotated[
    str, options.option("TYPE", "dns, tls, http, login, smb, rpc, ldap, alert, ...", "--type")
]


@app.command()
@grouped()
def flows(
    given: options.InputOptions, inputs: Inputs = None, output: Output = None, state: State = None
) -> None:
    """Turn traffic into a table, with one row for each connection.

    Without -o, a terminal shows the main columns, and a pipe gets all of them as CSV.
    """
    with given.reading() as reading:
        from tocsin.api.flows import flow_frames
        from tocsin.outputs.flows import listing, write_flows
        from tocsin.outputs.ordered import earliest
        from tocsin.records.flow import FLOW

        frames = flow_frames(inputs or [], reading, state)
        if output or not sys.stdout.isatty():
            return write_flows(frames, output_file(output, inputs), reading.threads)
        first, total = earliest(frames, FLOW, LISTED_ROWS)
    return _show(listing(first), total, "flows")


@app.command()
@grouped()
def events(
    given: options.InputOptions,
    type: Type,
    inputs: Inputs = None,
    output: Output = None,
    state: State = None,
) -> None:
    """List what was said on the connections: queries, handshakes, requests, logins, alerts.

    Without -o, a terminal shows the main columns, and a pipe gets all of them as CSV.
    """
    with given.reading() as reading:
        from tocsin.api.events import event_frames
        from tocsin.outputs.events import listing, write_events
        from tocsin.outputs.ordered import earliest
        from tocsin.records.events.known import event_type

        wanted = event_type(type)
        frames = event_frames(inputs or [], wanted, reading, state)
        if output or not sys.stdout.isatty():
            return write_events(wanted, frames, output_file(output, inputs), reading.threads)
        first, total = earliest(frames, wanted, LISTED_ROWS)
    return _show(listing(wanted, first), total, "events")


def output_file(
    output: Path | None, inputs: list[str] | None, also_read: Iterable[Path] = ()
) -> Path | None:
    """The file to write, or None for standard output."""
    from tocsin.api.traffic import state_among
    from tocsin.sources.inputs import input_files

    if output is None or output == Path("-"):
        return None
    refuse_to_replace(output, also_read)
    if inputs and not state_among(inputs, None):
        refuse_to_replace(output, input_files(inputs))
    return output


def _show(lines: Iterable[str], total: int, noun: str) -> None:
    print(*lines, sep="\n")
    if total > LISTED_ROWS:
        say(f"These are the first {LISTED_ROWS:,} of {total:,} {noun}. For all, use -o or a pipe.")
