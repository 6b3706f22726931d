"""A table of flows as NumPy arrays, which is how the summaries' kernels read it."""

from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.records.flow import PROTOCOLS
from tocsin.records.text_arrays import read_only

UNKNOWN = -1  # In place of null. No count, port or code is negative.
MIN_ECHOES = 20  # With fewer, their sizes say nothing.


class Outcome(IntFlag):
    """What became of a flow, as far as its source could know."""

    FAILED = 1 << 0  # It was refused, or nothing came back.
    REFUSED = 1 << 1
    EMPTY = 1 << 2  # TCP that delivered no data.
    DIALOGUE = 1 << 3
    UNSOLICITED = 1 << 4  # Only replies were seen.
    MIDSTREAM = 1 << 5  # TCP whose handshake was not seen.
    HOLLOW = 1 << 6  # Empty, and not the keep-alives or the closing of an older connection.
    DOUBTFUL = 1 << 7  # Replies that may be probes, so that the direction needs correcting.
    ONE_WAY = 1 << 8  # Next to nothing came back, or only replies were seen.
    TWO_WAY = 1 << 9  # Both sides sent something.
    SENT_DATA = 1 << 10  # The source of a TCP flow sent more than headers.


class FlowSide(NamedTuple):
    """Columns of the source or the destination, or one flow's values of them."""

    port: Any
    packets: Any
    bytes: Any
    payload: Any
    flags: Any


class FlowArrays(NamedTuple):
    start: NDArray[np.int64]  # Microseconds.
    duration: NDArray[np.float64]  # 0 if unknown.
    protocol: NDArray[np.int16]  # "other" if unknown.
    state: NDArray[np.int16]
    packets: NDArray[np.int64]
    echo_data: NDArray[np.int64]
    sampling_rate: NDArray[np.int64]
    src: FlowSide
    dst: FlowSide


class OutcomeArrays(NamedTuple):
    bits: NDArray[np.uint16]  # Of `Outcome`.
    # Packets. Where only the total is known, all or half; with no count, at least one.
    src_count: NDArray[np.int64]
    dst_count: NDArray[np.int64]


def flow_arrays(flows: pl.DataFrame) -> FlowArrays:
    """A column that the table lacks is unknown."""

    def array(name: str, dtype: type[np.generic] = np.int64, null: int = UNKNOWN) -> NDArray[Any]:
        column = flows.get_column(name, default=None)
        if column is None or not column.count():
            numbers = np.full(flows.height, null, dtype)
        else:
            column = column.to_physical() if name in ("protocol", "state") else column
            column = column.cast(_POLARS_TYPES[dtype])
            return read_only(column.fill_null(null) if column.has_nulls() else column)
        numbers.flags.writeable = False
        return numbers

    def side(name: str) -> FlowSide:
        return FlowSide(
            port=array(f"{name}_port", np.int32),
            packets=array(f"{name}_packets"),
            bytes=array(f"{name}_bytes"),
            payload=array(f"{name}_payload"),
            flags=array(f"{name}_flags", np.int16),
        )

    return FlowArrays(
        start=array("start", null=0),
        duration=array("duration", np.float64, null=0),
        protocol=array("protocol", np.int16, null=PROTOCOLS.index("other")),
        state=array("state", np.int16),
        packets=array("packets"),
        echo_data=array("echo_data"),
        sampling_rate=array("sampling_rate"),
        src=side("src"),
        dst=side("dst"),
    )


_POLARS_TYPES = {np.int16: pl.Int16, np.int32: pl.Int32, np.int64: pl.Int64, np.float64: pl.Float64}
