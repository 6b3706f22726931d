"""The sections of the settings file that change a verdict: weights, options and knowledge."""

import math
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from tocsin.detectors.catalogue import options, scorecards
from tocsin.errors import TocsinError
from tocsin.triage.allow_list import plain_domain
from tocsin.verdict.tuning import Tuning, shipped, shipped_weights

TUNING_SECTIONS = ("weights", "options", "knowledge")
_MAX_PORT = 65_535


def read_tuning(settings: Mapping[str, Any]) -> Tuning:
    weights, changed, knowledge = (dict(_flat(settings.get(it, {}))) for it in TUNING_SECTIONS)
    _check_numbers("weights", weights, [it for card in scorecards().values() for it in card.priors])
    declared = options()
    _check_numbers("options", changed, declared)
    for name, value in changed.items():
        if value <= 0 < declared[name].default:
            raise TocsinError(f'"{name}" in [options] must be above 0.')
    additions = {name: _additions(name, values) for name, values in knowledge.items()}
    return Tuning(shipped_weights() | weights, changed, additions)


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `scan.bias` as a table within a table, unless the name is in quotes."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check_name(section: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        hint = "".join(f' Did you mean "{it}"?' for it in get_close_matches(name, names, 1))
        raise TocsinError(f'[{section}] has no key "{name}".{hint}')


def _check_numbers(section: str, numbers: Mapping[str, Any], names: Collection[str]) -> None:
    for name, value in numbers.items():
        _check_name(section, name, names)
        if type(value) not in (int, float) or not math.isfinite(value):
            raise TocsinError(f'"{name}" in [{section}] must be a number.')


def _additions(name: str, values: Any) -> tuple[Any, ...]:
    lists = shipped("knowledge.toml")
    _check_name("knowledge", name, lists)
    sort = type(lists[name][0]) if lists[name] else str
    if not isinstance(values, list) or any(type(value) is not sort for value in values):
        wanted = "whole numbers" if sort is int else "texts in quotes"
        raise TocsinError(f'"{name}" in [knowledge] must be a list of {wanted}.')
    if name.endswith("ports") and not all(0 <= port <= _MAX_PORT for port in values):
        raise TocsinError(f'"{name}" in [knowledge] must hold ports, from 0 to {_MAX_PORT:,}.')
    return tuple(map(plain_domain, values) if name.endswith("domains") else values)
