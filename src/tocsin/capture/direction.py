"""Infer a flow's originator, where no handshake or request has shown it."""

from tocsin.capture.memory import clear_row
from tocsin.capture.packets import ACK, ICMP6, ICMP_TYPES, PORTS, RST, TCP
from tocsin.capture.services import UNLISTED, service_at
from tocsin.capture.shard import GUESSED, KNOWN, UNDECIDED
from tocsin.capture.wire import Row, mix
from tocsin.compilation import inlined, subroutine
from tocsin.records.address import IPV4_BASE

_MIN_CALLERS = 3
_DHCP_CLIENT_PORT, _FIRST_USER_PORT, _FIRST_EPHEMERAL_PORT = 68, 1024, 32768
_ICMP_ROUTER_SOLICITATION = 10  # Up to this type, a request has a higher number than its reply.


@inlined
def settle(flow: Row, opener: int) -> None:
    """Set the originator from a packet's content, unless it is already decided."""
    if flow.certainty == UNDECIDED and not _is_group(flow, opener):
        flow.opener, flow.certainty = opener, KNOWN


@subroutine
def guess(shard: Row, flow: Row) -> tuple[int, int]:
    """The originator's side, and whether that is KNOWN or GUESSED."""
    if _is_group(flow, 1):
        return 0, KNOWN
    if flow.addressing == ICMP_TYPES:
        return int(flow.packets[1] > 0 and _is_icmp_request(flow, 1)), KNOWN
    if flow.addressing != PORTS:
        return 0, GUESSED
    if flow.protocol == TCP:
        for side in range(2):
            if _is_probe(flow, side):
                return side, KNOWN
    if flow.port[0] == flow.port[1]:
        callers = _callers(shard, flow, 0)
        is_popular = callers >= max(_MIN_CALLERS, 2 * _callers(shard, flow, 1) + 1)
        return int(is_popular and flow.packets[1] > 0), GUESSED
    lead = _server_rank(flow, 0) - _server_rank(flow, 1)
    if flow.protocol != TCP:
        is_to_client = flow.port[1] >= _FIRST_USER_PORT or flow.port[1] == _DHCP_CLIENT_PORT
        return (1, GUESSED) if lead > 0 and is_to_client else (0, KNOWN)
    is_lone_reset = flow.packets[1] == 0 and flow.flags[0] & ~ACK == RST
    return int(lead > 0 or (lead == 0 and is_lone_reset)), GUESSED


@subroutine
def note_caller(shard: Row, flow: Row, side: int, clock: int) -> None:
    """For flows with equal ports, record each endpoint's peers: a server has many."""
    endpoint = _endpoint(shard, flow, 1 - side)
    callers = shard.callers[endpoint & (len(shard.callers) - 1)]
    if callers.endpoint != endpoint:
        clear_row(callers)
        callers.endpoint = endpoint
    peer = mix(flow.high[side], flow.low[side]) & (len(callers.since) - 1)
    callers.since[peer] = callers.since[peer] or clock


@subroutine
def _callers(shard: Row, flow: Row, side: int) -> int:
    """Count an endpoint's peers up to the flow's expiry, so that report time does not matter."""
    endpoint = _endpoint(shard, flow, side)
    callers = shard.callers[endpoint & (len(shard.callers) - 1)]
    count: int = 0
    for since in callers.since:
        count += 0 < since <= flow.seen + flow.idle_timeout
    return count if callers.endpoint == endpoint else 0


@subroutine
def _endpoint(shard: Row, flow: Row, side: int) -> int:
    """Hash an endpoint. The epoch changes only high bits, so earlier captures move no slot."""
    return mix(mix(flow.high[side], flow.port[side]), flow.low[side]) ^ int(shard.epoch) << 32


@subroutine
def _is_group(flow: Row, side: int) -> bool:
    """Whether a side is a multicast or broadcast address, which cannot be an originator."""
    high, low = flow.high[side], flow.low[side]
    return bool(high >> 56 == -1 or (high == 0 and IPV4_BASE | 224 << 24 <= low < 1 << 48))


@subroutine
def _is_icmp_request(flow: Row, side: int) -> bool:
    own, other = flow.port[side], flow.port[1 - side]
    is_odd_pair = flow.protocol != ICMP6 and max(own, other) <= _ICMP_ROUTER_SOLICITATION
    return bool(own > other if is_odd_pair else own < other)


@subroutine
def _is_probe(flow: Row, side: int) -> bool:
    """Whether a side sent a scan's empty segments: answered by RST, or unanswered without ACK."""
    own, other = flow.flags[side], flow.flags[1 - side]
    if flow.packets[side] == 0 or flow.payload[side] > 0 or own & RST:
        return False
    return bool(other & ~ACK == RST or (flow.packets[1 - side] == 0 and not own & ACK))


@subroutine
def _server_rank(flow: Row, side: int) -> int:
    port: int = flow.port[side]
    if service_at(flow.protocol, port) != UNLISTED:
        return 3
    if flow.protocol != TCP:  # Without a handshake to miss, the first packet is good evidence.
        return 0
    if port < _FIRST_USER_PORT:
        return 2
    return int(port < _FIRST_EPHEMERAL_PORT and flow.payload[0] + flow.payload[1] > 0)
