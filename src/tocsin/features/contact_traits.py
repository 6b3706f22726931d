"""The traits and the size scale of contacts. Both are stored, so neither may change."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SIZE_STEPS = 16  # For each doubling of a flow's size.
BULKY_SIZE = 14 * SIZE_STEPS  # 16 kB. No handshake and login come to more.


class Trait(IntEnum):
    """The bits of a contact's `outcome`."""

    FAILED = 1 << 0
    REFUSED = 1 << 1
    EMPTY = 1 << 2
    DIALOGUE = 1 << 3
    LOGIN = 1 << 4
    UNSOLICITED = 1 << 5
    MIDSTREAM = 1 << 6
    PROBE = 1 << 7
    NO_EXCHANGE = 1 << 8  # Empty TCP, ICMP, or traffic in one direction.
    LINGERING = 1 << 9
    BULKY = 1 << 10
    RETRIED = 1 << 14  # TCP that failed, and whose SYN was sent again.
    DOUBTFUL = 1 << 15


class ContactValues(NamedTuple):
    traits: NDArray[np.uint16]
    minute: NDArray[np.int32]
    seconds: NDArray[np.uint64]  # A bit for the second of the minute.
    size: NDArray[np.int64]  # Of a dialogue, as a logarithm in SIZE_STEPS.
