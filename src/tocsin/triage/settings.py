"""The settings file: home networks, roles, exceptions and the user's lists of what is bad."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tocsin.detectors.behaviours import behaviours
from tocsin.errors import TocsinError
from tocsin.features.roles import ROLES, SCANNER
from tocsin.intel.index import Intel
from tocsin.intel.watchlist import WATCHLIST_TYPES, own_indicators, watchlist
from tocsin.kinds import declared
from tocsin.records.address import Prefix, parse_networks
from tocsin.triage.allow_list import Allowance
from tocsin.triage.tuning_settings import TUNING_SECTIONS, read_tuning
from tocsin.verdict.tuning import Tuning

_TYPE_NAMES = {list: "a list", dict: "a table", str: "text in quotes", int: "a whole number"}
_OF_SCANNERS = ("scan", "discovery", "brute_force", "web_attack")
_ALLOWANCE = dict.fromkeys(Allowance.__dataclass_fields__, str) | {"port": int}


@dataclass(frozen=True)
class Settings:
    home: tuple[Prefix, ...] = ()
    allow: tuple[Allowance, ...] = ()
    intel: Intel = field(default_factory=Intel)  # The watchlist, and the feeds of `--intel`.
    tuning: Tuning = field(default_factory=Tuning)


def read_settings(path: Path) -> Settings:
    try:
        top = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        sections = dict.fromkeys(("watchlist", "roles", *TUNING_SECTIONS), dict)
        _check(top, "the file", {"home": list, "allow": list, **sections})
        lists = top.get("watchlist", {})
        _check(lists, "[watchlist]", dict.fromkeys(WATCHLIST_TYPES, list))
        _check(top.get("roles", {}), "[roles]", dict.fromkeys(ROLES, list))
        roles = {role: parse_networks(it) for role, it in top.get("roles", {}).items() if it}
        scanning = (
            Allowance(kind, str(network), reason="It is set as a scanner.")
            for network in roles.get(SCANNER, ())
            for kind in _OF_SCANNERS
        )
        return Settings(
            home=parse_networks(top.get("home", ())),
            allow=(*map(_allowance, top.get("allow", ())), *scanning),
            intel=watchlist(lists),
            tuning=replace(read_tuning(top), roles=roles),
        )
    except OSError as error:
        raise TocsinError(f"{path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, TocsinError) as error:
        raise TocsinError(f"{path}: {error}") from error


def _allowance(rule: Any) -> Allowance:
    """One that could never match is refused, since its owner would think it in force."""
    _check(rule, "[[allow]]", _ALLOWANCE)
    if "kind" in rule and rule["kind"] not in declared():
        kinds = {*declared(), *(kind for detector in behaviours() for kind in detector.kinds)}
        if rule["kind"] not in kinds:
            choices = ", ".join(sorted(kinds))
            raise TocsinError(f'There is no kind "{rule["kind"]}". Choose from {choices}.')
    if not 0 <= rule.get("port", 0) < 1 << 16:
        raise TocsinError(f"{rule['port']} is not a port.")
    if "domain" in rule:
        rule = rule | {"domain": own_indicators([rule["domain"]], "domain")["value"].item()}
    return Allowance(**rule)


def _check(table: Any, where: str, types: Mapping[str, type]) -> None:
    """A misspelt key must not pass: it would widen an exception or drop a list in silence."""
    if not isinstance(table, dict):
        raise TocsinError(f"{where} must be a table of keys and values.")
    for key, value in table.items():
        if key not in types:
            raise TocsinError(f'{where} has no key "{key}". Its keys are {", ".join(types)}.')
        if type(value) is not types[key]:
            raise TocsinError(f'"{key}" in {where} must be {_TYPE_NAMES[types[key]]}.')
