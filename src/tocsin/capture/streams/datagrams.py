"""Recognises a UDP flow's protocol, and spools the datagrams that parsers want."""

from tocsin.capture.memory import clear_row
from tocsin.capture.message_row import BYTES
from tocsin.capture.streams import buffers, lifetime, naming
from tocsin.capture.streams.rules import NO_MATCH, match
from tocsin.capture.wire import Bytes, Row, byte, wide
from tocsin.compilation import subroutine

_ICMP_HEADER = 8


@subroutine
def read(shard: Row, rules: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    pool, flow, start = shard.streams, shard.flows[slot], header.payload_offset
    if not flow.stream and not _identify(shard, rules, slot, side, header, data):
        return
    stream = pool.streams[flow.stream - 1]
    half, protocol = stream.halves[side], rules.protocols[stream.template.protocol]
    is_client = side == stream.client
    half.segments += 1
    if half.segments > protocol.max_messages[0 if is_client else 1]:
        if is_client:
            lifetime.detach(shard, flow)
    elif protocol.may_start[byte(data, start)]:
        pool.allowance, pool.now = 1, header.time
        half.time, half.size, half.count = header.time, header.payload_size, half.count + 1
        buffers.emit(pool, rules, stream, side, BYTES)
        buffers.add_bytes(pool, data, start, min(wide(header.payload_length), protocol.kept))


@subroutine
def _identify(shard: Row, rules: Row, slot: int, side: int, header: Row, data: Bytes) -> bool:
    """Whether the flow is of a protocol whose datagrams are wanted. If so it gets a stream."""
    flow, start = shard.flows[slot], header.payload_offset
    span = start, start + header.payload_length, wide(header.payload_size)
    number = match(rules, rules.udp, (wide(flow.port[0]), wide(flow.port[1])), data, span)
    if number == NO_MATCH:
        return False
    client = naming.note_signature(shard, rules, flow, side, number, 0)
    if not rules.protocols[rules.signatures[number].protocol].is_wanted:
        return False
    lifetime.attach(shard, slot)
    stream = shard.streams.streams[flow.stream - 1]
    stream.client, stream.template.protocol = client, rules.signatures[number].protocol
    naming.address(stream.template, flow, client)
    return True


@subroutine
def keep_announcement(
    pool: Row, rules: Row, flow: Row, side: int, header: Row, data: Bytes, protocol: int
) -> None:
    """Spool a datagram that stands alone. Its `src` is its sender."""
    if _add_lone_row(pool, rules, flow, side, header, protocol):
        length = min(wide(header.payload_length), rules.protocols[protocol].kept)
        buffers.add_bytes(pool, data, header.payload_offset, length)


@subroutine
def keep_router_advert(
    pool: Row, rules: Row, flow: Row, side: int, header: Row, data: Bytes
) -> None:
    if _add_lone_row(pool, rules, flow, side, header, wide(rules.router_adverts)):
        row = pool.rows[pool.count - 1]
        row.src_port = row.dst_port = 0
        row.size += _ICMP_HEADER
        length = min(header.payload_length + _ICMP_HEADER, rules.protocols[row.protocol].kept)
        buffers.add_bytes(pool, data, header.payload_offset - _ICMP_HEADER, length)


@subroutine
def _add_lone_row(pool: Row, rules: Row, flow: Row, side: int, header: Row, protocol: int) -> bool:
    row = pool.rows[pool.count]
    clear_row(row)
    naming.address(row, flow, side)
    row.protocol, row.size, row.from_client = protocol, header.payload_size, True
    pool.allowance, pool.now = 1, header.time
    return buffers.add_row(pool, rules, row, BYTES)
