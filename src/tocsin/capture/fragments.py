"""IP fragments: later ones take their ports from the first. Payloads are not reassembled."""

import numpy as np

from tocsin.capture.memory import copy_row
from tocsin.capture.packets import FIRST_TUNNEL_FRAGMENT, HEADER
from tocsin.capture.wire import SECOND, Row
from tocsin.compilation import inlined, subroutine

MAX_HELD = 4096
MAX_WAIT = 2 * SECOND  # How long a fragment waits for the first of its datagram.
_REMEMBERED = 1 << 15
_MEMORY = 30 * SECOND

_DATAGRAM = np.dtype(
    [
        ("forgotten", "i8"),  # On the meter's clock.
        ("datagram", "i4"),
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("protocol", "u1"),
        ("addressing", "u1"),
        ("is_tunnel", "?"),
    ],
    align=True,
)
FRAGMENTS = np.dtype(
    [
        ("entered", "i8"),  # `held` is a ring, of which these two count the ends.
        ("left", "i8"),
        ("held", HEADER, MAX_HELD),
        ("datagrams", _DATAGRAM, _REMEMBERED),
    ],
    align=True,
)

# What `join` finds. A tunnel's inner packet was counted in full with the first fragment.
JOINED, UNKNOWN, ALREADY_COUNTED = range(3)


@subroutine
def remember(fragments: Row, first: Row) -> None:
    datagram = fragments.datagrams[first.datagram & (_REMEMBERED - 1)]
    datagram.forgotten, datagram.datagram = first.clock + _MEMORY, first.datagram
    datagram.src_port, datagram.dst_port = first.src_port, first.dst_port
    datagram.protocol, datagram.addressing = first.protocol, first.addressing
    datagram.is_tunnel = first.fragment == FIRST_TUNNEL_FRAGMENT


@subroutine
def join(fragments: Row, later: Row) -> int:
    later.payload_length = 0  # It does not start with an application's header.
    datagram = fragments.datagrams[later.datagram & (_REMEMBERED - 1)]
    if datagram.datagram != later.datagram or datagram.forgotten <= later.clock:
        return UNKNOWN
    later.src_port, later.dst_port = datagram.src_port, datagram.dst_port
    later.protocol, later.addressing = datagram.protocol, datagram.addressing
    return ALREADY_COUNTED if datagram.is_tunnel else JOINED


@subroutine
def hold(fragments: Row, later: Row) -> None:
    copy_row(fragments.held[fragments.entered % MAX_HELD], later)
    fragments.entered += 1


@inlined
def is_one_due(fragments: Row, clock: int) -> bool:
    waiting = fragments.entered - fragments.left
    return bool(
        waiting > 0
        and (
            waiting == MAX_HELD
            or fragments.held[fragments.left % MAX_HELD].clock + MAX_WAIT < clock
        )
    )


@subroutine
def release(fragments: Row, header: Row) -> None:
    """Move the fragment that has waited longest into `header`."""
    copy_row(header, fragments.held[fragments.left % MAX_HELD])
    fragments.left += 1
