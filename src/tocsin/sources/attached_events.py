"""The events that go with a frame of flows, so that `detect(read_flows(path))` loses none."""

import weakref
from collections.abc import Callable, Iterator

import polars as pl

from tocsin.records.batch import Batch

Carried = Callable[[], Iterator[Batch]]

# By the frame's identity, since Polars keeps nothing of a user's with a frame.
_CARRIED: dict[int, Carried] = {}


def attach_events(flows: pl.DataFrame, events: Carried) -> None:
    """For as long as the frame lives. Frames that are made from it carry nothing."""
    _CARRIED[id(flows)] = events
    weakref.finalize(flows, _CARRIED.pop, id(flows), None)


def attached_events(table: object) -> Carried | None:
    return _CARRIED.get(id(table))
