"""`tocsin model`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.groups import grouped
from tocsin.cli.models import Label, ModelFile
from tocsin.cli.options import Format, Home, InputOptions, Layout, StateFolder, Threads
from tocsin.cli.states import open_state, print_entries
from tocsin.cli.terminal import limit_threads, say
from tocsin.errors import TocsinError
from tocsin.files import refuse_to_replace, whole_file
from tocsin.outputs.text import printable

app = typer.Typer()
commands = typer.Typer(
    help="Check a model for drift, and list, retrain, promote and roll back a sensor's models.",
    no_args_is_help=True,
)
app.add_typer(commands, name="model")

Name = Annotated[str, typer.Argument(metavar="NAME", help="As `tocsin model list` shows it.")]
NameOrActive = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="By default, the active model.")
]
Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="[MODEL INPUT...]", help="A model file, and traffic or tables."),
]
OrFolder = Annotated[
    Path | None,
    typer.Option("--state", metavar="DIR", help="Use its active model and its flows instead."),
]


@commands.command("list")
def list_models(folder: StateFolder, layout: Format = Layout.TEXT) -> None:
    """List the models in the pool, oldest first. A star marks the active one."""
    with open_state(folder) as state:
        pool, active = state.models.pool(), state.models.active
        files = [str(state.models.path(it.name)) for it in pool]
    if layout is Layout.JSON:
        both = zip(pool, files, strict=True)
        print(json.dumps([vars(it) | {"active": it.name == active, "file": at} for it, at in both]))
        return
    for it in pool:
        print(
            printable(f"{'*' if it.name == active else ' '} {it.name}  {_at(it.made)}  {it.note}")
        )
    if active is None:
        say("No model is active. The behaviour detectors work without one.")


@commands.command()
def show(folder: StateFolder, name: NameOrActive = None) -> None:
    """Say what a model learned from, and when it served."""
    from tocsin.outputs.evaluation import training_lines

    with open_state(folder) as state:
        name = _chosen(name, state.models.active)
        model, is_active = state.models.load(name), name == state.models.active
        lines = [f"Model {name}{', active' * is_active}", f"file: {state.models.path(name)}"]
        promotions = [it for it in state.models.history() if it.model == name]
    lines += [f"{key}: {value}" for key, value in model.provenance.items()]
    lines += training_lines(model)
    for it in promotions:
        undone = f" Rolled back {_at(it.undone)}." if it.undone else ""
        lines.append(f"Promoted {_at(it.made)}: {it.reason}.{undone}")
    print("\n".join(map(printable, lines)))


@commands.command()
def add(
    model: ModelFile,
    folder: StateFolder,
    note: Annotated[str, typer.Option(metavar="TEXT", help="By default, the file's name.")] = "",
) -> None:
    """Put a model file in the pool, without making it active, and print its name there."""
    from tocsin.api.models import load
    from tocsin.state.directory import State

    loaded = load(model)
    with State(folder) if State.exists(folder) else State.writing(folder) as state:
        print(state.models.add(loaded, note or model.name))


@commands.command()
def export(
    folder: StateFolder,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    name: NameOrActive = None,
) -> None:
    """Copy a model out of the pool, for `score`, `detect --model` or another site."""
    with open_state(folder) as state:
        path = state.models.path(_chosen(name, state.models.active))
    refuse_to_replace(output, folder.rglob("*"))
    with whole_file(output) as draft:
        draft.write_bytes(path.read_bytes())


@commands.command()
def promote(
    name: Name,
    folder: StateFolder,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the history.")] = "by hand",
) -> None:
    """Make a model active. A running sensor changes over before its next round."""
    with open_state(folder) as state:
        model = state.models.load(name)  # A damaged file must not become active.
        state.models.promote(name, reason)
    say(f"Model {name} is active.")
    if model.baseline is None and model.flows is None:
        say(f"Warning: `watch` and `detect` cannot use it. {model.unfit_for_traffic()}")


@commands.command()
def rollback(folder: StateFolder) -> None:
    """Undo the latest promotion. The sensor does not go back to that model by itself."""
    with open_state(folder) as state:
        name = state.models.roll_back()
    say(f"Model {name} is active again." if name else "No model is active now.")


@commands.command()
def remove(name: Name, folder: StateFolder) -> None:
    """Delete a model that is not active."""
    with open_state(folder) as state:
        state.models.remove(name)
    say(f"Removed model {name}.")


@commands.command()
def retrain(folder: StateFolder, home: Home = None, threads: Threads = None) -> None:
    """Train a challenger on the verdicts, and promote it if it is better. `watch` does so too."""
    limit_threads(threads)
    from tocsin.api import adapting

    print(printable(adapting.retrain(folder, home or (), threads or 1)))


@commands.command()
@grouped()
def drift(
    given: InputOptions,
    files: Files = None,
    folder: OrFolder = None,
    label: Label = None,
    layout: Format = Layout.TEXT,
    home: Home = None,
) -> None:
    """Say whether traffic or a table has drifted from a model's training. It needs no labels."""
    model, inputs = _model_and_inputs(files, folder)
    with given.reading() as reading:
        from tocsin.api import adapting

        if folder:
            found = adapting.stored_drift(folder, home or ())
        else:
            found = adapting.drift(model, inputs, label=label, home=home or (), reading=reading)
    words = "\n".join(map(printable, found["sentences"]))
    print(json.dumps(found) if layout is Layout.JSON else words)


@commands.command()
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
    model, inputs = _model_and_inputs(files, folder)
    if folder and output:
        raise TocsinError("--output is for rows. With --state, incidents are printed.")
    with given.reading() as reading:
        from tocsin.api import adapting
        from tocsin.outputs.tables import table_writer
        from tocsin.sources.inputs import input_files

        if folder:
            print_entries(entries := adapting.questions(folder, count or 5, home or ()))
            say("Answer with `tocsin feedback`." if entries else "No recent incident is in doubt.")
            return
        if output:
            refuse_to_replace(output, [model, *input_files(inputs)])
        with table_writer(output) as write:
            count, networks = count or 50, home or ()
            write(adapting.ask(model, inputs, count, label=label, home=networks, reading=reading))
    say("Label these in your input, and give that to `tocsin train --from`.")


def _model_and_inputs(files: list[str] | None, folder: Path | None) -> tuple[Path, list[str]]:
    model, *inputs = files or [""]
    if bool(files) == bool(folder) or (files and not inputs):
        raise TocsinError("Give either a model file and its input, or --state DIR.")
    return Path(model), inputs


def _chosen(name: str | None, active: str | None) -> str:
    if chosen := name or active:
        return chosen
    raise TocsinError("No model is active. Name one from `tocsin model list`.")


def _at(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%F %R} UTC"
