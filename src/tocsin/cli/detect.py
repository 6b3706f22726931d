"""`tocsin detect`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import options
from tocsin.cli.option_groups import grouped
from tocsin.cli.terminal import say, text_output
from tocsin.errors import TocsinError
from tocsin.outputs.formats import format_by_name, write_incidents

app = typer.Typer()

Format = Annotated[
    options.IncidentFormat | None,
    typer.Option("--format", case_sensitive=False, help="The default is text, or by -o's ending."),
]
Output = Annotated[
    Path | None, options.option("FILE", "Write the incidents here.", "--output", "-o")
]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write a report to read and send.")
]
State = Annotated[
    Path | None,
    options.option(
        "DIR", "Store incidents and flows here, and use its active model and exceptions."
    ),
]
Spark = Annotated[
    str | None,
    typer.Option(metavar="MASTER", help="Run on Apache Spark, such as spark://HOST:7077 or yarn."),
]


@app.command()
@grouped()
def detect(
    inputs: options.Inputs,
    judging: options.DetectionOptions,
    given: options.InputOptions,
    form: Format = None,
    output: Output = None,
    report: Report = None,
    state: State = None,
    fail_on: options.FailOn = None,
    spark: Spark = None,
) -> None:
    """Find incidents in traffic, and explain them, worst first."""
    if output and report and output.resolve() == report.resolve():
        raise TocsinError(f"--output and --report both name {output}. Give each its own file.")
    with ExitStack() as files:
        with given.reading() as reading:
            from tocsin.api.detection import detect_with, plan, report_page
            from tocsin.outputs.phrases import verdict
            from tocsin.outputs.terminal import remarks
            from tocsin.records.finding import Severity
            from tocsin.sources.inputs import input_files

            pipeline = plan(**judging.settings, state=state)
            read = [*input_files(inputs), *judging.files]
            # The report comes first, so that it outlives a closed pipe.
            page = report and files.enter_context(text_output(report, read))
            file = files.enter_context(text_output(output, read))
            chosen = form or format_by_name(output or Path("-"))
            detection = detect_with(pipeline, inputs, reading, state, spark)
        for remark in remarks(detection):
            say(remark)
        if page:
            page.write(report_page(detection, _subject(inputs, given.hosts)))
        write_incidents(detection, chosen, file)
    if written := [str(path) for path in (output, report) if path and path != Path("-")]:
        say(f"{verdict(detection)} Wrote {' and '.join(written)}.")
    if damage := detection.tally.damage:
        say(f"Error: {damage} The result covers only the rest.")
    if fail_on and any(incident.level >= Severity[fail_on.upper()] for incident in detection):
        raise typer.Exit(1)
    if damage:
        raise typer.Exit(2)


def _subject(inputs: list[str], hosts: list[str] | None) -> str:
    """The inputs' names for a report, without folders, which could reveal private paths."""
    from tocsin.records.wording import listed

    names = ["standard input" if name == "-" else Path(name).absolute().name for name in inputs]
    return listed(names) + (f", for {listed(hosts)} only" if hosts else "")
