"""Counts records by minute, and by what they show of the sensor."""

import numpy as np
from numpy.typing import NDArray

from tocsin.compilation import kernel
from tocsin.features.flow_arrays import FlowArrays, OutcomeArrays
from tocsin.features.outcome_kernels import (
    MAYBE,
    S0,
    SENT_DATA,
    TCP,
    TWO_WAY,
    sent_any,
    side_at,
)

FLOW_COUNTS = ("flows", "sized", "with_state", "sampled", "two_way", "one_way")
_MAX_HANDSHAKE_PACKETS = 3


@kernel
def mark_flows(flows: FlowArrays, outcomes: OutcomeArrays, marks: NDArray[np.uint8]) -> None:
    """Set a bit for each of FLOW_COUNTS that a flow counts towards."""
    for row in range(len(marks)):
        src, state, bits = side_at(flows.src, row), flows.state[row], outcomes.bits[row]
        # A host sends data only once it has been answered, so silence after that is the sensor's.
        is_talking = (
            flows.protocol[row] == TCP
            and flows.packets[row] > _MAX_HANDSHAKE_PACKETS
            and state >= 0
            and state != S0
        )
        marks[row] = (
            1
            | (src.bytes >= 0) << 1
            # A table may say only who called whom, and then no flow is known to have failed.
            | (sent_any(src) != MAYBE or state >= 0) << 2
            | (flows.sampling_rate[row] > 1) << 3
            | (is_talking and bits & TWO_WAY != 0) << 4
            | (is_talking and bits & (TWO_WAY | SENT_DATA) == SENT_DATA) << 5
        )


@kernel
def count_by_minute(
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    marks: NDArray[np.uint8],
    slots: NDArray[np.int64],
    totals: NDArray[np.int64],
) -> int:
    """Fill rows of `totals`: minute, first, last, then a count for each bit. Return how many.

    `slots` is a direct-mapped cache of rows, -1 at first, so a minute may get more than one row.
    """
    filled = 0
    for row in range(len(starts)):
        minute = starts[row] // 60_000_000
        slot = minute & (len(slots) - 1)
        if slots[slot] < 0 or totals[slots[slot], 0] != minute:
            slots[slot] = filled
            totals[filled, 0], totals[filled, 1], totals[filled, 2] = minute, starts[row], ends[row]
            for place in range(3, totals.shape[1]):
                totals[filled, place] = 0
            filled += 1
        total = totals[slots[slot]]
        total[1], total[2] = min(total[1], starts[row]), max(total[2], ends[row])
        for bit in range(len(total) - 3):
            total[3 + bit] += marks[row] >> bit & 1
    return filled
