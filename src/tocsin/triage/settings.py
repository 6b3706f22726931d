"""The settings file: home networks, exceptions and the user's lists of what is bad."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tocsin.errors import TocsinError
from tocsin.records.address import Prefix, parse_networks
from tocsin.triage.allow_list import Allowance, plain_domain
from tocsin.triage.tuning_settings import TUNING_SECTIONS, read_tuning
from tocsin.verdict.tuning import Tuning

_TYPE_NAMES = {list: "a list", dict: "a table", str: "text in quotes", int: "a whole number"}
_ALLOWANCE = dict.fromkeys(Allowance.__dataclass_fields__, str) | {"port": int}


@dataclass(frozen=True)
class Settings:
    home: tuple[Prefix, ...] = ()
    allow: tuple[Allowance, ...] = ()
    bad_addresses: tuple[Prefix, ...] = ()
    bad_domains: tuple[str, ...] = ()
    tuning: Tuning = field(default_factory=Tuning)


def read_settings(path: Path) -> Settings:
    try:
        top = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        sections = dict.fromkeys(("watchlist", *TUNING_SECTIONS), dict)
        _check(top, "the file", {"home": list, "allow": list, **sections})
        watchlist = top.get("watchlist", {})
        _check(watchlist, "[watchlist]", {"addresses": list, "domains": list})
        for rule in top.get("allow", ()):
            _check(rule, "[[allow]]", _ALLOWANCE)
        return Settings(
            home=parse_networks(top.get("home", ())),
            allow=tuple(Allowance(**rule) for rule in top.get("allow", ())),
            bad_addresses=parse_networks(watchlist.get("addresses", ())),
            bad_domains=tuple(plain_domain(str(name)) for name in watchlist.get("domains", ())),
            tuning=read_tuning(top),
        )
    except OSError as error:
        raise TocsinError(f"{path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, TocsinError) as error:
        raise TocsinError(f"{path}: {error}") from error


def _check(table: Any, where: str, types: Mapping[str, type]) -> None:
    """A misspelt key must not pass: it would widen an exception or drop a list in silence."""
    if not isinstance(table, dict):
        raise TocsinError(f"{where} must be a table of keys and values.")
    for key, value in table.items():
        if key not in types:
            raise TocsinError(f'{where} has no key "{key}". Its keys are {", ".join(types)}.')
        if type(value) is not types[key]:
            raise TocsinError(f'"{key}" in {where} must be {_TYPE_NAMES[types[key]]}.')
