"""Objects that a model file can hold: frozen dataclasses of plain values and arrays.

The annotations are the schema. msgspec checks each value against its field's annotation, and a
class checks in `__post_init__` whatever else its methods rely on.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, get_args, get_origin

import numpy as np

Floats = np.ndarray[Any, np.dtype[np.float32]]
Doubles = np.ndarray[Any, np.dtype[np.float64]]
Integers = np.ndarray[Any, np.dtype[np.int64]]
Flags = np.ndarray[Any, np.dtype[np.bool_]]
Words = np.ndarray[Any, np.dtype[np.uint64]]
Array = np.ndarray[Any, Any]

KINDS: dict[str, type["Stored"]] = {}
Content = TypeVar("Content", bound="Stored")


class Stored:
    """Subclass as a frozen dataclass, with the name that files know it by: `kind="trees"`.

    A field is a bool, int, float, str, one of the array types above, a Stored, or a
    `tuple[X, ...]`, `dict[str, X]` or `X | None` of those.
    """

    kind: ClassVar[str]

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls.kind = kind
            KINDS[kind] = cls


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def pack(value: Any, keep: Callable[[Array], str]) -> Any:
    """Turn a value into JSON's types. `keep` takes each array and returns a name for it."""
    match value:
        case Stored():
            packed = {it.name: pack(getattr(value, it.name), keep) for it in fields(value)}
            return {"kind": value.kind, "fields": packed}
        case np.ndarray():
            return keep(value)
        case np.generic():
            return value.item()
        case tuple():
            return [pack(item, keep) for item in value]
        case dict():
            return {key: pack(item, keep) for key, item in value.items()}
    return value


def unpack(document: Any, expected: type[Content], fetch: Callable[[str], Array]) -> Content:
    """The reverse of `pack`, for an untrusted document. Raises ValueError if it does not fit."""
    import msgspec  # `detect` needs it only with a model.

    def load_array(hint: Any, value: Any) -> Any:
        """msgspec calls this for each type that it does not know, and checks what it returns."""
        if get_origin(hint) is not np.ndarray:
            return value
        require(isinstance(value, str), "Expected the name of an array")
        array = fetch(value)
        require(array.dtype == get_args(get_args(hint)[1])[0], f"{value} has the wrong type")
        return array

    def built(value: Any) -> Any:
        """From the leaves up, since only the document says which subclass a field holds."""
        match value:
            case {"kind": str(kind), "fields": dict(given)}:
                require(kind in KINDS, f"this version knows no part called {kind!r:.40}")
                try:
                    return msgspec.convert(built(given), KINDS[kind], dec_hook=load_array)
                except msgspec.ValidationError as error:
                    raise ValueError(f"in its part {kind!r}: {error}") from error
            case dict():
                return {key: built(item) for key, item in value.items()}
            case list():
                return [built(item) for item in value]
        return value

    if not isinstance(content := built(document), expected):
        raise ValueError(f"it holds no {expected.__name__}")
    return content
