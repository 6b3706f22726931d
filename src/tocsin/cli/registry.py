"""`tocsin model`: the pool of models in a state directory."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli import adaptation
from tocsin.cli.models import ModelFile
from tocsin.cli.options import Format, OutputFormat, StateFolder
from tocsin.cli.state_review import open_state
from tocsin.cli.terminal import say
from tocsin.errors import TocsinError
from tocsin.files import refuse_to_replace, whole_file
from tocsin.outputs.text import printable

app = typer.Typer()
commands = typer.Typer(
    help="Check a model for drift, and list, retrain, promote and roll back a sensor's models.",
    no_args_is_help=True,
)
app.add_typer(commands, name="model")
commands.add_typer(adaptation.app)

Name = Annotated[str, typer.Argument(metavar="NAME", help="As `tocsin model list` shows it.")]
NameOrActive = Annotated[
    str | None, typer.Argument(metavar="NAME", help="By default, the active model.")
]


@commands.command("list")
def list_models(folder: StateFolder, layout: Format = OutputFormat.TEXT) -> None:
    """List the models in the pool, oldest first. A star marks the active one."""
    with open_state(folder) as state:
        pool, active = state.models.pool(), state.models.active
        files = [str(state.models.path(it.name)) for it in pool]
    if layout is OutputFormat.JSON:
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
    with whole_file(output, private=True) as draft:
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
    if not model.judges_traffic:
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


def _chosen(name: str | None, active: str | None) -> str:
    if chosen := name or active:
        return chosen
    raise TocsinError("No model is active. Name one from `tocsin model list`.")


def _at(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%F %R} UTC"
