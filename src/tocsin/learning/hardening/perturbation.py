"""Feasible perturbations of a flow's features: an attacker can add padding, packets or delay.

An "effort" is a perturbation in the unit cube: one "lever" from 0 to 1 for each of the three.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tocsin.errors import TocsinError
from tocsin.features.columns import key
from tocsin.learning.examples import Examples
from tocsin.stored import Array, Doubles, Floats

LEVERS = 3  # One for each field of `Bounds`.
_HEADER_BYTES, _PACKET_BYTES = 40, 1500
_TICK = 1e-4  # Seconds. Delay grows by factors from about here, as the others do from 1.
_UNUSED_LEVER_SHARE = 0.25
_SCORED_AT_ONCE = 1 << 15


class Bounds(NamedTuple):
    """The most that is added to one flow."""

    padding: int = 1024  # Bytes.
    packets: int = 20
    delay: float = 30.0  # Seconds.


class _Flow(NamedTuple):
    """NaN where the table does not say."""

    sent: Array  # IP bytes, where the table counts packets.
    payload: Array
    packets: Array
    seconds: Array
    received: Array
    replies: Array


# Their names in Tocsin's flow features and KDD, UNSW-NB15, LUFlow and Zeek, without punctuation.
_NAMES = {
    "sent": ("srcbytes", "sbytes", "origipbytes", "totbytes"),
    "payload": ("bytesout", "origbytes"),
    "packets": ("srcpackets", "spkts", "numpktsout", "origpkts", "totpkts"),
    "seconds": ("duration", "dur"),
    "received": ("dstbytes", "dbytes", "bytesin", "respipbytes"),
    "replies": ("dstpackets", "dpkts", "numpktsin", "resppkts"),
}
_GROWING = ("sent", "payload", "packets", "seconds")
_COMPUTED: dict[str, Callable[[_Flow], Array]] = {
    "srcpacketsize": lambda f: f.sent / f.packets,
    "sentshare": lambda f: 100 * f.sent / (f.sent + f.received),
    "smean": lambda f: f.sent / f.packets,
    "rate": lambda f: (f.packets + f.replies - 1) / f.seconds,
    "sload": lambda f: 8 * f.sent * (1 - 1 / f.packets) / f.seconds,
    "dload": lambda f: 8 * f.received * (1 - 1 / f.replies) / f.seconds,
    "sinpkt": lambda f: 1000 * f.seconds / (f.packets - 1),
    "dinpkt": lambda f: 1000 * f.seconds / np.maximum(f.replies - 1, 0),
}
# These cannot be computed, but keep their proportion to something that can.
_PROPORTIONAL: dict[str, Callable[[_Flow], Array]] = {
    "sjit": lambda f: f.seconds / (f.packets - 1),
    "djit": lambda f: f.seconds,
    "avgipt": lambda f: f.seconds / (f.packets + f.replies - 1),
    "totalentropy": lambda f: f.payload + f.received,
}
_DERIVED = _COMPUTED | _PROPORTIONAL


@dataclass(frozen=True)
class Perturber:
    """Perturbs encoded rows, and keeps derived columns such as rates consistent."""

    columns: dict[str, int]  # The numeric ones, by name without punctuation.
    whole: frozenset[int]  # Columns that hold whole numbers, where a fraction would be a giveaway.
    bounds: Bounds

    @classmethod
    def of(cls, examples: Examples, bounds: Bounds) -> "Perturber":
        numbers = np.flatnonzero(examples.levels == 0).tolist()
        columns = {key(examples.features[column].name): column for column in numbers}
        whole = frozenset(c for c in numbers if not (examples.matrix[:, c] % 1 > 0).any())
        perturber = cls(columns, whole, bounds)
        if not perturber.growing:
            raise TocsinError(
                "No feature is known as one that a sender can add to. Name the table's columns "
                "for its bytes, packets and seconds src_bytes, src_packets and duration."
            )
        return perturber

    @property
    def growing(self) -> list[int]:
        """The columns that a perturbation adds to."""
        return [column for quantity in _GROWING for column in self._columns_of(quantity)]

    @property
    def derived(self) -> list[int]:
        """The columns that are computed from those, and may rise or fall."""
        return [column for name, column in self.columns.items() if name in _DERIVED]

    def changed(self, rows: Array, efforts: Array) -> Floats:
        """Each row, perturbed by its effort."""
        before = _Flow(*(self._values(rows, quantity) for quantity in _Flow._fields))
        added = self._added(before, efforts)
        result = np.array(rows, np.float32, order="F")
        for quantity in _GROWING:
            for column in self._columns_of(quantity):
                result[:, column] += added[quantity]
        after = _Flow(*(self._values(result, quantity) for quantity in _Flow._fields))
        for name in _DERIVED.keys() & self.columns.keys():
            column = self.columns[name]
            values = _recomputed(name, result[:, column], before, after)
            result[:, column] = values.round() if column in self.whole else values
        return result

    def scores(self, score: Callable[[Array], Array], rows: Array, efforts: Array) -> Array:
        """`score` for each row and try, where `efforts` is rows by tries by levers."""
        tries = efforts.shape[1]
        step = max(_SCORED_AT_ONCE // tries, 1)
        parts = (slice(start, start + step) for start in range(0, len(rows), step))
        changed = (
            self.changed(rows[part].repeat(tries, axis=0), efforts[part].reshape(-1, LEVERS))
            for part in parts
        )
        return np.concatenate([score(matrix) for matrix in changed]).reshape(-1, tries)

    def efforts_towards(self, rows: Array, goals: Array) -> Doubles:
        """The efforts that bring each row as near to its goal as adding can."""
        gap = {q: (self._values(goals, q) - self._values(rows, q)).clip(0) for q in _GROWING}
        headers = _HEADER_BYTES * np.nan_to_num(gap["packets"]).clip(max=self.bounds.packets)
        padding = np.where(np.isnan(gap["payload"]), gap["sent"] - headers, gap["payload"])
        wanted = np.nan_to_num(np.column_stack([padding, gap["packets"], gap["seconds"] / _TICK]))
        return np.asarray(np.log1p(wanted.clip(0)) / self._spans.clip(1e-9)).clip(0, 1)

    @property
    def _spans(self) -> Doubles:
        return np.log1p([self.bounds.padding, self.bounds.packets, self.bounds.delay / _TICK])

    def _columns_of(self, quantity: str) -> list[int]:
        return [self.columns[name] for name in _NAMES[quantity] if name in self.columns]

    def _values(self, rows: Array, quantity: str) -> Doubles:
        if columns := self._columns_of(quantity):
            return rows[:, columns[0]].astype(np.float64)
        return np.full(len(rows), np.nan)

    def _added(self, flow: _Flow, efforts: Array) -> dict[str, Array]:
        padding, packets, ticks = np.expm1(efforts.clip(0, 1) * self._spans).T
        packets = np.where(np.isnan(flow.packets), 0, packets.round())
        sent = np.fmax(flow.sent, flow.payload + _HEADER_BYTES * flow.packets)
        room = _PACKET_BYTES * (flow.packets + packets) - sent - _HEADER_BYTES * packets
        padding = np.fmin(padding, room.clip(0)).round()
        is_lone_packet = flow.packets + packets + flow.replies < 2
        seconds = np.where(is_lone_packet, 0, ticks * _TICK)
        if self.whole.intersection(self._columns_of("seconds")):
            seconds = np.floor(seconds + _TICK / 2)
        sizes = {"sent": padding + _HEADER_BYTES * packets, "payload": padding}
        return {**sizes, "packets": packets, "seconds": seconds}


def random_efforts(random: np.random.Generator, rows: int, tries: int) -> Doubles:
    shape = (rows, tries, LEVERS)
    return np.where(random.random(shape) < _UNUSED_LEVER_SHARE, 0, random.random(shape))


def _recomputed(name: str, values: Array, before: _Flow, after: _Flow) -> Array:
    """A derived column after a perturbation. Rescaling keeps the table's own conventions."""
    with np.errstate(all="ignore"):
        old, new = _DERIVED[name](before), _DERIVED[name](after)
        scaled = values * (new / old)
    is_new = np.isfinite(new) & (new != old) & (name in _COMPUTED)
    return np.where(np.isfinite(scaled), scaled, np.where(is_new, new, values))
