"""Books each packet to its flow."""

from tocsin.capture import direction, table, tcp
from tocsin.capture.finishing import ACTIVE, CLOSED, IDLE, report
from tocsin.capture.memory import clear_row, prefetch
from tocsin.capture.packets import ARP, FIN, PORTS, SYN, TCP
from tocsin.capture.payloads.inspection import inspect, note_arp
from tocsin.capture.routing import Routed
from tocsin.capture.shard import UNDECIDED
from tocsin.capture.streams import segments
from tocsin.capture.wire import SECOND, Bytes, Row, Rows
from tocsin.compilation import inlined, kernel, subroutine

OTHER_IDLE = 60 * SECOND  # The silence that ends anything but a TCP connection.
LONGEST_ROW = 3600 * SECOND
ALL_TAKEN = -1
_AHEAD = 8
_CONTINUES = -1


@kernel
def track(shards: Rows, first: int, end: int, routed: Routed, catalog: Rows) -> int:
    """Work through the queues of some shards. Stop at one that is full, and return its number."""
    for number in range(first, end):
        shard, queue, order = shards[number], routed.queues[number], routed.order[number]
        headers, length, rules = routed.headers, queue.length, catalog[0]
        for position in range(queue.taken, length + 1):
            if shard.streams.ended_count:
                segments.wind_up(shard, rules)
            if shard.is_full or shard.streams.is_full:
                queue.taken = position
                return number
            if position == length:
                break
            # A header leads to the index, and that to the flow. Each is fetched a step earlier.
            last = length - 1
            prefetch(headers, order[min(position + 3 * _AHEAD, last)])
            soon = headers[order[min(position + 2 * _AHEAD, last)]]
            prefetch(shard.index, soon.flow_hash & shard.mask)
            sooner = headers[order[min(position + _AHEAD, last)]]
            prefetch(shard.flows, table.likely_slot(shard, sooner.flow_hash))
            _prefetch_payload(shard, headers[order[min(position + _AHEAD // 2, last)]], routed.data)
            _book(shard, rules, headers[order[position]], routed.data)
        queue.taken = length
    return ALL_TAKEN


@inlined
def _prefetch_payload(shard: Row, header: Row, data: Bytes) -> None:
    """Fetch the start of a payload that is likely to be read, and its stream."""
    if header.payload_length:
        slot = table.likely_slot(shard, header.flow_hash)
        stream = 0 if slot == table.NOT_FOUND else shard.flows[slot].stream
        if stream:
            prefetch(shard.streams.streams, stream - 1)
        if stream or slot == table.NOT_FOUND:
            prefetch(data, header.payload_offset)
            prefetch(data, header.payload_offset + 63)


@inlined
def _book(shard: Row, rules: Row, header: Row, data: Bytes) -> None:
    if header.kind == ARP:
        note_arp(shard, header, data)
        return
    slot, side = table.find(shard, header)
    if slot == table.NOT_FOUND:
        slot = table.append(shard, header)
        _open(shard.flows[slot], header)
    else:
        reason = _ending(shard.flows[slot], side, header)
        if reason != _CONTINUES:
            side = _cut(shard, slot, side, header, reason)
    flow = shard.flows[slot]
    if flow.packets[side] == 0 and header.src_port == header.dst_port and flow.addressing == PORTS:
        direction.note_caller(shard, flow, side, header.clock)
    if header.protocol == TCP:
        tcp.note_flags(flow, side, header)
    elif flow.packets[side] == 0:
        flow.flags[side] = header.flags
    _count(flow, side, header)
    if header.payload_size or (flow.stream and header.flags & FIN):
        inspect(shard, rules, slot, side, header, data)


@inlined
def _open(flow: Row, header: Row) -> None:
    clear_row(flow)
    flow.high[0], flow.low[0], flow.port[0] = header.src_high, header.src_low, header.src_port
    flow.high[1], flow.low[1], flow.port[1] = header.dst_high, header.dst_low, header.dst_port
    flow.protocol, flow.addressing = header.protocol, header.addressing
    flow.flow_hash, flow.patience = header.flow_hash, OTHER_IDLE
    flow.first = flow.last = header.time
    flow.size_min = header.size


@inlined
def _ending(flow: Row, side: int, header: Row) -> int:
    """Why the flow's row must end before this packet, if it must."""
    if max(header.clock - flow.seen, abs(header.time - flow.last)) > flow.patience:
        return IDLE
    if header.protocol == TCP:
        if header.flags & SYN and tcp.starts_anew(flow, side, header):
            return CLOSED
        if tcp.outlasts_attempt(flow, side, header):
            return ACTIVE
    is_due = header.time - flow.first > LONGEST_ROW and not tcp.is_closed(flow)
    return ACTIVE if is_due else _CONTINUES


@subroutine
def _cut(shard: Row, slot: int, side: int, header: Row, reason: int) -> int:
    """Report the flow and begin the next row in its slot. Return the packet's side in that."""
    flow = shard.flows[slot]
    report(shard, slot, reason)
    if reason != ACTIVE:
        _open(flow, header)
        return 0
    if flow.certainty == UNDECIDED:
        flow.opener, flow.certainty = direction.guess(shard, flow)
    if header.protocol == TCP and tcp.outlasts_attempt(flow, side, header):
        flow.history[side] &= ~SYN
    for each in range(2):
        flow.packets[each] = flow.bytes[each] = flow.payload[each] = flow.flags[each] = 0
    flow.size_squares = flow.gap_squares = flow.gap_max = flow.size_max = flow.echo_data = 0
    flow.shape.bursts = flow.shape.gap_mean = flow.shape.gap_spread = 0
    flow.first = flow.last = header.time
    flow.size_min = header.size
    return side


@inlined
def _count(flow: Row, side: int, header: Row) -> None:
    flow.packets[side] += 1
    flow.bytes[side] += header.size
    flow.payload[side] += header.payload_size
    flow.size_min, flow.size_max = min(flow.size_min, header.size), max(flow.size_max, header.size)
    flow.size_squares += float(header.size) * header.size
    # A packet that was stored late adds a gap only if it moves the flow's start.
    gap = max(header.time - flow.last, flow.first - header.time, 0)
    flow.gap_max = max(flow.gap_max, gap)
    flow.gap_squares += float(gap) * gap
    flow.first, flow.last = min(flow.first, header.time), max(flow.last, header.time)
    flow.seen = max(flow.seen, header.clock)
