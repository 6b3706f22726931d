"""The flow meter: blocks of packets in, batches of records out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, takewhile
from threading import Event, Lock
from typing import Self

import numpy as np

from tocsin.capture import array_pool, catalog, spools, table
from tocsin.capture.clock import JUMP, MAX_STEP, NO_TIME
from tocsin.capture.packets import Block
from tocsin.capture.parsing import Parsing
from tocsin.capture.routing import Routed, Router, shards_of_lane
from tocsin.capture.shard import MAX_FINISHED, MAX_FLOWS, SHARDS, new_shards
from tocsin.capture.spool_frames import UNNAMED, Wanted, batch_of
from tocsin.capture.tracking import track
from tocsin.capture.wire import Rows
from tocsin.parallel import all_in_parallel, in_parallel
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally

_MAX_LANES = 8  # More would only wait for the one that reads.
_BLOCKS_AT_A_TIME = 8  # That a worker meters before it reports back.
_WORTH_A_THREAD = 2048  # Packets in a block, or flows in the table.
_ENDED_AT_ONCE = 1 << 17  # The frames of a whole table would take as much memory again.
_EVERYTHING = Wanted()


class Meter:
    """Turns packets into flows, events, ARP messages and host names.

    Each method gives the batches that are ready. A block is read, decoded and routed, and then
    tracked in one lane after another, each of which has some of the flow table's shards. The
    records depend neither on the number of lanes nor on how the packets are cut into blocks.
    Use it in a `with` statement, from one thread at a time.
    """

    def __init__(
        self,
        tally: Tally,
        threads: int = 1,
        max_flows: int = SHARDS * MAX_FLOWS,
        batch_rows: int = SHARDS * MAX_FINISHED,
        wanted: Wanted = _EVERYTHING,
    ) -> None:
        self._tally, self._wanted = tally, wanted
        lanes = min(threads, _MAX_LANES)
        self._router, self._shards = Router(lanes), new_shards(max_flows, batch_rows)
        self._lanes = [shards_of_lane(lane, lanes) for lane in range(lanes)]
        self._taken_at_once = batch_rows // 4
        self._parsing = Parsing(tally, wanted, threads)
        self._catalog = catalog.compiled(self._parsing.protocols)
        self._taken: deque[spools.Finished] = deque()
        self._ready: list[Batch] = []
        self._unconfirmed: Block | None = None  # A packet whose time the next one must confirm.
        self._last_time = NO_TIME

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._parsing.close()
        array_pool.release()

    @property
    def evicted(self) -> int:
        """Flows that were ended early because the table was full."""
        return int(self._shards["evicted"].sum())

    @property
    def corrected_times(self) -> int:
        """Packets whose isolated timestamp was replaced by their neighbour's."""
        return self._router.corrected

    def feed(self, block: Block) -> list[Batch]:
        """Meter a block on this thread. Its buffer may then be reused."""
        self._track_all(self._route(block))
        return self._collect()

    def run(self, blocks: Iterable[Block]) -> Iterator[Batch]:
        """Like `feed` for each block, on several threads, which also draw the blocks.

        A block stays with the worker that read it, and so in that core's cache. The workers follow
        one another through the lanes.
        """
        remaining = iter(blocks)
        for block in remaining:
            yield from self.feed(block)
            if len(self._lanes) > 1 and len(block.packets) >= _WORTH_A_THREAD:
                break
        else:
            return
        ended, locks = Event(), [Lock() for _ in range(1 + len(self._lanes))]

        def work(_: int) -> None:
            for _ in range(_BLOCKS_AT_A_TIME):
                if not self._meter_next(remaining, locks):
                    ended.set()
                    break

        for _ in in_parallel(
            work, takewhile(lambda _: not ended.is_set(), count()), len(self._lanes)
        ):
            yield from self._collect()

    def wait(self) -> list[Batch]:
        """Wait for the parsers that are at work."""
        return self._collect() + self._parsing.ready(waits=True)

    def advance(self, time: int) -> list[Batch]:
        """Move the clock to `time`, in microseconds since 1970, and give up all that has ended."""
        self._track_all(self._route_unconfirmed(NO_TIME))
        self._router.advance(time)
        self._track_held(self._router.now)
        table.end_expired(self._shards, self._router.now)
        self._settle(self._router.now)
        return self._collect()

    def snapshot(self) -> list[Batch]:
        """Open flows, and events that await an answer, as they stand. They will be given again."""
        self._track_all(self._route_unconfirmed(NO_TIME))
        self._settle(None)  # These are final. The next call gives them.
        table.report_all(self._shards, self._router.now, True)
        open_flows = self._parsing.named(batch_of(spools.take(self._shards), self._wanted))
        return [open_flows, *self._parsing.pending()]

    def restart(self) -> Iterator[Batch]:
        """End every flow, because the packets that follow belong to an unrelated capture."""
        self._track_all(self._route_unconfirmed(NO_TIME))
        self._track_held(self._router.now + MAX_STEP)
        flows = int(self._shards["count"].sum())
        turns = 1 + flows // _ENDED_AT_ONCE
        for turn in range(turns):
            self._in_each_lane(partial(self._end_some, self._router.now, turn, turns), flows)
            yield from self._collect()
        if self._wanted.origins:
            self._parsing.add(self._shards)
            self._flush()
            self._parsing.origin += 1
        self._router.restart()
        self._last_time = NO_TIME

    def finish(self) -> Iterator[Batch]:
        """End every flow, and give up every record."""
        yield from self.restart()
        self._parsing.add(self._shards)
        self._parsing.flush()  # The parsers work while the last flows become frames.
        flows = self._shards["finished"]["count"].sum()
        self._in_each_lane(partial(self._take, self._router.now), flows)
        yield from self._collect()
        self._flush()
        yield from self._collect()

    def _meter_next(self, blocks: Iterator[Block], locks: list[Lock]) -> bool:
        """Each stage's lock is taken before the last is given up, so no block overtakes another."""
        held = locks[0]
        held.acquire()
        try:
            if (block := next(blocks, None)) is None:
                return False
            parts = self._route(block)
            for lane, following in enumerate(locks[1:]):
                following.acquire()
                held, passed = following, held
                passed.release()
                for routed in parts:
                    self._track(routed, lane)
            return True
        finally:
            held.release()

    def _route(self, block: Block) -> list[Routed]:
        times = block.packets["time"]
        if not len(times):
            return []
        self._tally.read["packets"] += len(times)
        earlier = self._route_unconfirmed(int(times[0]))
        before = int(times[-2]) if len(times) > 1 else self._last_time
        self._last_time, following = int(times[-1]), NO_TIME
        if before == NO_TIME or abs(self._last_time - before) > JUMP:
            block, self._unconfirmed = block.without_last(), block.copy_of_last()
            following = self._last_time
        return [*earlier, self._router.route(block, following, self._tally)]

    def _route_unconfirmed(self, following: int) -> list[Routed]:
        block, self._unconfirmed = self._unconfirmed, None
        return [self._router.route(block, following, self._tally)] if block else []

    def _track_all(self, parts: list[Routed]) -> None:
        for routed in parts:
            self._in_each_lane(partial(self._track, routed))

    def _track_held(self, until: int) -> None:
        if routed := self._router.release(until):
            self._track_all([routed])

    def _in_each_lane(self, work: Callable[[int], None], amount: int = 0) -> None:
        lanes = len(self._lanes)
        all_in_parallel(work, range(lanes), lanes if amount >= _WORTH_A_THREAD else 1)

    def _track(self, routed: Routed, lane: int) -> None:
        span, is_done = self._lanes[lane], False
        shards = self._shards[span]
        while not is_done:
            is_done = track(self._shards, span.start, span.stop, lane, routed, self._catalog)
            if shards["is_full"].any() or shards["finished"]["count"].sum() >= self._taken_at_once:
                self._empty_spools(shards)
            elif not is_done:
                for full in shards["streams"]["is_full"].nonzero()[0]:
                    self._parsing.add(shards[full : full + 1])

    def _end_some(self, clock: int, turn: int, turns: int, lane: int) -> None:
        shards = self._shards[self._lanes[lane]]
        table.report_all(np.array_split(shards, turns)[turn], clock, False)
        self._track(self._router.nothing(), lane)

    def _take(self, clock: int | None, lane: int) -> None:
        self._track(self._router.nothing(), lane)  # This winds up the streams that ended.
        self._empty_spools(self._shards[self._lanes[lane]], clock)

    def _empty_spools(self, shards: Rows, clock: int | None = None) -> None:
        self._parsing.add(shards)  # Before their flows, which may need them.
        self._taken.append(spools.take(shards, clock))

    def _make_frames(self) -> None:
        for _ in range(len(self._taken)):
            batch = batch_of(self._taken.popleft(), self._wanted)
            if UNNAMED in batch.flows:
                self._parsing.name_later(batch)
            else:
                self._ready.append(batch)

    def _settle(self, clock: int | None) -> None:
        """Make ready all that has ended."""
        self._in_each_lane(partial(self._take, clock))
        self._flush()

    def _flush(self) -> None:
        self._make_frames()
        self._parsing.flush()
        self._ready += self._parsing.ready(waits=True)
        spools.count_skipped(self._shards, self._tally)

    def _collect(self) -> list[Batch]:
        self._make_frames()
        ready, self._ready = self._ready, []
        return ready + self._parsing.ready(waits=False)
