"""Looks into payloads for a flow's service, its opener and its server's name."""

from tocsin.capture import direction
from tocsin.capture.packets import ICMP, ICMP6, SCTP, TCP, UDP
from tocsin.capture.payloads import dhcp, dns, server_name
from tocsin.capture.services import NTP, QUIC
from tocsin.capture.shard import MESSAGE_PIECE
from tocsin.capture.wire import Bytes, Row, be16, be32, be64, byte, mix
from tocsin.compilation import inlined, subroutine
from tocsin.records.address import IPV4_BASE

ECHO_REQUEST, ECHO_REQUEST_6 = 8, 128
_PING_TIMESTAMP = 16  # Bytes at the start of a ping that change though it carries nothing.
_NTP_PORT, _NTP_CLIENT, _NTP_SERVER = 123, 3, 4
_QUIC_VERSIONS = (1, 0x6B3343CF)
_SCTP_INIT, _SCTP_INIT_ACK = 1, 2


@inlined
def inspect(shard: Row, slot: int, side: int, header: Row, data: Bytes) -> None:
    """Most packets leave here without their payload being touched."""
    flow = shard.flows[slot]
    if header.protocol == TCP:
        if dns.PORT in (header.src_port, header.dst_port):
            dns.read_segment(shard, slot, side, header, data)
        elif flow.scan.step != server_name.DONE:
            server_name.read_segment(shard, slot, side, header, data)
    elif header.protocol == UDP:
        if header.src_port in dns.PORTS or header.dst_port in dns.PORTS:
            dns.read_datagram(shard, slot, side, header, data)
        elif dhcp.PORT in (header.src_port, header.dst_port):
            dhcp.read_message(shard, flow, header, data)
        elif flow.packets[side] == 1 and not flow.service:
            _read_first_datagram(flow, side, header, data)
    else:
        _read_other(flow, side, header, data)


@subroutine
def _read_first_datagram(flow: Row, side: int, header: Row, data: Bytes) -> None:
    at, first = header.payload_offset, byte(data, header.payload_offset)
    if _NTP_PORT in (header.src_port, header.dst_port) and 1 <= first >> 3 & 7 <= 4:
        flow.service = NTP
        if first & 7 in (_NTP_CLIENT, _NTP_SERVER):
            direction.settle(flow, side if first & 7 == _NTP_CLIENT else 1 - side)
    elif first >= 0xC0 and header.payload_length >= 5:
        version = be32(data, at + 1)
        is_early = version >> 8 == 0xFF0000 or version >> 16 in (0x5130, 0x5430)  # Drafts, Google.
        if version in _QUIC_VERSIONS or is_early:
            flow.service = QUIC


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
    shard.is_full |= messages.count >= MESSAGE_PIECE
