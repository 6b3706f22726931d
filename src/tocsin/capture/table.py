"""A shard's flow table: lookup, expiry and eviction.

Flows are only ever appended. When their number reaches a limit, one sweep reports the expired,
closes the gaps and builds the index anew. Whether a packet continues a flow is decided when the
packet arrives, so no row depends on when a sweep happens.
"""

from tocsin.capture import tcp
from tocsin.capture.flow_export import END_OF_INPUT, EVICTED, IDLE, OPEN, report
from tocsin.capture.memory import copy_row, prefetch_lines
from tocsin.capture.packets import TCP
from tocsin.capture.shard import MAX_FLOWS, MIN_SLOTS, name_at
from tocsin.capture.wire import Row, Rows
from tocsin.compilation import inlined, kernel, subroutine

NOT_FOUND = -1
_SLOT_BITS = 2 * MAX_FLOWS - 1  # In an index entry. The other bits are the hash's.
_UNPROVEN, _ANSWERED, _ESTABLISHED = range(3)


@inlined
def find(shard: Row, header: Row) -> tuple[int, int]:
    """The slot of the packet's flow, and the side that sent the packet."""
    position = header.flow_hash & shard.mask
    while shard.index[position]:  # At least half of the index is empty.
        entry = shard.index[position]
        if (entry ^ header.flow_hash) & ~_SLOT_BITS == 0:
            slot = (entry & _SLOT_BITS) - 1
            flow = shard.flows[slot]
            side = int(_difference(flow, 0, header) != 0)
            if _difference(flow, side, header) == 0:
                return slot, side
        position = (position + 1) & shard.mask
    return NOT_FOUND, 0


@inlined
def _difference(flow: Row, side: int, header: Row) -> int:
    other = 1 - side
    addresses = (flow.low[side] ^ header.src_low) | (flow.low[other] ^ header.dst_low)
    addresses |= (flow.high[side] ^ header.src_high) | (flow.high[other] ^ header.dst_high)
    ports = (flow.port[side] ^ header.src_port) | (flow.port[other] ^ header.dst_port)
    kind = (flow.protocol ^ header.protocol) | (flow.addressing ^ header.addressing)
    return int(addresses | ports | kind)


@inlined
def likely_slot(shard: Row, flow_hash: int) -> int:
    """The slot in the hash's first bucket, if its hash bits match. For prefetching."""
    entry = shard.index[flow_hash & shard.mask]
    return (entry & _SLOT_BITS) - 1 if (entry ^ flow_hash) & ~_SLOT_BITS == 0 else NOT_FOUND


@inlined
def append(shard: Row, header: Row) -> int:
    """A slot for a new flow, which the caller must fill."""
    if shard.count >= shard.limit:
        _sweep(shard, header.clock)
    _insert(shard, header.flow_hash, shard.count)
    prefetch_lines(shard.flows, shard.count + 4)
    shard.count += 1
    return int(shard.count - 1)


@inlined
def _insert(shard: Row, flow_hash: int, slot: int) -> None:
    position = flow_hash & shard.mask
    while shard.index[position]:
        position = (position + 1) & shard.mask
    shard.index[position] = flow_hash & ~_SLOT_BITS | slot + 1


@inlined
def _has_expired(flow: Row, clock: int) -> bool:
    return bool(clock - flow.seen > flow.idle_timeout)


@subroutine
def _sweep(shard: Row, clock: int) -> None:
    min_priority, surplus = _evictions(shard, clock)
    kept = 0
    for slot in range(shard.count):
        flow = shard.flows[slot]
        if _has_expired(flow, clock):
            report(shard, slot, IDLE)
        elif (min_priority or surplus) and _priority(flow) < min_priority + (surplus > 0):
            surplus -= _priority(flow) == min_priority
            report(shard, slot, EVICTED)
        else:
            if kept < slot:
                copy_row(shard.flows[kept], flow)
                if flow.stream:
                    shard.streams.streams[flow.stream - 1].slot = kept
                for index in range(flow.name_length):
                    shard.names[name_at(kept, index)] = shard.names[name_at(slot, index)]
            kept += 1
    _rebuild_index(shard, kept)


@subroutine
def _evictions(shard: Row, clock: int) -> tuple[int, int]:
    """What to evict from a full shard: all flows below a priority, and a count of that one.

    Together they free a quarter of the shard.
    """
    if shard.count < shard.capacity:
        return _UNPROVEN, 0
    room = shard.capacity * 3 // 4
    for priority in range(_ESTABLISHED, _UNPROVEN - 1, -1):
        for slot in range(shard.count):
            flow = shard.flows[slot]
            room -= _priority(flow) == priority and not _has_expired(flow, clock)
        if room < 0:
            return priority, -room
    return _UNPROVEN, 0


@inlined
def _priority(flow: Row) -> int:
    """Higher is kept longer. A spoofed source cannot reply, so its flows are never established."""
    fewer, more = min(flow.packets[0], flow.packets[1]), max(flow.packets[0], flow.packets[1])
    if flow.protocol != TCP:
        return _ESTABLISHED if fewer > 1 else _ANSWERED if fewer or more >= 8 else _UNPROVEN
    if tcp.is_closed(flow) or tcp.is_opening(flow):
        return _UNPROVEN
    return _ESTABLISHED if fewer else _ANSWERED if more >= 8 else _UNPROVEN


@subroutine
def _rebuild_index(shard: Row, count: int) -> None:
    shard.count = count
    shard.limit = min(max(count * 3 // 2, MIN_SLOTS), shard.capacity)
    size = 2 * MIN_SLOTS
    while size < 3 * shard.limit and size < len(shard.index):
        size *= 2
    shard.mask = size - 1
    for position in range(size):
        shard.index[position] = 0
    for slot in range(count):
        _insert(shard, shard.flows[slot].flow_hash, slot)


@kernel
def end_expired(shards: Rows, clock: int) -> None:
    for shard in shards:
        _sweep(shard, clock)


@kernel
def report_all(shards: Rows, clock: int, keep_open: bool) -> None:
    for shard in shards:
        for slot in range(shard.count):
            ending = IDLE if _has_expired(shard.flows[slot], clock) else END_OF_INPUT
            report(shard, slot, OPEN if keep_open else ending)
        if not keep_open:
            shard.epoch += 1
            _rebuild_index(shard, 0)
