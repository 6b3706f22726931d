"""What is wrong with a request's parameters, as a sentence."""

from collections.abc import Mapping
from typing import Any

_MAX_QUOTED = 60
_NUMBER = "{field} must be a whole number, not {given}."
_SIZE = "{field} must be a size such as 500 kB or 2 GB, not {given}."
_OBJECT = "The request's body must be a JSON object."
# By the type of Pydantic's error.
_SENTENCES = {
    "missing": "The request lacks {name}.",
    "extra_forbidden": "There is no parameter {name}. The API page lists them.",
    "int_parsing": _NUMBER,
    "int_parsing_size": _NUMBER,
    "int_from_float": _NUMBER,
    "int_type": _NUMBER,
    "greater_than_equal": "{field} must be at least {ge:,}, not {given}.",
    "less_than_equal": "{field} must be at most {le:,}, not {given}.",
    "bool_parsing": "{field} must be true or false, not {given}.",
    "bool_type": "{field} must be true or false, not {given}.",
    "literal_error": "{field} must be {expected}, not {given}.",
    "string_type": "{field} must be text, not {given}.",
    "string_too_long": "{field} may have at most {max_length:,} characters.",
    "byte_size": _SIZE,
    "byte_size_unit": _SIZE,
    "json_invalid": _OBJECT,
    "model_attributes_type": _OBJECT,
    "model_type": _OBJECT,
}


def sentence(fault: Mapping[str, Any]) -> str:
    place = [part for part in fault["loc"] if isinstance(part, str)]
    if place == ["body"]:
        return _OBJECT
    name, given = (f'"{_plain(it)}"' for it in (place[-1], fault.get("input")))
    pattern = _SENTENCES.get(fault["type"], "{field} cannot be {given}.")
    field = f"The {place[-1].replace('_', ' ')}"
    return pattern.format(field=field, name=name, given=given, **fault.get("ctx", {}))


def _plain(value: object) -> str:
    """JSON can spell half a surrogate pair, which no response can hold."""
    return str(value)[:_MAX_QUOTED].encode("utf-8", "replace").decode("utf-8")
