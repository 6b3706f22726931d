"""Export a flow: write its record to its shard's spool (output buffer)."""

import math

from tocsin.capture import direction, tcp
from tocsin.capture.memory import copy_row
from tocsin.capture.packets import PORTS, TCP, UDP
from tocsin.capture.services import NO_SERVICE, service_at
from tocsin.capture.shard import KNOWN, UNDECIDED, name_at
from tocsin.capture.streams import lifetime
from tocsin.capture.wire import SECOND, Row
from tocsin.compilation import inlined, subroutine
from tocsin.records.flow import END_REASONS

CLOSED, IDLE, ACTIVE, EVICTED, END_OF_INPUT, OPEN = range(len(END_REASONS))


@subroutine
def report(shard: Row, slot: int, reason: int) -> None:
    """Append the flow's record to the spool. The flow stays in the table."""
    flow, rows = shard.flows[slot], shard.finished
    src, certainty = int(flow.opener), int(flow.certainty)
    if certainty == UNDECIDED:
        src, certainty = direction.guess(shard, flow)
    if flow.stream and reason not in (OPEN, ACTIVE):
        lifetime.detach(shard, flow)
    if reason != OPEN and tcp.is_closed(flow):
        reason = CLOSED
    shard.evicted += reason == EVICTED

    row = rows.count
    _write_sides(rows, row, flow, src, 1 - src)
    _write_statistics(rows, row, flow)
    rows.protocol[row], rows.addressing[row] = flow.protocol, flow.addressing
    rows.state[row], rows.service[row] = _state(flow, src), _service(flow, 1 - src)
    rows.end_reason[row], rows.direction_known[row] = reason, certainty == KNOWN
    rows.is_named[row], rows.epoch[row] = flow.is_named, shard.epoch
    rows.has_shape[row] = flow.shape.sizes[0] != 0
    if flow.shape.sizes[0]:
        copy_row(rows.shape[row], flow.shape)
        rows.connection[row] = flow.connection
        rows.src_side[row], rows.service_seen[row] = src, flow.service != NO_SERVICE
    if flow.is_named:
        for at in range(flow.name_length):
            rows.text[rows.text_used + at] = shard.names[name_at(slot, at)]
        rows.text[rows.text_used + flow.name_length] = 0x0A
        rows.text_used += flow.name_length + 1
    rows.count += 1
    shard.is_full |= rows.count >= shard.piece


@inlined
def _write_sides(rows: Row, row: int, flow: Row, src: int, dst: int) -> None:
    rows.src_high[row], rows.dst_high[row] = flow.high[src], flow.high[dst]
    rows.src_low[row], rows.dst_low[row] = flow.low[src], flow.low[dst]
    rows.src_port[row], rows.dst_port[row] = flow.port[src], flow.port[dst]
    rows.src_packets[row], rows.dst_packets[row] = flow.packets[src], flow.packets[dst]
    rows.src_bytes[row], rows.dst_bytes[row] = flow.bytes[src], flow.bytes[dst]
    rows.src_payload[row], rows.dst_payload[row] = flow.payload[src], flow.payload[dst]
    rows.src_flags[row], rows.dst_flags[row] = flow.flags[src], flow.flags[dst]


@inlined
def _write_statistics(rows: Row, row: int, flow: Row) -> None:
    packets, duration = flow.packets[0] + flow.packets[1], flow.last - flow.first
    rows.start[row], rows.duration[row] = flow.first, duration / SECOND
    rows.size_min[row], rows.size_max[row] = flow.size_min, flow.size_max
    rows.size_std[row] = _deviation(packets, flow.bytes[0] + flow.bytes[1], flow.size_squares)
    rows.gap_max[row] = flow.gap_max / SECOND
    rows.gap_std[row] = _deviation(max(packets - 1, 1), duration, flow.gap_squares) / SECOND
    rows.echo_data[row] = flow.echo_data


@inlined
def _deviation(count: int, total: int, squares: float) -> float:
    mean = total / count
    return math.sqrt(max(squares / count - mean * mean, 0.0))


@inlined
def _state(flow: Row, src: int) -> int:
    if flow.protocol == TCP:
        return tcp.state(flow, src)
    if flow.protocol != UDP:
        return tcp.OTH
    return tcp.SHR if flow.packets[src] == 0 else tcp.SF if flow.packets[1 - src] else tcp.S0


@inlined
def _service(flow: Row, dst: int) -> int:
    if flow.service or flow.addressing != PORTS or flow.payload[0] + flow.payload[1] == 0:
        return int(flow.service)
    return max(service_at(flow.protocol, flow.port[dst]), NO_SERVICE)
