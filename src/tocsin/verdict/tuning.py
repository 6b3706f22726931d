"""All that can be changed about a verdict: weights, named options, and lists of known things."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from tocsin.records.address import Prefix


@dataclass(frozen=True)
class Option:
    """A number that is set by hand, and that the settings file can change."""

    name: str
    default: float
    meaning: str
    is_first_cut: bool = False  # A screen's minimum count, which `explain` lowers to 1.


@cache
def shipped(name: str) -> dict[str, Any]:
    """Load one of this package's TOML files."""
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def shipped_weights() -> dict[str, float]:
    cards = shipped("weights.toml").get("weights", {}) | shipped("requests.toml")["weights"]
    return {f"{card}.{name}": value for card, own in cards.items() for name, value in own.items()}


@dataclass(frozen=True)
class Tuning:
    weights: Mapping[str, float] = field(default_factory=shipped_weights)  # Or else the prior.
    options: Mapping[str, float] = field(default_factory=dict)
    knowledge: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # Added to each list.
    has_first_cut: bool = True
    roles: Mapping[str, tuple[Prefix, ...]] = field(default_factory=dict)  # As the user set them.

    def __getitem__(self, option: Option) -> float:
        if option.is_first_cut and not self.has_first_cut:
            return 1
        return self.options.get(option.name, option.default)

    def first_cut(self, minimum: Option) -> int:
        """A screen's minimum count: 75% of the option, from which `reaching` can give `low`."""
        return max(int(0.75 * self[minimum]), 1) if self.has_first_cut else 1

    def known(self, name: str) -> list[Any]:
        """A list of `knowledge.toml`, such as `vendor_domains`, with the user's additions."""
        return [*shipped("knowledge.toml")[name], *self.knowledge.get(name, ())]
