"""What each flow weighs as pressure on its target."""

import numpy as np
from numpy.typing import NDArray

from tocsin.compilation import inlined, kernel
from tocsin.features.flow_arrays import MIN_ECHOES, FlowArrays, FlowSide, OutcomeArrays
from tocsin.features.outcome_kernels import (
    ACK,
    EMPTY,
    HOLLOW,
    ICMP,
    ICMP6,
    NO,
    ONE_WAY,
    S0,
    SYN,
    TCP,
    UDP,
    UNSOLICITED,
    YES,
    or_else,
    sent_flag,
    side_at,
    truth,
)
from tocsin.records.flow import PROTOCOLS

_ARP = PROTOCOLS.index("arp")
_TCP_RETRIES, _MIN_STREAM, _MAX_PINGS = 6, 500, 10  # Packets.
# What one packet a second weighs. Media streams are fast and one-way; pings never are, nor are
# datagrams to a service's port.
_DATAGRAM, _REPLY, _TO_SERVICE, _PING = 0.5, 0.05, 5.0, 12.5
# Large replies from these count one by one. Others weigh by size, but it takes many reflectors.
_AMPLIFIER_PORTS = (17, 19, 53, 111, 123, 389, 1900, 3702, 11211)
_BYTES_PER_UNIT, _MAX_PER_REFLECTOR = 300, 25
_QUIC_PORT, _MIN_QUIC_ACK, _MAX_QUIC_ACK = 443, 50, 120
_MAX_TUNNEL_RATE = 200  # Pings a second, unless their echoes carry something else.
_MAX_PER_SAMPLE, _LARGE_REPLY = 10, 400


@inlined
def _is_ping_tunnel(src: FlowSide, dst: FlowSide, echo_data: int, is_slow: bool) -> bool:
    """Whether the pings' content keeps changing, and they are slow or unlike their echoes."""
    if src.bytes < 0 or echo_data * 4 <= src.bytes:
        return False
    if is_slow or src.packets <= 0 or dst.packets < MIN_ECHOES or dst.bytes < 0:
        return is_slow
    ping, echo = src.bytes / src.packets, dst.bytes / dst.packets
    return bool(abs(ping - echo) > 0.1 * ping)


@inlined
def _datagram_weight(
    sender: FlowSide, sent: int, port: int, seconds: float, is_udp: bool, unsolicited: bool
) -> float:
    """`port` is the destination's. Fragments show none."""
    rate = sent / max(seconds, 1)
    by_size = min(max(sender.bytes, 0) / _BYTES_PER_UNIT, _MAX_PER_REFLECTOR)
    from_amplifier = port < 0 or (unsolicited and port in _AMPLIFIER_PORTS)
    if is_udp and from_amplifier and sender.bytes > _LARGE_REPLY * sent:
        return float(max(sent / max(seconds / 60, 1), by_size))
    if is_udp and _is_reply(sender, unsolicited):
        return float(max(rate * _REPLY, by_size))
    if is_udp and 0 <= port < 1024 and port != _QUIC_PORT and sent >= _MIN_STREAM:
        return rate * _TO_SERVICE
    is_quic_acks = port == _QUIC_PORT and _MIN_QUIC_ACK <= sender.bytes / sent <= _MAX_QUIC_ACK
    return rate * (_REPLY if unsolicited or is_quic_acks else _DATAGRAM)


@inlined
def _is_reply(sender: FlowSide, unsolicited: bool) -> bool:
    """Of a datagram. One without a port is a fragment."""
    return bool((unsolicited or sender.port < 1024) and sender.port != _QUIC_PORT)


@kernel
def weigh(
    flows: FlowArrays,
    outcomes: OutcomeArrays,
    pressure: NDArray[np.int64],
    by_silence: NDArray[np.bool_],
    minute: NDArray[np.int32],
) -> None:
    for row in range(len(flows.start)):
        src, dst, bits = side_at(flows.src, row), side_at(flows.dst, row), outcomes.bits[row]
        protocol, state, seconds = flows.protocol[row], flows.state[row], flows.duration[row]
        is_tcp, is_udp, is_icmp = protocol == TCP, protocol == UDP, protocol in (ICMP, ICMP6)
        unsolicited, empty = bits & UNSOLICITED != 0, bits & EMPTY != 0
        one_way = bits & ONE_WAY != 0
        # Where only replies were seen, the destination is the one that sent.
        sender = dst if unsolicited else src
        sent = outcomes.dst_count[row] if unsolicited else outcomes.src_count[row]

        is_slow = outcomes.src_count[row] < _MAX_TUNNEL_RATE * max(seconds, 1)
        is_tunnel = _is_ping_tunnel(src, dst, flows.echo_data[row], is_slow)
        no_exchange = bits & HOLLOW != 0 or (is_icmp and not is_tunnel)
        # After a handshake, silence is the sensor's: it does not see the other direction.
        was_answered = is_tcp and (unsolicited or sent_flag(src, SYN) & sent_flag(src, ACK) == YES)
        by_silence[row] = one_way and not (no_exchange or empty or is_tunnel or was_answered)
        minute[row], pressure[row] = flows.start[row] // 60_000_000, 0
        if protocol == _ARP or not (no_exchange or by_silence[row]):
            continue
        # In a sample every packet looks unanswered, so only those that are odd in themselves count.
        is_sampled = flows.sampling_rate[row] > 1
        is_large_reply = _is_reply(sender, unsolicited) and sender.bytes > _LARGE_REPLY * sent
        if is_sampled and not (is_icmp or (is_tcp and state == S0) or (is_udp and is_large_reply)):
            continue

        acks = or_else(sent_flag(src, ACK) | sent_flag(dst, ACK), truth(state != S0))
        if is_tcp and one_way and acks != NO:
            weight = 1.0  # One direction of a transfer is a long run of ACKs, however fast.
        elif empty:
            weight = (sent - _TCP_RETRIES) / max(seconds / 60, 1)
        elif is_icmp and sent > _MAX_PINGS:
            weight = min(
                sent / max(seconds, 1) * _PING, 2 * sent
            )  # A traceroute is fast but short.
        else:
            weight = _datagram_weight(sender, sent, dst.port, seconds, is_udp, unsolicited)
        pressure[row] = max(min(weight, _MAX_PER_SAMPLE) if is_sampled else weight, 1)
