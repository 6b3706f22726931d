"""Groups of options, declared once as a dataclass and taken by a command as one parameter."""

from collections.abc import Callable, Collection
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, signature
from typing import Any

Command = Callable[..., None]


def grouped(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Show Typer the fields of each dataclass parameter as options, except those named."""

    def decorate(command: Command) -> Command:
        declared = signature(command).parameters.values()
        options = {it.name: _options_of(it, without) for it in declared}
        groups: dict[str, Any] = {
            it.name: it.annotation for it in declared if is_dataclass(it.annotation)
        }

        @wraps(command)
        def gather(**values: Any) -> None:
            for name, group in groups.items():
                given = [it.name for it in options[name] if it.name in values]
                values[name] = group(**{field: values.pop(field) for field in given})
            command(**values)

        flat = [it.replace(kind=Parameter.KEYWORD_ONLY) for some in options.values() for it in some]
        gather.__signature__ = signature(command).replace(parameters=flat)  # type: ignore[attr-defined]
        gather.__annotations__ = {it.name: it.annotation for it in flat}
        return gather

    return decorate


def _options_of(parameter: Parameter, without: Collection[str]) -> list[Parameter]:
    if not is_dataclass(group := parameter.annotation):
        return [parameter]
    return [it for it in signature(group).parameters.values() if it.name not in without]  # type: ignore[arg-type]
