"""Hyperparameters: reading `name(a=1)`, and setting them in a method and its stages.

A hyperparameter is a dataclass field whose annotation is one of the types here, or `choice(...)`.
"""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Annotated, Any, NamedTuple, get_type_hints

from tocsin.errors import TocsinError


class AllowedValues(NamedTuple):
    words: str
    holds: Callable[[Any], bool]


def _is_count(value: Any, highest: int = 100_000) -> bool:
    return type(value) is int and 1 <= value <= highest


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _is_widths(value: Any) -> bool:
    return type(value) is tuple and bool(value) and all(map(_is_count, value))


def choice(*names: str) -> AllowedValues:
    return AllowedValues(" or ".join(map(repr, names)), lambda value: value in names)


Count = Annotated[int, AllowedValues("1 to 100,000", _is_count)]
Leaves = Annotated[int, AllowedValues("2 to 100,000", lambda it: _is_count(it) and it > 1)]
Limit = Annotated[
    int | None,
    AllowedValues("1 or more, or None", lambda it: it is None or _is_count(it, 2**31 - 1)),
]
Positive = Annotated[float, AllowedValues("a number above 0", lambda it: _is_number(it) and it > 0)]
Share = Annotated[float, AllowedValues("0 to 1", lambda it: _is_number(it) and it <= 1)]
Fraction = Annotated[
    float, AllowedValues("between 0 and 1", lambda it: _is_number(it) and 0 < it < 1)
]
Switch = Annotated[bool, AllowedValues("True or False", lambda it: type(it) is bool)]
Widths = Annotated[tuple[int, ...], AllowedValues("widths, such as (64, 32)", _is_widths)]


class Parameter(NamedTuple):
    value: Any
    allowed: AllowedValues


def parse_call(text: str) -> tuple[str, dict[str, Any]]:
    """`svm(cost=10)` as its name and arguments. Values are Python literals, and nothing is run."""
    name, bracket, rest = text.partition("(")
    try:
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call) or call.args or not isinstance(call.func, ast.Name):
            raise ValueError
        arguments = {it.arg: ast.literal_eval(it.value) for it in call.keywords if it.arg}
        if len(arguments) < len(call.keywords):
            raise ValueError
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise TocsinError(
            f"Cannot read the method {text!r:.100}. Write each argument once, as in "
            "name(count=3, kind='text'), with a number, quoted text, a tuple, True or None."
        ) from None
    return name.strip(), arguments


def as_call(name: str, arguments: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return f"{name}({listed})" if arguments else name


def parameters_of(part: Any) -> dict[str, Parameter]:
    """The hyperparameters of a method or stage, with those of the stages nested in it."""
    return dict(_parameters(part))


def with_parameters(part: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(part, tuple):
        return tuple(with_parameters(item, values) for item in part)
    if not is_dataclass(part) or isinstance(part, type):
        return part
    inner = {it.name: with_parameters(getattr(part, it.name), values) for it in fields(part)}
    return replace(part, **inner | {name: values[name] for name in _own(part) if name in values})


def _parameters(part: Any) -> Iterator[tuple[str, Parameter]]:
    if isinstance(part, tuple):
        for item in part:
            yield from _parameters(item)
    elif is_dataclass(part):
        for field in fields(part):
            yield from _parameters(getattr(part, field.name))
        for name, allowed in _own(part).items():
            yield name, Parameter(getattr(part, name), allowed)


def _own(part: Any) -> dict[str, AllowedValues]:
    hints = get_type_hints(type(part), include_extras=True)
    return {name: it.__metadata__[0] for name, it in hints.items() if hasattr(it, "__metadata__")}
