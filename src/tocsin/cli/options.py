"""Arguments that several commands take."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tocsin.cli.terminal import reading_inputs
from tocsin.errors import TocsinError
from tocsin.outputs.formats import FORMATS

if TYPE_CHECKING:
    from tocsin.sources.format import Reading

IncidentFormat = StrEnum("IncidentFormat", list(FORMATS))  # type: ignore[misc]
Level = StrEnum("Level", ["low", "medium", "high", "critical"])


class OutputFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def option(metavar: str, help: str, *names: str, panel: str | None = None, **more: Any) -> Any:
    """`panel` is the heading under which `--help` lists it."""
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **more)


Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT", help="Files, folders, globs, or - for standard input."),
]
Threads = Annotated[
    int | None, option("N", "Threads to use. The default is one for each core.", min=1)
]
Home = Annotated[
    list[str] | None, option("CIDR", "A network that you defend. Repeatable. Guessed if absent.")
]
FailOn = Annotated[
    Level | None,
    typer.Option(case_sensitive=False, help="Exit with 1 if an incident is this severe or worse."),
]
Mmdb = Annotated[
    list[Path] | None,
    option("FILE", "An MMDB file of owners or countries. Repeatable. Default: $TOCSIN_MMDB."),
]
Format = Annotated[
    OutputFormat, typer.Option("--format", case_sensitive=False, help="How to print.")
]
StateFolder = Annotated[Path, option("DIR", "As given to `detect` or `watch`.", "--state")]
StoredIncidents = Annotated[
    Path | None, option("DIR", "Take incidents from this directory.", "--state")
]
IncidentFile = Annotated[
    Path | None, option("FILE.jsonl", "Take incidents from this file.", "--incidents")
]


@dataclass(frozen=True)
class InputOptions:
    """Options for reading and filtering the inputs, for a command that is `grouped`."""

    since: Annotated[
        str | None,
        option("TIME", 'Only traffic from this time on, as in "2025-03-04 09:30".', panel="Input"),
    ] = None
    until: Annotated[
        str | None, option("TIME", "Only traffic before this time.", panel="Input")
    ] = None
    hosts: Annotated[
        list[str] | None,
        option("CIDR", "Only this address or network. Repeatable.", "--host", panel="Input"),
    ] = None
    timezone: Annotated[
        str, option("ZONE", "Zone of times that name none, such as Europe/Prague.", panel="Input")
    ] = "UTC"
    exports: Annotated[
        bool,
        option(
            "", "Read captures as the NetFlow, IPFIX or sFlow inside.", "--exports", panel="Input"
        ),
    ] = False
    sampling_rate: Annotated[
        int | None,
        option("N", "One packet in N was sampled. Overrides what the input says.", panel="Input"),
    ] = None
    columns: Annotated[
        list[str] | None,
        option(
            "FIELD=COLUMN",
            "Read any table as flows by naming its columns, such as src_ip=client. Repeatable.",
            "--column",
            panel="Input",
        ),
    ] = None
    threads: Threads = None

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `Reading`, except the threads."""
        return {
            "since": self.since,
            "until": self.until,
            "host": self.hosts or (),
            "timezone": self.timezone,
            "exports": self.exports,
            "sampling_rate": self.sampling_rate,
            "columns": dict(map(_field_and_column, self.columns or ())),
        }

    def reading(self) -> "AbstractContextManager[Reading]":
        return reading_inputs(self.threads, **self.settings)


@dataclass(frozen=True)
class DetectionOptions:
    """Options of detection. The fields are the arguments of `api.detection.plan`."""

    model: Annotated[
        Path | None, option("FILE", "A baseline or classifier from `tocsin train`.")
    ] = None
    home: Home = None
    budget: Annotated[
        float, option("N", "False incidents a day that the learned tiers may raise.")
    ] = 5
    config: Annotated[
        Path | None, option("FILE.toml", "Home networks, exceptions, roles, weights and more.")
    ] = None
    intel: Annotated[
        list[Path] | None, option("PATH", "A feed of indicators, or a folder of them. Repeatable.")
    ] = None

    @property
    def settings(self) -> dict[str, Any]:
        return vars(self) | {"home": self.home or (), "intel": self.intel or ()}

    @property
    def files(self) -> list[Path]:
        """The files that these options read, which no output may overwrite."""
        return [path for path in (self.model, self.config, *(self.intel or ())) if path]


def _field_and_column(pair: str) -> tuple[str, str]:
    field, _, column = pair.partition("=")
    if not column:
        raise TocsinError(f'--column takes FIELD=COLUMN, such as src_ip=client, not "{pair}".')
    return field, column
