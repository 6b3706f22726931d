"""The formats that Tocsin reads, and those that other packages add."""

from typing import Any

from tocsin.plugins import load_plugins
from tocsin.records.events.known import event_types
from tocsin.sources.format import Format
from tocsin.sources.readers import (
    argus,
    captures,
    cicflowmeter,
    eve,
    event_tables,
    exports,
    flow_tables,
    nfdump,
    unsw,
    vpc,
    zeek,
)
from tocsin.sources.tabular.layout import Layout

FORMATS: tuple[Format, ...] = (exports, captures)  # A capture of exports is also a capture.
LAYOUTS: tuple[Layout, ...] = (
    zeek.LAYOUT, eve.LAYOUT, argus.LAYOUT, cicflowmeter.LAYOUT, unsw.LAYOUT, flow_tables.LAYOUT,
    nfdump.JSON, nfdump.CSV, vpc.LAYOUT,
)  # fmt: skip
_RICHEST_FIRST = (captures, *LAYOUTS, exports)


def rank(known: Format | Layout) -> tuple[int, str]:
    """Where two formats hold the same traffic, that of the lower rank is kept."""
    name = known.name if isinstance(known, Layout) else known.NAME
    return (*_RICHEST_FIRST, known).index(known), name


def plugged_in() -> tuple[tuple[Format, ...], tuple[Layout, ...]]:
    """The formats and layouts from entry points, and the layouts of event tables."""
    found: list[Any] = [
        *load_plugins("tocsin.sources"),
        *map(event_tables.layout_of, event_types().values()),
    ]
    layouts = tuple(source for source in found if isinstance(source, Layout))
    return tuple(source for source in found if not isinstance(source, Layout)), layouts
