"""Payload inspection: a flow's service, originator and server name."""

from tocsin.capture import direction, shape
from tocsin.capture.packets import ICMP, ICMP6, LATER_FRAGMENT, SCTP, TCP, UDP
from tocsin.capture.payloads import dhcp, dns
from tocsin.capture.services import NTP
from tocsin.capture.shard import MAX_SPOOLED, UNTIL_MORE
from tocsin.capture.streams import datagrams, segments
from tocsin.capture.wire import Bytes, Row, be16, be32, be64, byte, mix, wide
from tocsin.compilation import inlined, subroutine
from tocsin.records.address import IPV4_BASE

ECHO_REQUEST, ECHO_REQUEST_6 = 8, 128
_PING_TIMESTAMP = 16  # Bytes at the start of a ping that change though it carries nothing.
_NTP_PORT, _NTP_CLIENT, _NTP_SERVER = 123, 3, 4
_ROUTER_ADVERT = 134
_SCTP_INIT, _SCTP_INIT_ACK = 1, 2


@inlined
def inspect(shard: Row, rules: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    """Most packets leave here without their payload being touched."""
    flow = shard.flows[slot]
    if header.protocol == TCP:
        if header.fragment != LATER_FRAGMENT:
            if dns.PORT in (header.src_port, header.dst_port) and header.payload_length:
                dns.read_segment(shard, slot, side, header, data)
            if flow.is_read[side] == UNTIL_MORE and header.payload_size:
                segments.resume_after_fin(shard, flow, side, header)
            if not (flow.is_read[side] or segments.passes_over(shard, flow, side, header)):
                segments.read_segment(shard, rules, slot, side, header, data)
            if header.payload_size:
                shape.note_segment(flow, side, header)
    elif header.protocol == UDP:
        if header.fragment != LATER_FRAGMENT and header.payload_size:
            shape.note_payload(flow, side, header)
        if header.payload_length:
            _read_datagram(shard, rules, slot, side, header, data)
    elif header.payload_length:
        _read_other(flow, side, header, data)
        if header.protocol == ICMP6 and header.src_port == _ROUTER_ADVERT:
            datagrams.keep_router_advert(shard.streams, rules, flow, side, header, data)


@inlined
def _read_datagram(shard: Row, rules: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    flow, start = shard.flows[slot], header.payload_offset
    is_first = flow.shape.measured[side] == 0
    if is_first:
        shape.measure(shard, flow, side, data, start, start + header.payload_length)
    if header.src_port in dns.PORTS or header.dst_port in dns.PORTS:
        dns.read_datagram(shard, slot, side, header, data)
        if header.payload_length < 3 or byte(data, start + 2) < 8:  # A plain query.
            return
    elif dhcp.PORT in (header.src_port, header.dst_port):
        dhcp.read_message(shard, flow, header, data)
    elif is_first and not flow.service:
        _read_ntp(flow, side, header, data)
    protocol = wide(rules.announcing[header.src_port] or rules.announcing[header.dst_port])
    if protocol:
        datagrams.keep_announcement(shard.streams, rules, flow, side, header, data, protocol)
    elif flow.stream or (is_first and not flow.service):
        datagrams.read(shard, rules, slot, side, header, data)


@subroutine
def _read_ntp(flow: Row, side: int, header: Row, data: Bytes) -> None:
    first = byte(data, header.payload_offset)
    if _NTP_PORT in (header.src_port, header.dst_port) and 1 <= first >> 3 & 7 <= 4:
        flow.service = NTP
        if first & 7 in (_NTP_CLIENT, _NTP_SERVER):
            direction.settle(flow, side if first & 7 == _NTP_CLIENT else 1 - side)


@subroutine
def _read_other(flow: Row, side: int, header: Row, data: Bytes) -> None:
    if header.protocol == SCTP:
        chunk = byte(data, header.payload_offset)
        if chunk in (_SCTP_INIT, _SCTP_INIT_ACK):
            direction.settle(flow, side if chunk == _SCTP_INIT else 1 - side)
    elif (header.protocol == ICMP and header.src_port == ECHO_REQUEST) or (
        header.protocol == ICMP6 and header.src_port == ECHO_REQUEST_6
    ):
        _read_ping(flow, side, header, data)


@subroutine
def _read_ping(flow: Row, side: int, header: Row, data: Bytes) -> None:
    """Count the payloads that differ from the one before: a tunnel's do, and a flood's do not."""
    at, end = header.payload_offset, header.payload_offset + header.payload_length
    if header.payload_length > _PING_TIMESTAMP:
        at += _PING_TIMESTAMP
    digest = mix(header.payload_size, 1)
    while at < end:
        is_word = at + 8 <= end
        digest = mix(digest, be64(data, at) if is_word else byte(data, at))
        at += 8 if is_word else 1
    digest = digest & 0x7FFFFFFF | 1
    if flow.expected[side] and flow.expected[side] != digest:
        flow.echo_data += header.payload_size
    flow.expected[side] = digest


@subroutine
def note_arp(shard: Row, header: Row, data: Bytes) -> None:
    messages, at = shard.arp, header.payload_offset
    row = messages.count
    messages.time[row], messages.is_reply[row] = header.time, be16(data, at + 6) == 2
    messages.sender_mac[row] = be16(data, at + 8) << 32 | be32(data, at + 10)
    messages.sender_ip[row] = IPV4_BASE | be32(data, at + 14)
    messages.target_ip[row] = IPV4_BASE | be32(data, at + 24)
    messages.epoch[row] = shard.epoch
    messages.count += 1
    shard.is_full |= messages.count >= MAX_SPOOLED
