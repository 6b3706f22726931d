"""Decodes the datagrams in which hosts give out addresses, or answer for names."""

from tocsin.capture.payloads.dns import copy_name, decode_netbios, skip_name
from tocsin.capture.protocols import fields
from tocsin.capture.protocols.fields import Output, be16, be32, be64, byte
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.compilation import kernel, subroutine
from tocsin.records.address import IPV4_BASE

PROTOCOLS = ("dhcp", "dhcpv6", "ndp", "nbns", "llmnr", "mdns")
DHCP, DHCPV6, NDP, NBNS, LLMNR, MDNS = range(len(PROTOCOLS))
MESSAGES = ("offer", "ack", "request", "router", "answer", "registration", "group", "status")
_OFFER, _ACK, _REQUEST, _ROUTER, _ANSWER, _REGISTRATION, _GROUP, _STATUS = range(len(MESSAGES))
ADDRESSES = ("address", "router", "resolver", "server")  # All zero if there is none.
UNKNOWN = -1
ROW = fields.row_type(
    "kind",
    "mac",
    "lifetime",
    *(f"{name}_{word}" for name in ADDRESSES for word in ("high", "low")),
    texts=("name",),
)

_DHCP_COOKIE, _DHCP_OPTIONS = 0x63825363, 240
_A, _AAAA, _NETBIOS_ADDRESSES, _NETBIOS_STATUS = 1, 28, 32, 33
_NETBIOS_SUFFIX = 44  # The letter for the low half of the last byte of the question's name.
_NETBIOS_CLAIMS = (5, 8, 9, 15)  # Operations: register, refresh (two numbers), and multihomed.
_NAME_ROOM = 257


@kernel
def decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        message, protocol = data[span.start : span.end], span.variant
        if protocol == DHCP:
            is_sound = _read_dhcp(message, out)
        elif protocol == DHCPV6:
            is_sound = _read_dhcpv6(message, out)
        elif protocol == NDP:
            is_sound = _read_router_advert(message, out)
        else:
            is_sound = _read_answers(message, protocol, out)
        span.malformed = not is_sound


@subroutine
def _new_row(kind: int, out: Output) -> Row:
    row = fields.new_row(out)
    row.kind, row.lifetime = kind, UNKNOWN
    return row


@subroutine
def _ipv4(message: Bytes, at: int) -> int:
    return IPV4_BASE | be32(message, at) if be32(message, at) else 0


@subroutine
def _mac(message: Bytes, at: int) -> int:
    return be16(message, at) << 32 | be32(message, at + 2)


@subroutine
def _dhcp_option(message: Bytes, wanted: int, min_size: int) -> int:
    """Where its value lies. If it is absent, beyond the message, which reads as zeros."""
    at = _DHCP_OPTIONS
    while at + 2 <= len(message) and byte(message, at) != 255:
        size = byte(message, at + 1)
        if byte(message, at) == wanted and size >= min_size and at + 2 + size <= len(message):
            return at + 2
        at += 2 + size if byte(message, at) else 1
    return len(message) + 1


@subroutine
def _read_dhcp(message: Bytes, out: Output) -> bool:
    if be32(message, _DHCP_OPTIONS - 4) != _DHCP_COOKIE:
        return len(message) >= _DHCP_OPTIONS  # Plain BOOTP.
    step = byte(message, _dhcp_option(message, 53, 1))
    if step not in (2, 3, 5, 8):  # Offer, request, acknowledgement and inform.
        return True
    row = _new_row(_OFFER if step == 2 else _ACK if step == 5 else _REQUEST, out)
    requested = _ipv4(message, _dhcp_option(message, 50, 4))
    row.address_low = _ipv4(message, 16) or _ipv4(message, 12) or requested
    row.mac = _mac(message, 28) if byte(message, 2) == 6 else 0
    row.router_low = _ipv4(message, _dhcp_option(message, 3, 4))
    row.resolver_low = _ipv4(message, _dhcp_option(message, 6, 4))
    row.server_low = _ipv4(message, _dhcp_option(message, 54, 4))
    name, lease = _dhcp_option(message, 12, 1), _dhcp_option(message, 51, 4)
    if name < len(message):
        row.name = fields.string(out, message, name, name + byte(message, name - 1), 1)
    if lease < len(message):
        row.lifetime = be32(message, lease)
    return True


@subroutine
def _read_dhcpv6(message: Bytes, out: Output) -> bool:
    if byte(message, 0) not in (2, 7):  # Advertise and reply.
        return len(message) >= 4
    row, at = _new_row(_OFFER if byte(message, 0) == 2 else _ACK, out), 4
    while at + 4 <= len(message):
        option, size, at = be16(message, at), be16(message, at + 2), at + 4
        if at + size > len(message):
            return False
        if option == 3 and size >= 12:  # An association, whose own options follow its timers.
            size = 12
        elif option == 5 and size >= 24:
            row.address_high, row.address_low = be64(message, at), be64(message, at + 8)
            row.lifetime = be32(message, at + 20)
        elif option == 23 and size >= 16:
            row.resolver_high, row.resolver_low = be64(message, at), be64(message, at + 8)
        elif option == 1 and (be16(message, at), size) in ((1, 14), (3, 10)):
            row.mac = _mac(message, at + size - 6)  # These two kinds of client ID end in one.
        at += size
    return True


@subroutine
def _read_router_advert(message: Bytes, out: Output) -> bool:
    if len(message) < 16:
        return False
    row, at = _new_row(_ROUTER, out), 16
    row.lifetime = be16(message, 6)
    while at + 8 <= len(message):
        option, size = byte(message, at), 8 * byte(message, at + 1)
        if not size or at + size > len(message):
            return False
        if option == 1:
            row.mac = _mac(message, at + 2)
        elif option == 25 and size >= 24 and not row.resolver_high:
            row.resolver_high, row.resolver_low = be64(message, at + 8), be64(message, at + 16)
        at += size
    return True


@subroutine
def _read_answers(message: Bytes, protocol: int, out: Output) -> bool:
    is_response, operation = byte(message, 2) >> 7, byte(message, 2) >> 3 & 15
    is_answer = is_response and operation == 0 and not byte(message, 3) & 15
    if not is_answer and (is_response or protocol != NBNS or operation not in _NETBIOS_CLAIMS):
        return len(message) >= 12
    at, end = 12, len(message)
    for _ in range(be16(message, 4)):
        at = skip_name(message, at, end) + 4
        if at > end:
            return False
    for _ in range(be16(message, 6) + be16(message, 8) + be16(message, 10)):
        name_at, at = at, skip_name(message, at, end) + 10
        record, size = be16(message, at - 10), be16(message, at - 2)
        if at + size > end:
            return False
        if protocol == NBNS and record == _NETBIOS_STATUS and is_answer:
            _read_node_status(message[at : at + size], out)
        if protocol == NBNS:  # Each of its addresses follows two bytes of flags.
            count, step = size // 6 if record == _NETBIOS_ADDRESSES else 0, 6
        else:
            count, step = int((record, size) in ((_A, 4), (_AAAA, 16))), size
        name = _name(message, name_at, protocol, out) if count else UNKNOWN
        if name == 0:
            return False
        for number in range(1, count + 1):
            is_own = _is_own_name(byte(message, _NETBIOS_SUFFIX) - 1 & 15, byte(message, at))
            row = _new_row(_ANSWER if is_answer else _REGISTRATION if is_own else _GROUP, out)
            row.name, row.lifetime = name, be32(message, at - 6)
            if step == 16:
                row.address_high, row.address_low = be64(message, at), be64(message, at + 8)
            else:
                row.address_low = _ipv4(message, at + number * step - 4)
        at += size
    return at <= end


@subroutine
def _is_own_name(suffix: int, flags: int) -> bool:
    """Unique, and a workstation's (0x00) or a server's (0x20). Others name a domain or a user."""
    return suffix & 0xDF == 0 and flags & 0x80 == 0


@subroutine
def _read_node_status(names: Bytes, out: Output) -> None:
    """RFC 1002, 4.2.18: a count, then 15 characters, a suffix and two bytes of flags for each."""
    for at in range(1, min(1 + 18 * byte(names, 0), len(names) - 17), 18):
        if _is_own_name(byte(names, at + 15), byte(names, at + 16)):
            end = at + 15
            while end > at and byte(names, end - 1) <= 0x20:
                end -= 1
            _new_row(_STATUS, out).name = fields.string(out, names, at, end, 1)
            return


@subroutine
def _name(message: Bytes, at: int, protocol: int, out: Output) -> int:
    start, length = fields.mark(out), _NAME_ROOM
    if start + _NAME_ROOM <= len(out.text):
        length = copy_name(message, at, (0, len(message)), out.text[start:])
        if length < 0:
            return 0
        if protocol == NBNS and length >= 32:
            length = decode_netbios(out.text[start:])
    out.counts[fields.TEXT_USED] += length
    return fields.since(out, start)
