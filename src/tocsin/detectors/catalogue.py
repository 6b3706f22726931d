"""All scorecards and options, for the settings file and the manual."""

import sys
from typing import TypeVar

from tocsin.detectors.behaviours import behaviours
from tocsin.verdict.feedback import VERDICT_SPREAD
from tocsin.verdict.scorecard import Scorecard
from tocsin.verdict.tuning import Option

_Named = TypeVar("_Named", Scorecard, Option)


def scorecards() -> dict[str, Scorecard]:
    return _find_instances(Scorecard)


def options() -> dict[str, Option]:
    return _find_instances(Option) | {VERDICT_SPREAD.name: VERDICT_SPREAD}


def _find_instances(sort: type[_Named]) -> dict[str, _Named]:
    """Instances of `sort` among the globals of this package's modules and of plug-in detectors."""
    modules = {type(detector).__module__ for detector in behaviours()}
    modules |= {name for name in list(sys.modules) if name.startswith(f"{__package__}.")}
    values = [value for name in sorted(modules) for value in vars(sys.modules[name]).values()]
    return {value.name: value for value in values if isinstance(value, sort)}
