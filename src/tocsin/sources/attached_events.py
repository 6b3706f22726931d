"""Attaches events to a frame of flows, so that `detect(read_flows(path))` loses none."""

import weakref
from collections.abc import Callable, Iterator

import polars as pl

from tocsin.records.batch import Batch

Carried = Callable[[], Iterator[Batch]]

# Keyed by the frame's `id`, since a Polars frame cannot hold user data.
_ATTACHED: dict[int, Carried] = {}


def attach_events(flows: pl.DataFrame, events: Carried) -> None:
    """Attach for the frame's lifetime. Frames derived from it do not inherit the events."""
    _ATTACHED[id(flows)] = events
    weakref.finalize(flows, _ATTACHED.pop, id(flows), None)


def attached_events(table: object) -> Carried | None:
    return _ATTACHED.get(id(table))
