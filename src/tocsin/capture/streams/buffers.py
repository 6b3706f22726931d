"""Buffer the first bytes of a message, and move them to the spool."""

from tocsin.capture.memory import copy_bytes, copy_row
from tocsin.capture.message_row import BODY_END, BYTES, END, UNKNOWN_SIZE
from tocsin.capture.streams import state
from tocsin.capture.streams.state import KEEP, SEARCH
from tocsin.capture.wire import Bytes, Row, wide
from tocsin.compilation import inlined, subroutine


@subroutine
def take_free(free: Row) -> int:
    """The item that was freed last, since it is likely still in the processor's cache.

    There must be one.
    """
    if free.count:
        free.count -= 1
        return wide(free.items[free.count])
    free.used += 1
    return wide(free.used - 1)


@inlined
def put_free(free: Row, item: int) -> None:
    free.items[free.count] = item
    free.count += 1


@subroutine
def new_buffer(pool: Row, rules: Row, stream: Row, side: int) -> int:
    """Allocate a buffer, and return its number plus 1. If none is free, evict one round-robin."""
    free = pool.free_buffers
    while free.count == 0 and free.used == state.MAX_BUFFERS:
        free.hand = (free.hand + 1) % state.MAX_BUFFERS
        owner = pool.owners[free.hand]
        if owner.stream != stream.index:
            victim = pool.streams[owner.stream]
            half = victim.halves[owner.side]
            pool.limits[state.BUFFERS_FULL] += 1
            if half.held == free.hand + 1:
                drop_held(pool, half)
            else:
                interrupt(pool, rules, victim, wide(owner.side), 0)
    number = take_free(free)
    pool.owners[number].stream, pool.owners[number].side = stream.index, side
    return number + 1


@inlined
def drop_held(pool: Row, half: Row) -> None:
    put_free(pool.free_buffers, half.held - 1)
    half.held = half.held_count = 0


@subroutine
def begin(pool: Row, rules: Row, stream: Row, side: int) -> None:
    half = stream.halves[side]
    half.buffer, half.time = new_buffer(pool, rules, stream, side), pool.now
    half.length = half.line = half.size = 0
    half.count += 1


@subroutine
def gather(pool: Row, half: Row, data: Bytes, at: int, end: int) -> None:
    """Add bytes to the message, as far as its buffer has room."""
    count = min(end - at, state.BUFFER_BYTES - half.length)
    copy_bytes(pool.buffers[half.buffer - 1], wide(half.length), data, at, count)
    half.length += count


@subroutine
def discard(pool: Row, half: Row) -> None:
    if half.buffer:
        put_free(pool.free_buffers, half.buffer - 1)
        half.buffer = 0


@subroutine
def add_row(pool: Row, rules: Row, template: Row, part: int) -> bool:
    """Add a row, without bytes yet, to the spool. Returns False if unwanted or over the limit."""
    if not rules.protocols[template.protocol].is_wanted:
        return False
    if pool.allowance <= 0 and part != END:
        pool.limits[state.TOO_MANY_MESSAGES] += 1
        return False
    row = pool.rows[pool.count]
    copy_row(row, template)
    row.time, row.offset, row.part = pool.now, pool.data_used, part
    pool.count += 1
    pool.allowance -= 1
    pool.is_full |= pool.count >= state.FULL_ROWS
    return True


@inlined
def add_bytes(pool: Row, data: Bytes, at: int, count: int) -> None:
    """Give the last row its bytes."""
    copy_bytes(pool.data, pool.data_used, data, at, count)
    pool.rows[pool.count - 1].length = count
    pool.data_used += count
    pool.is_full |= pool.data_used >= state.FULL_BYTES


@subroutine
def emit(pool: Row, rules: Row, stream: Row, side: int, part: int) -> None:
    """Spool the side's message with whatever has been gathered, and free its buffer."""
    half = stream.halves[side]
    if add_row(pool, rules, stream.template, part):
        row = pool.rows[pool.count - 1]
        row.time, row.number = half.time, half.count - 1
        row.size = UNKNOWN_SIZE if half.is_open_ended else half.size
        row.from_client, row.after_gap = side == stream.client, half.after_gap
        if half.buffer:
            add_bytes(pool, pool.buffers[half.buffer - 1], 0, wide(half.length))
        stream.has_spoken, half.after_gap = True, False
    discard(pool, half)


@subroutine
def keep(pool: Row, rules: Row, stream: Row, side: int, data: Bytes, at: int, end: int) -> int:
    """Buffer up to `goal` of the next `left` bytes, and skip the rest of them."""
    half = stream.halves[side]
    count = max(min(half.left, half.goal - half.length, end - at), 0)
    gather(pool, half, data, at, at + count)
    half.left -= count
    is_enough = half.length >= half.goal
    if is_enough or half.left == 0:
        if is_enough or not half.is_chunked:
            emit(pool, rules, stream, side, BYTES)
        half.skip, half.left, half.step = half.left, 0, half.then
    return at + count


@subroutine
def interrupt(pool: Row, rules: Row, stream: Row, side: int, missing: int) -> None:
    """Handle a gap of `missing` bytes: emit the partial message, and resynchronise if needed."""
    half = stream.halves[side]
    if half.buffer:
        if half.step == state.HEADER:
            discard(pool, half)
        else:
            emit(pool, rules, stream, side, BYTES)
    if half.step == KEEP:
        half.skip, half.left, half.step = half.left, 0, half.then
    elif half.step in (state.HEADER, state.LINE):
        half.step, half.after_gap = SEARCH, True
    elif half.step == state.RECORD:
        half.step = state.DONE if half.count else SEARCH
    if missing > half.skip:
        half.size += missing - half.skip
        half.skip, half.after_gap = 0, True
        if half.step not in (state.DONE, state.SIZES):
            half.step = SEARCH
    else:
        half.skip -= missing


@subroutine
def end_body(pool: Row, rules: Row, stream: Row, side: int) -> None:
    """Emit the size of an HTTP body that had no Content-Length."""
    half = stream.halves[side]
    if half.is_open_ended:
        half.is_open_ended = half.is_chunked = False
        emit(pool, rules, stream, side, BYTES if half.buffer else BODY_END)


@subroutine
def end_side(pool: Row, rules: Row, stream: Row, side: int) -> None:
    half = stream.halves[side]
    interrupt(pool, rules, stream, side, 0)
    half.size, half.skip = half.size - half.skip, 0
    end_body(pool, rules, stream, side)


@subroutine
def end_protocol(pool: Row, rules: Row, stream: Row) -> None:
    """Flush both sides' partial messages, and emit END for the parser."""
    for side in range(2):
        end_side(pool, rules, stream, side)
        stream.halves[side].count = stream.halves[side].after_gap = 0
    if stream.has_spoken:
        add_row(pool, rules, stream.template, END)
    stream.has_spoken = False


@subroutine
def reject(pool: Row, rules: Row, stream: Row, side: int) -> None:
    """The bytes do not start a valid message. Count the damage, and search for the next one."""
    half, number = stream.halves[side], stream.template.protocol
    pool.damaged[number] += not (rules.protocols[number].may_encrypt or half.after_gap)
    half.count -= half.buffer > 0
    discard(pool, half)
    half.step, half.after_gap = SEARCH, True
