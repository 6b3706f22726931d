"""The one pass that sees every packet in order: it keeps the clock and deals packets to shards."""

import secrets
from typing import NamedTuple

import numpy as np

from tocsin.capture import array_pool, fragments
from tocsin.capture.clock import CLOCK, MAX_STEP, NO_TIME, corrected_time, tick
from tocsin.capture.decoding.decode import decode
from tocsin.capture.packets import (
    ARP,
    HEADER,
    IP,
    KINDS,
    LATER_FRAGMENT,
    PORTS,
    UNKNOWN_LINK,
    WHOLE,
    Block,
)
from tocsin.capture.shard import SHARDS
from tocsin.capture.wire import Bytes, Row, Rows, mix
from tocsin.compilation import inlined, kernel, subroutine
from tocsin.records.tally import Tally

_ROUTER = np.dtype(
    [
        ("clock", CLOCK),
        ("seed", "i8"),  # Keeps senders from choosing colliding hashes. No result depends on it.
        ("spare", "i8"),  # The block's next unused header.
        ("any_skipped", "?"),
        ("skipped", "i8", len(KINDS)),  # In the current block, by kind,
        ("first_skipped", "i8", len(KINDS)),  # and where.
        ("fragments", fragments.FRAGMENTS),
    ],
    align=True,
)
_QUEUE = np.dtype([("taken", "i8"), ("length", "i8")])


class Routed(NamedTuple):
    data: Bytes
    headers: Rows
    order: Rows  # For each lane, the positions of its headers.
    queues: Rows  # For each lane, how many there are, and how many it has taken.


def shards_of_lane(lane: int, lanes: int) -> slice:
    """Each of the meter's lanes tracks the packets of some neighbouring shards."""
    return slice(-(-lane * SHARDS // lanes), -(-(lane + 1) * SHARDS // lanes))


class Router:
    def __init__(self, lanes: int) -> None:
        self._lanes, self._routers = lanes, np.zeros(1, _ROUTER)
        self._router = self._routers[0]
        self._router["seed"] = secrets.randbits(63)
        self._clock = self._router["clock"]
        self.restart()

    @property
    def now(self) -> int:
        return int(self._clock["now"])

    @property
    def corrected(self) -> int:
        return int(self._clock["corrected"])

    def restart(self) -> None:
        """Make all that was seen so far too old to matter to what follows."""
        self._clock["now"] += MAX_STEP
        self._clock["newest"] = self._clock["previous"] = NO_TIME

    def route(self, block: Block, following: int, skipped: Tally) -> Routed:
        """`following` is the time of the packet after the block, or NO_TIME."""
        routed = self._empty_queues(block)
        _route(self._routers, len(block.packets), following, routed)
        if self._router["any_skipped"]:
            counts, firsts = self._router["skipped"], self._router["first_skipped"]
            for kind in np.flatnonzero(counts):
                place = block.place(firsts[kind])
                if kind == UNKNOWN_LINK:
                    place += f", of link type {block.packets['link_type'][firsts[kind]]}"
                skipped.skip(KINDS[kind], int(counts[kind]), place)
            counts[:] = self._router["any_skipped"] = 0
        return routed

    def advance(self, time: int) -> None:
        newest = int(self._clock["newest"])
        if NO_TIME < newest < time:
            self._clock["now"] += min(time - newest, MAX_STEP)
            self._clock["newest"] = time

    def release(self, until: int) -> Routed | None:
        """The held fragments whose wait is over once the clock shows `until`."""
        if self._router["fragments"]["entered"] == self._router["fragments"]["left"]:
            return None
        routed = self._empty_queues(Block.empty())
        _release_held(self._routers, until, routed)
        return routed

    def nothing(self) -> Routed:
        order, queues = np.empty((self._lanes, 0), np.int32), np.zeros(self._lanes, _QUEUE)
        return Routed(Block.empty().read_only(), np.empty(0, HEADER), order, queues)

    def _empty_queues(self, block: Block) -> Routed:
        room = len(block.packets) + fragments.MAX_HELD
        order = array_pool.empty(self._lanes * room, np.int32).reshape(self._lanes, room)
        return Routed(block.read_only(), decode(block, room), order, np.zeros(self._lanes, _QUEUE))


@kernel
def _route(routers: Rows, count: int, following: int, routed: Routed) -> None:
    router, headers = routers[0], routed.headers
    router.spare = count
    for index in range(count):
        header = headers[index]
        next_time = headers[index + 1].time if index + 1 < count else following
        header.time = corrected_time(router.clock, header.time, next_time)
        before = router.clock.now
        header.clock = tick(router.clock, header.time)
        if fragments.is_one_due(router.fragments, header.clock):
            _release(router, header.clock, before, routed)
        if header.kind not in (IP, ARP):
            _skip(router, header.kind, index)
        elif header.fragment == WHOLE or _takes_fragment(router.fragments, header):
            _deal(router.seed, index, routed)


@kernel
def _release_held(routers: Rows, until: int, routed: Routed) -> None:
    routers[0].spare = 0
    _release(routers[0], until, routers[0].clock.now, routed)


@subroutine
def _release(router: Row, until: int, now: int, routed: Routed) -> None:
    """Those whose first fragment never came go on without ports."""
    while fragments.is_one_due(router.fragments, until):
        header = routed.headers[router.spare]
        fragments.release(router.fragments, header)
        if fragments.join(router.fragments, header) != fragments.ALREADY_COUNTED:
            header.clock = min(now, header.clock + fragments.MAX_WAIT)
            _deal(router.seed, router.spare, routed)
            router.spare += 1


@subroutine
def _takes_fragment(pieces: Row, header: Row) -> bool:
    if header.fragment != LATER_FRAGMENT:
        fragments.remember(pieces, header)
        return True
    outcome = fragments.join(pieces, header)
    if outcome == fragments.UNKNOWN:
        fragments.hold(pieces, header)
    return outcome == fragments.JOINED


@subroutine
def _skip(router: Row, kind: int, index: int) -> None:
    if router.skipped[kind] == 0:
        router.first_skipped[kind] = index
    router.skipped[kind] += 1
    router.any_skipped = True


@inlined
def _deal(seed: int, index: int, routed: Routed) -> None:
    header = routed.headers[index]
    src_port, dst_port = header.src_port, header.dst_port
    sender = mix(mix(mix(seed, header.src_high), header.src_low), src_port)
    receiver = mix(mix(mix(seed, header.dst_high), header.dst_low), dst_port)
    header.flow_hash = (sender + receiver + header.protocol) & 0x7FFFFFFF
    if header.kind == ARP:
        shard = 0
    elif src_port == dst_port and header.addressing == PORTS:
        shard = src_port % SHARDS  # One shard must see them all to tell the server by its callers.
    else:
        shard = mix(mix(header.src_low + header.dst_low, 1), src_port + dst_port) & (SHARDS - 1)
    header.shard, lane = shard, shard * len(routed.queues) // SHARDS
    queue = routed.queues[lane]
    routed.order[lane, queue.length] = index
    queue.length += 1
