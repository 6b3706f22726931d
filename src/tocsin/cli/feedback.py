"""`tocsin feedback`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.option_groups import grouped
from tocsin.cli.options import IncidentFormat, StateFolder, option
from tocsin.cli.state_review import open_state, print_entries
from tocsin.cli.terminal import say
from tocsin.errors import TocsinError
from tocsin.outputs.formats import write_incidents
from tocsin.outputs.text import printable

if TYPE_CHECKING:
    from tocsin.state.incidents import Order

app = typer.Typer()
commands = typer.Typer(
    help="List stored incidents, mark them true or false, allow them, and undo any of that.",
    no_args_is_help=True,
)
app.add_typer(commands, name="feedback")


Ids = Annotated[list[str], typer.Argument(metavar="ID", help="Ids of incidents, or their starts.")]
Id = Annotated[str | None, typer.Argument(metavar="ID", help="An incident's id, or its start.")]
Note = Annotated[str, option("TEXT", "Why, for whoever comes next.")]


@dataclass(frozen=True)
class FilterOptions:
    """The arguments of `api.queue.wanted`."""

    show: Annotated[str, option("VIEW", "unreviewed, true, false, allowed or all.")] = "unreviewed"
    kind: Annotated[list[str] | None, option("NAME", "Such as scan. Repeatable.")] = None
    severity: Annotated[list[str] | None, option("LEVEL", "Such as high. Repeatable.")] = None
    host: Annotated[str | None, option("HOST", "An address, network or name, on either side.")] = (
        None
    )
    since: Annotated[str | None, option("TIME", 'In UTC, such as "2025-03-04 09:30".')] = None
    until: Annotated[str | None, option("TIME", "In UTC. A date includes that day.")] = None
    text: Annotated[
        str, option("WORDS", "Part of the summary, id, kind, names, users or notes.")
    ] = ""


@dataclass(frozen=True)
class ExceptionOptions:
    """The arguments of `api.feedback.exception`."""

    kind: Annotated[str | None, option("NAME", "Only incidents of this kind.")] = None
    source: Annotated[str | None, option("CIDR", "Only those that accuse these hosts.")] = None
    target: Annotated[str | None, option("CIDR", "Only those aimed at these hosts.")] = None
    address: Annotated[str | None, option("CIDR", "Either of the two.")] = None
    domain: Annotated[str | None, option("NAME", "Only this domain and those below.")] = None
    port: Annotated[int | None, option("N", "Only this port.", min=0, max=65_535)] = None
    account: Annotated[str | None, option("USER", "Only those by this account.")] = None


@commands.command("list")
@grouped()
def list_incidents(
    folder: StateFolder,
    filters: FilterOptions,
    newest: Annotated[bool, typer.Option("--newest", help="Newest first, not worst.")] = False,
    limit: Annotated[int | None, option("N", "At most this many.", min=1, max=10**9)] = None,
    form: Annotated[
        IncidentFormat | None,
        typer.Option("--format", case_sensitive=False, help="The default is a line for each."),
    ] = None,
) -> None:
    """List incidents. By default, those that wait for review."""
    from tocsin.api import queue
    from tocsin.records.wording import counted

    given = {name: it for name, it in vars(filters).items() if it is not None}
    with open_state(folder) as state, state.database.snapshot():
        wanted = queue.wanted(state, **given)
        order: Order = "newest" if newest else "worst"
        found = state.incidents.each(wanted, order, limit, charts=form == "jsonl")
        if form:
            write_incidents(found, form, sys.stdout)
        else:
            print_entries(found)
        total = state.incidents.count(wanted)
    some = f"{limit:,} of " if limit and limit < total else ""
    say(f"Listed {some}{counted(total, 'incident')} ({filters.show}).")


@commands.command("true")
def mark_true(
    ids: Ids,
    folder: StateFolder,
    label: Annotated[str, option("TYPE", "The type of attack, to train on.")] = "",
    note: Note = "",
) -> None:
    """Mark incidents as real attacks."""
    _mark(folder, ids, True, label, note)


@commands.command("false")
def mark_false(ids: Ids, folder: StateFolder, note: Note = "") -> None:
    """Mark incidents as false alarms."""
    _mark(folder, ids, False, "", note)


@commands.command()
@grouped()
def allow(
    folder: StateFolder,
    conditions: ExceptionOptions,
    incident: Id = None,
    note: Note = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what it hides.")] = False,
) -> None:
    """Hide an incident and its repeats, or all that meet conditions, from now on and so far."""
    from tocsin.api import feedback
    from tocsin.records.wording import counted

    if (incident is None) == (conditions == ExceptionOptions()):
        raise TocsinError("Name either an incident's id or conditions, such as --source.")
    with open_state(folder) as state:
        allowance = (
            feedback.exception(state, **vars(conditions), reason=note)
            if incident is None
            else feedback.exception_for(state, state.incidents[incident], note)
        )
        hidden = state.exceptions.would_hide(allowance)
        granted = None if dry_run else feedback.allow(state, allowance)
    print_entries(hidden)
    what, count = feedback.scope(allowance), counted(len(hidden), "stored incident")
    if granted:
        say(f"Exception {granted.number} allows {what}, and hides {count}.")
    else:
        say(f"Allowing {what} would hide {count}. Nothing was changed.")


@commands.command()
def undo(
    folder: StateFolder,
    incident: Id = None,
    exception: Annotated[int | None, option("N", "An exception.", min=1, max=10**9)] = None,
) -> None:
    """Take back the latest verdict or exception on an incident, or an exception by its number."""
    from tocsin.api import feedback

    with open_state(folder) as state:
        if exception and not incident:
            state.exceptions.undo(exception)
            say(f"Undid exception {exception}.")
        elif incident and not exception:
            say(feedback.undo(state, incident))
        else:
            raise TocsinError("Name either an incident's id or --exception.")


@commands.command()
def exceptions(folder: StateFolder) -> None:
    """List the exceptions in force."""
    from tocsin.api.feedback import scope
    from tocsin.records.wording import counted

    with open_state(folder) as state:
        in_force = [granted for granted in state.exceptions.history() if not granted.undone]
    for it in in_force:
        line = f"{it.number:>3}  {scope(it)}  (hides {it.hides:,})  {it.allowance.reason}"
        print(printable(line).rstrip())
    say(f"Listed {counted(len(in_force), 'exception')}.")


def _mark(folder: Path, ids: list[str], is_attack: bool, label: str, note: str) -> None:
    """Record the verdicts in one transaction, so that a mistyped id leaves all unmarked."""
    from tocsin.records.wording import counted

    with open_state(folder) as state, state.database.transaction():
        for incident in (whole := {state.incidents[id].id for id in ids}):
            state.verdicts.record(incident, is_attack, label, note)
    say(f"Marked {counted(len(whole), 'incident')} {str(is_attack).lower()}.")
