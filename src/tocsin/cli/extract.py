"""`tocsin extract`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import options
from tocsin.cli.option_groups import grouped
from tocsin.cli.terminal import say
from tocsin.errors import TocsinError
from tocsin.files import refuse_to_replace

if TYPE_CHECKING:
    from tocsin.records.incident import Incident
    from tocsin.sources.format import Reading

app = typer.Typer()

Id = Annotated[str, typer.Argument(metavar="ID", help="The incident's id, or its start.")]
Captures = Annotated[
    list[str], typer.Argument(metavar="CAPTURE", help="The files or folders that it came from.")
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A .pcap or .pcapng file, or -. The default is ID.pcap."),
]


@app.command()
@grouped(without=["exports", "columns"])
def extract(
    id: Id,
    inputs: Captures,
    judging: options.DetectionOptions,
    given: options.InputOptions,
    output: Output = None,
    state: options.StoredIncidents = None,
    incidents: options.IncidentFile = None,
) -> None:
    """Copy an incident's packets from the original captures.

    Without --state or --incidents it detects again, so give it the options that `detect` had.
    """
    with given.reading() as reading:
        from tocsin.api.extraction import copy_packets, extract_to
        from tocsin.api.incidents import in_state, read_incidents
        from tocsin.records.incident import with_id
        from tocsin.records.wording import counted

        if incidents:
            incident = with_id(read_incidents(incidents), id, f"in {incidents}")
        elif state:
            incident = in_state(state, id)
        else:
            incident = _detected(id, inputs, reading, judging)
        path = output or Path(Path(f"{incident.id}.pcap").name)
        if path == Path("-"):
            if sys.stdout.isatty():
                raise TocsinError("Packets cannot be shown on a terminal. Name a file with -o.")
            copied = copy_packets(incident, inputs, reading, sys.stdout.buffer)
        else:
            refuse_to_replace(path, [*judging.files, *filter(None, [incidents])])
            copied = extract_to(path, incident, inputs, reading)
    say(f"Wrote {counted(copied, 'packet')} to {'standard output' if path == Path('-') else path}.")


def _detected(
    id: str, inputs: list[str], reading: "Reading", judging: options.DetectionOptions
) -> "Incident":
    from tocsin.api.detection import detect_with, plan
    from tocsin.records.incident import with_id
    from tocsin.records.tally import Tally

    if "-" in inputs:
        raise TocsinError("Standard input can be read only once. Add --incidents or --state.")
    detection = detect_with(plan(**judging.settings), inputs, replace(reading, tally=Tally()))
    return with_id(detection, id, "in this input, with these options")
