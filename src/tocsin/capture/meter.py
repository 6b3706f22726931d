"""The flow meter: blocks of packets in, batches of records out."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Self

import numpy as np

from tocsin.capture import catalog, recycling, spools, table
from tocsin.capture.clock import JUMP, MAX_STEP, NO_TIME
from tocsin.capture.packets import Block
from tocsin.capture.parsing import Parsing
from tocsin.capture.routing import Routed, Router, shards_of_lane
from tocsin.capture.shard import MAX_FINISHED, MAX_FLOWS, SHARDS, new_shards
from tocsin.capture.tracking import track
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally

_BLOCKS_IN_FLIGHT = 4
_WORTH_A_THREAD = 2048  # Packets in a block, or flows in the table.
_ENDED_AT_ONCE = 1 << 17  # The frames of a whole table would take as much memory again.
_EVERYTHING = spools.Wanted()

Work = Callable[[int], list[Batch]]  # On one lane's shards.


class Meter:
    """Turns packets into flows, events, ARP messages and host names.

    Each method returns the batches that are ready. The caller's thread decodes and routes packets,
    and each lane, a thread of the meter's, tracks them in some of the shards. The records depend
    neither on the number of lanes nor on how the packets are cut into blocks.
    Use it in a `with` statement, from one thread at a time.
    """

    def __init__(
        self,
        tally: Tally,
        threads: int = 1,
        max_flows: int = SHARDS * MAX_FLOWS,
        batch_rows: int = SHARDS * MAX_FINISHED,
        wanted: spools.Wanted = _EVERYTHING,
    ) -> None:
        self._tally, self._wanted = tally, wanted
        # Reading, parsing and summarising have work for the other half of the threads.
        lanes = min(max(threads // 2, 1), SHARDS)
        self._router, self._shards = Router(lanes), new_shards(max_flows, batch_rows)
        self._lanes = [shards_of_lane(lane, lanes) for lane in range(lanes)]
        self._taken_at_once = batch_rows // 4
        self._parsing = Parsing(tally, wanted, threads)
        self._catalog = catalog.compiled(self._parsing.protocols)
        self._threads = [ThreadPoolExecutor(1, "tocsin-meter") for _ in self._lanes if threads > 1]
        self._in_flight: deque[list[Future[list[Batch]]]] = deque()
        self._ready: list[Batch] = []
        self._unconfirmed: Block | None = None  # A packet whose time the next one must confirm.
        self._last_time = NO_TIME

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for thread in self._threads:
            thread.shutdown()
        self._parsing.close()
        recycling.release()

    @property
    def evicted(self) -> int:
        """Flows that were ended early because the table was full."""
        return int(self._shards["evicted"].sum())

    @property
    def corrected_times(self) -> int:
        """Packets whose isolated timestamp was replaced by their neighbour's."""
        return self._router.corrected

    def feed(self, block: Block) -> list[Batch]:
        """Meter a block in the background. Its buffer may be reused once `wait` has returned."""
        times = block.packets["time"]
        if len(times):
            self._tally.read["packets"] += len(times)
            self._route_unconfirmed(int(times[0]))
            before = int(times[-2]) if len(times) > 1 else self._last_time
            self._last_time = int(times[-1])
            if before == NO_TIME or abs(self._last_time - before) > JUMP:
                block, self._unconfirmed = block.without_last(), block.copy_of_last()
            self._route(block, self._last_time if self._unconfirmed else NO_TIME)
        return self._collect(_BLOCKS_IN_FLIGHT)

    def wait(self) -> list[Batch]:
        """Return once every block that was fed has been read."""
        return self._collect(0)

    def advance(self, time: int) -> list[Batch]:
        """Move the clock to `time`, in microseconds since 1970, and give up all that has ended."""
        self._catch_up()
        self._router.advance(time)
        self._track_held(self._router.now)
        table.end_expired(self._shards, self._router.now)
        self._settle(self._router.now)
        return self.wait()

    def snapshot(self) -> list[Batch]:
        """Open flows, and events that await an answer, as they stand. They will be given again."""
        self._catch_up()
        self._settle(None)  # These are final. The next call gives them.
        table.report_all(self._shards, self._router.now, True)
        open_flows = self._parsing.named(spools.take(self._shards, self._wanted))
        return [open_flows, *self._parsing.pending()]

    def restart(self) -> Iterator[Batch]:
        """End every flow, because the packets that follow belong to an unrelated capture."""
        self._catch_up()
        self._track_held(self._router.now + MAX_STEP)
        count = int(self._shards["count"].sum())
        turns = 1 + count // _ENDED_AT_ONCE
        for turn in range(turns):
            self._start(partial(self._end_some, self._router.now, turn, turns), count)
            yield from self.wait()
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
        self._start(partial(self._take, self._router.now), self._shards["finished"]["count"].sum())
        yield from self.wait()
        self._flush()
        yield from self.wait()

    def _route(self, block: Block, following: int) -> None:
        routed = self._router.route(block, following, self._tally)
        self._start(partial(self._track, routed), len(block.packets))

    def _route_unconfirmed(self, following: int) -> None:
        if self._unconfirmed:
            self._route(self._unconfirmed, following)
            self._unconfirmed = None

    def _catch_up(self) -> None:
        self._route_unconfirmed(NO_TIME)
        self._ready = self.wait()

    def _start(self, work: Work, amount: int) -> None:
        if self._in_flight or (self._threads and amount >= _WORTH_A_THREAD):
            self._in_flight.append([it.submit(work, lane) for lane, it in enumerate(self._threads)])
        else:
            self._do(work)

    def _do(self, work: Work) -> None:
        """On this thread. The lanes must be idle."""
        for lane in range(len(self._lanes)):
            self._accept(work(lane))

    def _collect(self, left_in_flight: int) -> list[Batch]:
        while len(self._in_flight) > left_in_flight:
            for lane in self._in_flight.popleft():
                self._accept(lane.result())
        ready, self._ready = self._ready + self._parsing.ready(waits=False), []
        return ready

    def _accept(self, batches: list[Batch]) -> None:
        for batch in batches:
            if spools.UNNAMED in batch.flows:
                self._parsing.name_later(batch)
            else:
                self._ready.append(batch)

    def _settle(self, clock: int | None) -> None:
        """Make ready all that has ended. The lanes must be idle."""
        self._do(partial(self._take, clock))
        self._flush()

    def _flush(self) -> None:
        self._parsing.flush()
        self._ready += self._parsing.ready(waits=True)
        spools.count_skipped(self._shards, self._tally)

    def _track(self, routed: Routed, lane: int) -> list[Batch]:
        span, taken, is_done = self._lanes[lane], [], False
        shards = self._shards[span]
        while not is_done:
            is_done = track(self._shards, span.start, span.stop, lane, routed, self._catalog)
            if shards["is_full"].any() or shards["finished"]["count"].sum() >= self._taken_at_once:
                self._parsing.add(shards)  # Before their flows, which may need them.
                taken.append(spools.take(shards, self._wanted))
            elif not is_done:
                for full in shards["streams"]["is_full"].nonzero()[0]:
                    self._parsing.add(shards[full : full + 1])
        return taken

    def _track_held(self, until: int) -> None:
        if routed := self._router.release(until):
            self._do(partial(self._track, routed))

    def _take(self, clock: int | None, lane: int) -> list[Batch]:
        shards = self._shards[self._lanes[lane]]
        taken = self._track(self._router.nothing(), lane)  # This winds up the streams that ended.
        self._parsing.add(shards)
        return [*taken, spools.take(shards, self._wanted, clock)]

    def _end_some(self, clock: int, turn: int, turns: int, lane: int) -> list[Batch]:
        shards = self._shards[self._lanes[lane]]
        table.report_all(np.array_split(shards, turns)[turn], clock, False)
        return self._track(self._router.nothing(), lane)
