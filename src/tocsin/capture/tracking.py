"""Account each packet to its flow."""

import numpy as np

from tocsin.capture import direction, table, tcp
from tocsin.capture.flow_export import ACTIVE, CLOSED, IDLE, report
from tocsin.capture.memory import clear_row, prefetch, prefetch_lines
from tocsin.capture.packets import ARP, FIN, PORTS, SYN, TCP
from tocsin.capture.payloads.inspection import inspect, note_arp
from tocsin.capture.routing import Routed
from tocsin.capture.shard import OTHER_IDLE, UNDECIDED
from tocsin.capture.streams import segments
from tocsin.capture.wire import SECOND, Bytes, Row, Rows
from tocsin.compilation import inlined, kernel, subroutine

ACTIVE_TIMEOUT = 3600 * SECOND
_AHEAD = 8
_CONTINUES = -1


@kernel
def track(shards: Rows, first: int, end: int, lane: int, routed: Routed, catalog: Rows) -> bool:
    """Work through a lane's queue. Return False, to be called again, if a spool is full.

    The lane has the shards from `first` up to `end`.
    """
    queue, order, headers = routed.queues[lane], routed.order[lane], routed.headers
    rules, last, has_room = catalog[0], queue.length - 1, True
    for shard in shards[first:end]:
        has_room &= _make_ready(shard, rules)
    position = queue.taken
    while has_room and position <= last:
        # A header leads to the index, that to the flow, and that to its stream. Each is fetched
        # a step earlier.
        prefetch(headers, _at(order, position + 4 * _AHEAD, last))
        soon = headers[_at(order, position + 3 * _AHEAD, last)]
        shard = shards[soon.shard]
        prefetch_lines(shard.index, soon.flow_hash & shard.mask)
        sooner = headers[_at(order, position + 2 * _AHEAD, last)]
        shard = shards[sooner.shard]
        prefetch_lines(shard.flows, table.likely_slot(shard, sooner.flow_hash))
        _prefetch_payload(shards, headers[_at(order, position + _AHEAD, last)], routed.data)

        header = headers[_at(order, position, last)]
        shard = shards[header.shard]
        _track_packet(shard, rules, header, routed.data)
        has_room, position = _make_ready(shard, rules), position + 1
    queue.taken = position
    return has_room


@inlined
def _at(order: Rows, position: int, last: int) -> np.uintp:
    return np.uintp(order[np.uintp(min(position, last))])


@inlined
def _make_ready(shard: Row, rules: Row) -> bool:
    """Free the streams that have ended. Return whether there is room for another packet."""
    if shard.streams.ended_count:
        segments.wind_up(shard, rules)
    return not (shard.is_full | shard.streams.is_full)


@inlined
def _prefetch_payload(shards: Rows, header: Row, data: Bytes) -> None:
    """Fetch the start of a payload that is likely to be read, and its stream."""
    if header.payload_length:
        shard = shards[header.shard]
        slot = table.likely_slot(shard, header.flow_hash)
        if slot != table.NOT_FOUND:
            flow = shard.flows[slot]
            if not flow.stream or flow.is_read[0 if flow.port[0] == header.src_port else 1]:
                return
            prefetch_lines(shard.streams.streams, flow.stream - 1)
        prefetch(data, header.payload_offset)
        prefetch(data, header.payload_offset + 63)


@inlined
def _track_packet(shard: Row, rules: Row, header: Row, data: Bytes) -> None:
    if header.kind == ARP:
        note_arp(shard, header, data)
        return
    slot, side = table.find(shard, header)
    if slot == table.NOT_FOUND:
        slot = table.append(shard, header)
        _open(shard.flows[slot], header)
    else:
        reason = _end_reason(shard.flows[slot], side, header)
        if reason != _CONTINUES:
            side = _restart_flow(shard, slot, side, header, reason)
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
    flow.flow_hash, flow.idle_timeout = header.flow_hash, OTHER_IDLE
    flow.first = flow.last = header.time
    flow.size_min = header.size


@inlined
def _end_reason(flow: Row, side: int, header: Row) -> int:
    """Why the flow's row must end before this packet, if it must."""
    if max(header.clock - flow.seen, abs(header.time - flow.last)) > flow.idle_timeout:
        return IDLE
    if header.protocol == TCP:
        if header.flags & SYN and tcp.starts_anew(flow, side, header):
            return CLOSED
        if tcp.outlasts_attempt(flow, side, header):
            return ACTIVE
    is_due = header.time - flow.first > ACTIVE_TIMEOUT and not tcp.is_closed(flow)
    return ACTIVE if is_due else _CONTINUES


@subroutine
def _restart_flow(shard: Row, slot: int, side: int, header: Row, reason: int) -> int:
    """Export the flow and start its next record in the same slot. Returns the packet's side."""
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
