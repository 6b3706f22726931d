"""IP and transport headers. Each function fills in a HEADER and returns the next layer.

That layer starts at the header's payload. It is DONE unless the packet may be a tunnel's.
"""

import numpy as np

from tocsin.capture.decoding import link
from tocsin.capture.packets import (
    ARP,
    FIRST_FRAGMENT,
    FIRST_TUNNEL_FRAGMENT,
    ICMP,
    ICMP6,
    ICMP_TYPES,
    IP,
    LATER_FRAGMENT,
    MALFORMED_IP,
    MALFORMED_TRANSPORT,
    NO_PORTS,
    ONE_WAY,
    PORTS,
    SCTP,
    TCP,
    TRUNCATED_IP,
    UDP,
    UDP_LITE,
    WHOLE,
)
from tocsin.capture.wire import Bytes, Row, be16, be32, be64, byte, mix
from tocsin.compilation import inlined, subroutine
from tocsin.records.address import IPV4_BASE

TRANSPORT = link.LINK - 1
DONE = link.OTHER

_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION = 0, 43, 44, 51, 60
_IP_IN_IP, _IPV6_IN_IP, _GRE, _MPLS_IN_IP = 4, 41, 47, 137
_VXLAN_PORTS, _GENEVE_PORT, _GTP_PORT = (4789, 8472), 6081, 2152
_VXLAN_GPE_PORT, _GRE_PORT, _TZSP_PORT, _CAPWAP_PORT = 4790, 4754, 37008, 5247


def _counterparts(*pairs: tuple[int, int]) -> np.ndarray:
    table = np.full(256, ONE_WAY)
    for request, reply in pairs:
        table[request], table[reply] = reply, request
    return table


_ICMP_COUNTERPART = _counterparts((8, 0), (10, 9), (13, 14), (15, 16), (17, 18))
_ICMP6_COUNTERPART = _counterparts(
    (128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)
)


@inlined
def ipv4(data: Bytes, at: int, end: int, sent: int, header: Row) -> int:
    """`sent` bytes were on the wire from `at` on. Segmentation offload leaves the size at 0."""
    if at + 20 > end:
        return -TRUNCATED_IP
    header_size, size = (byte(data, at) & 0x0F) * 4, be16(data, at + 2) or sent
    if byte(data, at) >> 4 != 4 or not 20 <= header_size <= size:
        return -MALFORMED_IP
    header.src_high = header.dst_high = 0
    header.src_low = IPV4_BASE | be32(data, at + 12)
    header.dst_low = IPV4_BASE | be32(data, at + 16)
    _begin(header, byte(data, at + 9), at, end, size)
    _consume(header, header_size)
    piece = be16(data, at + 6) & 0x3FFF
    if piece:
        return _fragment(data, header, be16(data, at + 4), (piece & 0x1FFF) * 8)
    return TRANSPORT


@inlined
def ipv6(data: Bytes, at: int, end: int, sent: int, header: Row) -> int:
    if at + 40 > end:
        return -TRUNCATED_IP
    if byte(data, at) >> 4 != 6:
        return -MALFORMED_IP
    header.src_high, header.src_low = be64(data, at + 8), be64(data, at + 16)
    header.dst_high, header.dst_low = be64(data, at + 24), be64(data, at + 32)
    size, protocol = 40 + be16(data, at + 4), byte(data, at + 6)
    is_unsized = size == 40 and protocol in (TCP, UDP, _HOP_BY_HOP)
    _begin(header, protocol, at, end, sent if is_unsized else size)
    _consume(header, 40)
    return TRANSPORT


@subroutine
def arp(data: Bytes, at: int, end: int, header: Row) -> int:
    """Only requests and replies about IPv4 addresses and six-byte hardware addresses."""
    if at + 28 > end:
        return link.CUT
    if be32(data, at + 2) == 0x08000604 and be16(data, at + 6) in (1, 2):
        header.kind, header.fragment, header.payload_offset = ARP, WHOLE, at
    return DONE


@inlined
def transport(data: Bytes, header: Row) -> int:
    if header.protocol == TCP:
        return _tcp(data, header)
    if header.protocol == UDP:
        return _udp(data, header)
    return _other_transport(data, header)


@inlined
def _begin(header: Row, protocol: int, at: int, end: int, size: int) -> None:
    header.kind, header.protocol, header.addressing = IP, protocol, NO_PORTS
    header.src_port = header.dst_port = header.flags = header.sequence = 0
    header.size = header.payload_size = size
    header.payload_offset, header.payload_length = at, min(end - at, size)
    if header.fragment == FIRST_FRAGMENT:
        header.fragment = FIRST_TUNNEL_FRAGMENT


@inlined
def _consume(header: Row, size: int) -> None:
    captured = min(size, header.payload_length)
    header.payload_offset += captured
    header.payload_length -= captured
    header.payload_size = max(0, header.payload_size - size)


@subroutine
def _fragment(data: Bytes, header: Row, identifier: int, position: int) -> int:
    if header.fragment == WHOLE:
        hosts = mix(mix(mix(header.src_high, 1), header.src_low), header.dst_high)
        header.datagram = mix(mix(hosts, header.dst_low), identifier << 8 | header.protocol)
        header.fragment = LATER_FRAGMENT if position else FIRST_FRAGMENT
    if header.protocol == TCP and 0 < position < 20:  # Scanners split the header to hide its flags.
        if position == 8 and header.payload_length >= 6:
            header.flags = byte(data, header.payload_offset + 5)
        _consume(header, 20 - position)
    return DONE if position else TRANSPORT


@inlined
def _ports(data: Bytes, header: Row, min_size: int) -> None:
    """Read the ports. A header cut by the snap length or by fragmentation is not malformed."""
    if header.payload_size < min_size and header.fragment == WHOLE:
        header.kind = MALFORMED_TRANSPORT
    if header.payload_length >= 4:
        header.src_port = be16(data, header.payload_offset)
        header.dst_port = be16(data, header.payload_offset + 2)
        header.addressing = PORTS


@inlined
def _tcp(data: Bytes, header: Row) -> int:
    at, size = header.payload_offset, 20
    _ports(data, header, size)
    if header.payload_length >= 14:
        header.sequence, header.flags = be32(data, at + 4), byte(data, at + 13)
        size = max(size, (byte(data, at + 12) >> 4) * 4)
    _consume(header, size)
    return DONE


@inlined
def _udp(data: Bytes, header: Row) -> int:
    _ports(data, header, 8)
    _consume(header, 8)
    if header.dst_port in _VXLAN_PORTS:
        return link.VXLAN
    if header.dst_port == _GENEVE_PORT:
        return link.GENEVE
    if header.dst_port == _VXLAN_GPE_PORT:
        return link.VXLAN_GPE
    if header.dst_port == _TZSP_PORT:
        return link.TZSP
    if header.dst_port == _GRE_PORT:
        return link.GRE
    if header.dst_port == _CAPWAP_PORT or header.src_port == _CAPWAP_PORT:
        return link.CAPWAP
    return link.GTP if header.dst_port == _GTP_PORT or header.src_port == _GTP_PORT else DONE


@subroutine
def _other_transport(data: Bytes, header: Row) -> int:
    protocol = header.protocol
    if protocol in (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _DESTINATION):
        return _extension(data, header)
    if protocol in (ICMP, ICMP6):
        _icmp(data, header)
    elif protocol in (SCTP, UDP_LITE):
        size = 12 if protocol == SCTP else 8
        _ports(data, header, size)
        _consume(header, size)
    elif protocol in (_IP_IN_IP, _IPV6_IN_IP):
        return link.ANY_IP
    return link.GRE if protocol == _GRE else link.MPLS if protocol == _MPLS_IN_IP else DONE


@subroutine
def _extension(data: Bytes, header: Row) -> int:
    at, kind = header.payload_offset, header.protocol
    is_ipv4 = header.src_high == 0 and header.src_low >> 32 == IPV4_BASE >> 32
    if header.payload_length < 8 or (is_ipv4 and kind != _AUTHENTICATION):
        return DONE
    header.protocol, units = byte(data, at), byte(data, at + 1)
    if kind != _FRAGMENT:
        _consume(header, 8 + units * (4 if kind == _AUTHENTICATION else 8))
        return TRANSPORT
    _consume(header, 8)
    piece = be16(data, at + 2) & 0xFFF9
    if piece:
        return _fragment(data, header, be32(data, at + 4), piece & 0xFFF8)
    return TRANSPORT


@subroutine
def _icmp(data: Bytes, header: Row) -> None:
    if header.payload_length >= 2:
        kind, code = byte(data, header.payload_offset), byte(data, header.payload_offset + 1)
        other = _ICMP_COUNTERPART[kind] if header.protocol == ICMP else _ICMP6_COUNTERPART[kind]
        header.src_port, header.dst_port = kind, ONE_WAY + code if other == ONE_WAY else other
        header.addressing, header.flags = ICMP_TYPES, code
    _consume(header, 8)
