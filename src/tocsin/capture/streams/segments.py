"""TCP reassembly: put segments in order, and pass their new bytes to the message framing."""

import numpy as np

from tocsin.capture import shape
from tocsin.capture.memory import copy_bytes, read_only
from tocsin.capture.packets import FIN, SYN
from tocsin.capture.shard import UNTIL_MORE
from tocsin.capture.streams import buffers, frames, http, lifetime, recognition, state, tls
from tocsin.capture.streams.rules import HTTP, TLS
from tocsin.capture.streams.state import DONE, KEEP, NO_FLOW, OPENING_BYTES, SEARCH, SIZES
from tocsin.capture.wire import Bytes, Row, wide
from tocsin.compilation import inlined, subroutine

MAX_REWIND = 1 << 24  # A segment further back than this is no retransmission.

# A time, a sequence number, the size as sent, and where the captured part starts and ends.
Segment = tuple[int, int, int, int, int]


@inlined
def passes_over(shard: Row, flow: Row, side: int, header: Row) -> bool:
    """Fast path: skip a segment that lies inside a body, without reading its payload."""
    if not flow.stream or header.flags & FIN:
        return False
    half = shard.streams.streams[flow.stream - 1].halves[side]
    ahead = _distance(half.expected, header.sequence + header.payload_size)
    if not 0 <= ahead < half.skip or half.opening_length < OPENING_BYTES or half.held:
        return False
    half.expected += ahead
    half.skip -= ahead
    return True


@subroutine
def read_segment(shard: Row, rules: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    pool, flow = shard.streams, shard.flows[slot]
    if not flow.stream:
        lifetime.attach(shard, slot)
    stream = pool.streams[flow.stream - 1]
    half, other = stream.halves[side], stream.halves[1 - side]
    pool.allowance = state.MAX_PACKET_MESSAGES
    sequence, start = header.sequence + (header.flags & SYN != 0), header.payload_offset
    segment = header.time, sequence, wide(header.payload_size), start, start + header.payload_length
    if half.segments == 0 and not half.held:
        has_begun = flow.shape.measured[side] > 0  # The flow had to give up an earlier stream.
        half.expected = flow.next_sequence[side] if flow.is_sequenced[side] else sequence
        half.opening_length = OPENING_BYTES if has_begun else 0
    if header.payload_size:
        if other.held:  # An answer shows that what is missing arrived, and was not captured.
            _replay(shard, rules, stream, 1 - side, True)
        if not (
            _is_out_of_order(half, sequence) and _hold(pool, rules, stream, side, data, segment)
        ):
            if half.held and _is_out_of_order(half, sequence):
                _replay(shard, rules, stream, side, True)
            _take(shard, rules, stream, side, data, segment)
            if half.held:
                _replay(shard, rules, stream, side, False)
    is_at_end = _distance(half.expected, sequence + header.payload_size) == 0
    if header.flags & FIN and is_at_end:
        buffers.end_side(pool, rules, stream, side)
        half.step, flow.is_read[side] = DONE, UNTIL_MORE
    elif half.opening_length == OPENING_BYTES:
        is_enough = rules.names_only and flow.is_named and other.opening_length == OPENING_BYTES
        flow.is_read[side] = half.step == DONE or is_enough
    if flow.is_read[0] and flow.is_read[1]:
        lifetime.detach(shard, flow)


@subroutine
def resume_after_fin(shard: Row, flow: Row, side: int, header: Row) -> None:
    """Resume reading if new data follows a FIN, which the receiver then cannot have accepted."""
    if _distance(flow.next_sequence[side], header.sequence + header.payload_size) > 0:
        flow.is_read[side] = False
        if flow.stream:
            half = shard.streams.streams[flow.stream - 1].halves[side]
            half.step, half.after_gap = SEARCH, True


@subroutine
def wind_up(shard: Row, rules: Row) -> None:
    """Read what is left in the streams that have ended, and free them."""
    pool = shard.streams
    for index in pool.ended[: pool.ended_count]:
        stream = pool.streams[index]
        pool.allowance = state.MAX_CLOSING_MESSAGES
        for side in (wide(stream.client), 1 - stream.client):
            if stream.halves[side].held:
                _replay(shard, rules, stream, side, True)
        pool.allowance = 4  # A message and the end of a body, from each side.
        pool.now = max(stream.halves[0].time, stream.halves[1].time)
        buffers.end_protocol(pool, rules, stream)
        buffers.put_free(pool.free_streams, wide(index))
    pool.ended_count = 0


@inlined
def _distance(sequence: int, later: int) -> int:
    return wide(np.int32(later - sequence))


@inlined
def _is_out_of_order(half: Row, sequence: int) -> bool:
    """Whether bytes that matter are missing before a segment."""
    needs_order = half.step > DONE or half.opening_length < OPENING_BYTES
    return bool(needs_order and _distance(half.expected, sequence) > half.skip)


@subroutine
def _hold(pool: Row, rules: Row, stream: Row, side: int, data: Bytes, segment: Segment) -> bool:
    """Buffer an out-of-order segment. Returns whether there was room."""
    time, sequence, size, start, end = segment
    half = stream.halves[side]
    used = pool.owners[half.held - 1].held[half.held_count - 1].end if half.held else 0
    if half.held_count == state.MAX_HELD or used + end - start > state.BUFFER_BYTES:
        return False
    if not half.held:
        half.held = buffers.new_buffer(pool, rules, stream, side)
    held = pool.owners[half.held - 1].held[half.held_count]
    held.time, held.sequence, held.size = time, sequence, size
    held.start, held.end = used, used + end - start
    copy_bytes(pool.buffers[half.held - 1], used, data, start, end - start)
    half.held_count += 1
    return True


@subroutine
def _replay(shard: Row, rules: Row, stream: Row, side: int, gives_up: bool) -> None:
    """Read the buffered segments that are now in order, or all of them if `gives_up`."""
    pool, half = shard.streams, stream.halves[side]
    waiting, data = pool.owners[half.held - 1].held, read_only(pool.buffers[half.held - 1])
    while True:
        first, nearest = -1, 1 << 32
        for index in range(half.held_count):
            distance = _distance(half.expected, waiting[index].sequence)
            if waiting[index].size and distance < nearest:
                first, nearest = index, distance
        if first < 0:
            buffers.drop_held(pool, half)
            return
        held = waiting[first]
        if not gives_up and _is_out_of_order(half, wide(held.sequence)):
            return
        segment = held.time, wide(held.sequence), wide(held.size), wide(held.start), wide(held.end)
        held.size = 0
        _take(shard, rules, stream, side, data, segment)


@subroutine
def _take(shard: Row, rules: Row, stream: Row, side: int, data: Bytes, segment: Segment) -> None:
    """Read a segment's new bytes. Any that are missing before it are treated as lost."""
    pool, half = shard.streams, stream.halves[side]
    pool.now, sequence, size, start, end = segment
    ahead = _distance(half.expected, sequence)
    if ahead > 0 or ahead < -MAX_REWIND:
        missing = ahead if ahead > 0 else half.skip + 1
        _lose(pool, rules, stream, side, missing)
        ahead = 0
    is_new = ahead + size > 0
    half.passed = earlier = wide(half.opening_length)
    if is_new:
        half.expected, half.segments = sequence + size, min(half.segments + 1, 1 << 30)
        if earlier < OPENING_BYTES:
            _add_to_opening(shard, stream, side, data, min(start - ahead, end), end)
    if is_new or (half.step == SEARCH and half.count == 0):
        found = recognition.examine(shard, rules, stream, side, data, (start, end, size), ahead)
        if found == recognition.IN_OPENING:
            _feed(shard, rules, stream, side, read_only(half.opening[:]), 0, earlier, earlier)
        elif found == recognition.IN_SEGMENT:
            half.expected, ahead, is_new = sequence + size, 0, True
    if is_new:
        _feed(shard, rules, stream, side, data, start - ahead, end, start + size)


@subroutine
def _add_to_opening(shard: Row, stream: Row, side: int, data: Bytes, at: int, end: int) -> None:
    half = stream.halves[side]
    count = min(end - at, OPENING_BYTES - half.opening_length)
    copy_bytes(half.opening[:], wide(half.opening_length), data, at, count)
    half.opening_length += count
    if stream.slot != NO_FLOW:
        opening = read_only(half.opening[:])
        shape.measure(shard, shard.flows[stream.slot], side, opening, 0, wide(half.opening_length))


@subroutine
def _lose(pool: Row, rules: Row, stream: Row, side: int, missing: int) -> None:
    half = stream.halves[side]
    if missing <= half.skip:
        half.skip -= missing
    else:
        buffers.interrupt(pool, rules, stream, side, missing)


@subroutine
def _feed(
    shard: Row, rules: Row, stream: Row, side: int, data: Bytes, at: int, end: int, sent_end: int
) -> None:
    """The bytes from `end` to `sent_end` were sent, but the snap length cut them off."""
    pool, half = shard.streams, stream.halves[side]
    framing = rules.protocols[stream.template.protocol].framing
    while at < sent_end:
        if half.skip:
            count = min(half.skip, sent_end - at)
            half.skip, at = half.skip - count, at + count
        elif half.step in (SEARCH, DONE):
            half.size += sent_end - at  # Of a body that lasts until the next message.
            return
        elif half.step == SIZES:
            frames.note_size(pool, rules, stream, side, sent_end - at)
            return
        elif at >= end:
            buffers.interrupt(pool, rules, stream, side, sent_end - at)
            return
        elif half.step == KEEP:
            at = buffers.keep(pool, rules, stream, side, data, at, end)
        elif framing == HTTP:
            at = http.read(shard, rules, stream, side, data, at, end)
        elif framing == TLS:
            at = tls.read(shard, rules, stream, side, data, at, end)
        else:
            at = frames.read(pool, rules, stream, side, data, at, end)
