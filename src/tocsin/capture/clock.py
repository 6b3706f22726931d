"""A monotonic clock derived from packet timestamps, by which flows expire."""

import numpy as np

from tocsin.capture.wire import SECOND, Row
from tocsin.compilation import inlined, subroutine

NO_TIME = -1
JUMP = 60 * SECOND  # A step beyond this is believed only once the next packet has been seen.
MAX_STEP = 86_400 * SECOND  # Enough for everything to expire.

_YEAR = 365 * 86_400 * SECOND
_PLAUSIBLE = (10 * _YEAR, 120 * _YEAR)
_PACKETS_TO_TURN_BACK = 64

CLOCK = np.dtype(
    [
        ("now", "i8"),  # Never goes back, and has no meaningful zero.
        ("newest", "i8"),  # The timestamp that `now` stands for.
        ("previous", "i8"),  # That of the last packet.
        ("behind", "i8"),  # Packets in a row that were far older than `newest`.
        ("corrected", "i8"),  # Timestamps that were replaced.
    ]
)


@inlined
def corrected_time(clock: Row, time: int, following: int) -> int:
    """Replace an outlying timestamp by that of a neighbouring packet."""
    previous = clock.previous
    is_step = previous == NO_TIME or abs(time - previous) > JUMP
    if is_step and _is_isolated(previous, time, following):
        time = following if previous == NO_TIME else previous
        clock.corrected += 1
    clock.previous = time
    return time


@subroutine
def _is_isolated(previous: int, time: int, following: int) -> bool:
    if previous == NO_TIME or following == NO_TIME:
        # With one neighbour, only an implausible date shows which of the two is wrong.
        neighbour, (earliest, latest) = max(previous, following), _PLAUSIBLE
        is_far = abs(time - neighbour) > _YEAR
        return is_far and earliest < neighbour < latest and not earliest < time < latest
    distance = min(abs(time - previous), abs(time - following))
    return distance > JUMP and distance // 100 > abs(following - previous)


@inlined
def tick(clock: Row, time: int) -> int:
    """Advance the clock. If timestamps jump back and stay there, continue from the new ones."""
    if clock.newest == NO_TIME:
        clock.newest = time
    clock.behind = clock.behind + 1 if time < clock.newest - JUMP else 0
    if time > clock.newest or clock.behind > _PACKETS_TO_TURN_BACK:
        clock.now += min(max(time - clock.newest, 0), MAX_STEP)
        clock.newest = time
    return int(clock.now)
