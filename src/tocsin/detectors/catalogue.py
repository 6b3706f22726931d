"""Every scorecard and option there is, for the settings file and the manual."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tocsin.detectors.behaviours import behaviours
from tocsin.detectors.detector import Detector
from tocsin.verdict.scorecard import LOW_FROM, Scorecard
from tocsin.verdict.tuning import Option

_Named = TypeVar("_Named", Scorecard, Option)


def scorecards(detectors: Iterable[Detector] | None = None) -> dict[str, Scorecard]:
    return _declared(Scorecard, behaviours() if detectors is None else detectors)


def options(detectors: Iterable[Detector] | None = None) -> dict[str, Option]:
    own = _declared(Option, behaviours() if detectors is None else detectors)
    return {LOW_FROM.name: LOW_FROM, **own}


def _declared(sort: type[_Named], detectors: Iterable[Detector]) -> dict[str, _Named]:
    """Those that a detector's class has, or that its module declares or imports."""
    classes = [base for detector in detectors for base in type(detector).__mro__]
    scopes = [scope for it in classes for scope in (it, sys.modules[it.__module__])]
    return {it.name: it for scope in scopes for it in vars(scope).values() if isinstance(it, sort)}
