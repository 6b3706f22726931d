"""`tocsin hosts`, `tocsin hunt` and `tocsin query`."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import options
from tocsin.cli.flows import Inputs, Output, State, output_file
from tocsin.cli.option_groups import grouped
from tocsin.cli.terminal import say

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()

LISTED_ROWS, LISTED_RESULTS = 20, 1000
VIEWS = (
    "channels", "beacons", "long-connections", "rare-destinations", "rare-tls-clients",
    "rare-user-agents", "first-seen", "new-services", "uploads", "downloads", "logins", "lateral",
    "top-talkers",
)  # fmt: skip
_LISTED_OF_HOSTS = (
    "address", "risk", "names", "users", "mac", "role", "first_seen", "last_seen", "incidents",
    "owner", "country",
)  # fmt: skip


class HuntFormat(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"
    CSV = "csv"


Format = Annotated[HuntFormat, typer.Option("--format", case_sensitive=False, help="How to print.")]
Limit = Annotated[
    int | None,
    options.option("N", f"Rows to give. The default is {LISTED_ROWS} as text, or else all.", min=1),
]
View = Annotated[str, typer.Argument(metavar="VIEW", help=f"One of {', '.join(VIEWS)}.")]
Sql = Annotated[str, typer.Argument(metavar="SQL", help="One SELECT, in DuckDB's dialect.")]


@app.command()
@grouped()
def hosts(
    judging: options.DetectionOptions,
    given: options.InputOptions,
    inputs: Inputs = None,
    state: State = None,
    layout: Format = HuntFormat.TEXT,
    output: Output = None,
    limit: Limit = None,
    mmdb: options.Mmdb = None,
) -> None:
    """List the hosts, riskiest first, with their names, users, roles and incidents.

    With -o, the table is flat and has each host's measurements too.
    """
    with given.reading() as reading:
        from tocsin.api.hunting import hosts_in, scope_of
        from tocsin.hunting.owners import Owners

        owners = Owners(mmdb or ())
        file = output_file(output, inputs, [*judging.files, *owners.files])
        with scope_of(inputs or [], state, reading, judging.settings) as scope:
            found = hosts_in(scope, owners, measurements=bool(output))
    if output or layout is not HuntFormat.TEXT:
        return _write([found.slice(0, limit)], file, layout)
    listed = found.select(name for name in _LISTED_OF_HOSTS if name in found.columns)
    return _list(listed, limit or LISTED_ROWS, "hosts")


@app.command()
@grouped()
def hunt(
    view: View,
    judging: options.DetectionOptions,
    given: options.InputOptions,
    inputs: Inputs = None,
    state: State = None,
    layout: Format = HuntFormat.TEXT,
    output: Output = None,
    limit: Limit = None,
    mmdb: options.Mmdb = None,
) -> None:
    """Rank what is suspect, rare, new or large, whether or not it raised an incident.

    With -o, the view `channels` has every measurement and signal.
    """
    is_listed = not output and layout is HuntFormat.TEXT
    with given.reading() as reading:
        from tocsin.api.hunting import scope_of, view_in
        from tocsin.hunting.owners import Owners
        from tocsin.hunting.views import view_named

        wanted, owners = view_named(view), Owners(mmdb or ())
        file = output_file(output, inputs, [*judging.files, *owners.files])
        rows = (limit or LISTED_ROWS) + 1 if is_listed else limit
        with scope_of(inputs or [], state, reading, judging.settings) as scope:
            found = view_in(scope, wanted, rows, owners, measurements=bool(output))
    if not is_listed:
        return _write([found], file, layout)
    say(wanted.meaning)
    return _list(found, limit or LISTED_ROWS, "rows")


@app.command()
@grouped()
def query(
    sql: Sql,
    judging: options.DetectionOptions,
    given: options.InputOptions,
    inputs: Inputs = None,
    state: State = None,
    layout: Format = HuntFormat.TEXT,
    output: Output = None,
) -> None:
    """Run read-only SQL over flows, hosts, incidents, channels and each type of event.

    `SHOW TABLES` lists the tables, and `DESCRIBE http` the columns of one.
    """
    with given.reading() as reading:
        from tocsin.api.hunting import results_in, scope_of
        from tocsin.outputs.rankings import first_rows, listing

        file = output_file(output, inputs, judging.files)
        with scope_of(inputs or [], state, reading, judging.settings) as scope:
            if output or layout is not HuntFormat.TEXT:
                return _write(results_in(scope, sql), file, layout)
            found = first_rows(results_in(scope, sql), LISTED_RESULTS + 1)
    print(*listing(found.head(LISTED_RESULTS), exact=True), sep="\n")
    if found.height > LISTED_RESULTS:
        say(f"These are the first {LISTED_RESULTS:,} rows. For all, use -o or --format.")
    return None


def _write(frames: Iterable["pl.DataFrame"], file: Path | None, layout: HuntFormat) -> None:
    from tocsin.outputs.tables import table_writer

    with table_writer(file, piped_as=".jsonl" if layout is HuntFormat.JSONL else ".csv") as write:
        for frame in frames:
            write(frame)


def _list(rows: "pl.DataFrame", limit: int, noun: str) -> None:
    from tocsin.outputs.rankings import listing

    if rows.is_empty():
        return say(f"There are no {noun}.")
    print(*listing(rows.head(limit)), sep="\n")
    if rows.height > limit:
        say(f"These are the first {limit:,} {noun}. For more, use --limit or --format.")
    return None
