"""What the commands that review a state directory share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from tocsin.outputs.text import printable

if TYPE_CHECKING:
    from tocsin.state.directory import State
    from tocsin.state.incidents import Entry


def open_state(folder: Path) -> "State":
    from tocsin.state.directory import State  # It loads Polars, which `--help` must not.

    return State(folder)


def print_entries(entries: "Iterable[Entry]") -> None:
    """One line for each incident."""
    for it in entries:
        fate = "".join(f"[{word}] " for word in it.standing)
        columns = f"{it.id}  {it.severity:<8}  {it.kind:<12}  {it.start:%Y-%m-%d %H:%M}Z"
        print(printable(f"{columns}  {fate}{it.summary}"))
