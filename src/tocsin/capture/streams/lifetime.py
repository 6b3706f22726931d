"""Allocate and release a flow's reassembly state, its "stream"."""

from tocsin.capture.memory import clear_row
from tocsin.capture.shard import SHARDS
from tocsin.capture.streams import buffers
from tocsin.capture.streams.state import MAX_STREAMS, NO_FLOW, STREAMS_FULL
from tocsin.capture.wire import Row
from tocsin.compilation import subroutine


@subroutine
def attach(shard: Row, slot: int) -> None:
    """Allocate a stream. Taking the last free one evicts another, so one is always free."""
    pool = shard.streams
    free = pool.free_streams
    index = buffers.take_free(free)
    stream = pool.streams[index]
    clear_row(stream)
    pool.last_connection += 1
    stream.template.connection = pool.last_connection * SHARDS + shard.number
    stream.slot, stream.index, flow = slot, index, shard.flows[slot]
    flow.stream, flow.connection = index + 1, stream.template.connection
    stream.template.src_port, stream.template.dst_port = flow.port[0], flow.port[1]
    if free.used == MAX_STREAMS and free.count + pool.ended_count == 0:
        free.hand = (free.hand + 1) % MAX_STREAMS
        if free.hand == index:
            free.hand = (free.hand + 1) % MAX_STREAMS
        victim = pool.streams[free.hand]
        pool.limits[STREAMS_FULL] += victim.template.protocol != 0
        detach(shard, shard.flows[victim.slot])


@subroutine
def detach(shard: Row, flow: Row) -> None:
    """Release a flow's stream. It is flushed and freed before the next packet."""
    pool = shard.streams
    pool.streams[flow.stream - 1].slot = NO_FLOW
    pool.ended[pool.ended_count] = flow.stream - 1
    pool.ended_count += 1
    flow.stream = 0
