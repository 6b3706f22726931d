"""Reads the settings file. Each table has a schema, against which msgspec checks its values."""

import sys
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_args

from msgspec import Meta, ValidationError, convert

from tocsin.detectors.behaviours import behaviours
from tocsin.detectors.catalogue import options, scorecards
from tocsin.errors import TocsinError
from tocsin.features.roles import ROLES, SCANNER
from tocsin.intel.watchlist import WATCHLIST_TYPES, own_indicators, watchlist
from tocsin.kinds import declared
from tocsin.records.address import parse_networks
from tocsin.triage.allow_list import Allowance, plain_domain
from tocsin.triage.settings import Settings
from tocsin.verdict.tuning import Tuning, shipped, shipped_weights

# Each description ends the sentence "KEY must be ...".
_MAX = sys.float_info.max
_Table = Annotated[dict[str, Any], Meta(description="a table")]
_Tables = Annotated[list[dict[str, Any]], Meta(description="a list of tables")]
_Text = Annotated[str, Meta(description="text in quotes")]
_Texts = Annotated[list[str], Meta(description="a list of texts in quotes")]
_Number = Annotated[float, Meta(ge=-_MAX, le=_MAX, description="a number")]
_Positive = Annotated[float, Meta(gt=0, le=_MAX, description="a number above 0")]
_Integers = Annotated[list[int], Meta(description="a list of whole numbers")]
_Port = Annotated[int, Meta(ge=0, le=65_535, description="a whole number from 0 to 65,535")]
_Ports = Annotated[list[_Port], Meta(description="a list of whole numbers from 0 to 65,535")]

_SECTIONS = ("watchlist", "roles", "weights", "options", "knowledge")
_FILE = {"home": _Texts, "allow": _Tables, **dict.fromkeys(_SECTIONS, _Table)}
_ALLOW = {**dict.fromkeys(Allowance.__dataclass_fields__, _Text), "port": _Port}
_SCANNER_KINDS = ("scan", "discovery", "brute_force", "web_attack")
_MAX_KEYS_LISTED = 10


def read_settings(path: Path) -> Settings:
    try:
        return _settings(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise TocsinError(f"{path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, TocsinError) as error:
        raise TocsinError(f"{path}: {error}") from error


def _settings(file: dict[str, Any]) -> Settings:
    _validate(file, "the file", _FILE)

    def section(name: str, schema: Mapping[str, Any]) -> dict[str, Any]:
        _validate(table := dict(_flatten(file.get(name, {}))), f"[{name}]", schema)
        return table

    lists = section("watchlist", dict.fromkeys(WATCHLIST_TYPES, _Texts))
    hosts = section("roles", dict.fromkeys(ROLES, _Texts))
    weights = section(
        "weights", {name: _Number for card in scorecards().values() for name in card.priors}
    )
    changed = section(
        "options",
        {name: _Positive if it.default > 0 else _Number for name, it in options().items()},
    )
    knowledge = {
        name: tuple(map(plain_domain, values) if name.endswith("domains") else values)
        for name, values in section("knowledge", dict(_knowledge_schema())).items()
    }
    roles = {role: parse_networks(networks) for role, networks in hosts.items() if networks}
    scanning = (
        Allowance(kind, str(network), reason="It is set as a scanner.")
        for network in roles.get(SCANNER, ())
        for kind in _SCANNER_KINDS
    )
    return Settings(
        home=parse_networks(file.get("home", ())),
        allow=(*map(_allowance, file.get("allow", ())), *scanning),
        intel=watchlist(lists),
        tuning=Tuning(shipped_weights() | weights, changed, knowledge, roles=roles),
    )


def _validate(table: Mapping[str, Any], where: str, schema: Mapping[str, Any]) -> None:
    """A misspelt key must not pass: it would widen an exception or drop a list in silence."""
    for key, value in table.items():
        if key not in schema:
            hint = "".join(f' Did you mean "{it}"?' for it in get_close_matches(key, schema, 1))
            if not hint and len(schema) <= _MAX_KEYS_LISTED:
                hint = f" Its keys are {', '.join(schema)}."
            raise TocsinError(f'{where} has no key "{key}".{hint}')
        try:
            convert(value, schema[key])
        except ValidationError:
            wanted = get_args(schema[key])[1].description
            raise TocsinError(f'"{key}" in {where} must be {wanted}.') from None


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `scan.bias` as a table within a table, unless the name is in quotes."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _knowledge_schema() -> Iterator[tuple[str, Any]]:
    for name, values in shipped("knowledge.toml").items():
        is_numeric = values and isinstance(values[0], int)
        yield name, _Ports if name.endswith("ports") else _Integers if is_numeric else _Texts


def _allowance(rule: dict[str, Any]) -> Allowance:
    """One that could never match is refused, since its owner would think it in force."""
    _validate(rule, "[[allow]]", _ALLOW)
    if "kind" in rule and rule["kind"] not in declared():
        kinds = {*declared(), *(kind for detector in behaviours() for kind in detector.kinds)}
        if rule["kind"] not in kinds:
            choices = ", ".join(sorted(kinds))
            raise TocsinError(f'There is no kind "{rule["kind"]}". Choose from {choices}.')
    if "domain" in rule:
        rule = rule | {"domain": own_indicators([rule["domain"]], "domain")["value"].item()}
    return Allowance(**rule)
