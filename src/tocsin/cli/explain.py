"""`tocsin explain` and `tocsin signals`."""

from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import options
from tocsin.cli.flows import Inputs, State
from tocsin.cli.option_groups import grouped
from tocsin.cli.terminal import say

app = typer.Typer()


Host = Annotated[
    str, typer.Argument(metavar="HOST", help="An address, or a name that DHCP or DNS gave it.")
]


@app.command()
@grouped(without=["hosts"])
def explain(
    host: Host,
    judging: options.DetectionOptions,
    given: options.InputOptions,
    inputs: Inputs = None,
    state: State = None,
    layout: options.Format = options.OutputFormat.TEXT,
) -> None:
    """Show what a host did, how each detector scored it, and why nothing fired if nothing did."""
    with given.reading() as reading:
        from tocsin.api.explanation import explain_with
        from tocsin.outputs.explanation import as_json, as_words

        found = explain_with(judging.settings, host, inputs or [], reading, state)
    say(f"Home is {found.detection.home}.")
    print((as_json if layout is options.OutputFormat.JSON else as_words)(found), end="")


@app.command()
def signals(
    scorecard: Annotated[str | None, typer.Argument(help="Such as scan. By default, all.")] = None,
    config: Annotated[
        Path | None, options.option("FILE.toml", "Show the values with these settings.")
    ] = None,
) -> None:
    """List the signals with their weights and reasons, and the options."""
    from tocsin.outputs.signals import signal_tables
    from tocsin.outputs.study_report import as_text
    from tocsin.triage.settings import Settings
    from tocsin.triage.settings_file import read_settings

    settings = read_settings(config) if config else Settings()
    print(as_text(signal_tables(scorecard, settings.tuning)))
