"""Classifies flows by `Outcome`.

Any field may be unknown, so the rules are in three-valued (Kleene) logic. A `Truth` has a bit for
"possibly" and one for "certainly", so that `&` and `|` work on it as they are.
"""

from tocsin.compilation import inlined, kernel
from tocsin.features.flow_arrays import FlowArrays, FlowSide, Outcome, OutcomeArrays
from tocsin.records.flow import PROTOCOLS, STATES, TcpFlag

Truth = int
NO, MAYBE, YES = 0b00, 0b01, 0b11

TCP, UDP, ICMP, ICMP6 = map(PROTOCOLS.index, ("tcp", "udp", "icmp", "icmp6"))
S0, SF, REJ, OTH = map(STATES.index, ("S0", "SF", "REJ", "OTH"))
FIN, SYN, RST, PSH, ACK, URG = map(int, TcpFlag)
(
    FAILED, REFUSED, EMPTY, DIALOGUE, UNSOLICITED, MIDSTREAM, HOLLOW, DOUBTFUL, ONE_WAY, TWO_WAY,
    SENT_DATA,
) = map(int, Outcome)  # fmt: skip

_MAX_EMPTY_PACKET = 80  # IPv6 and TCP headers with the usual options.
_MIN_EXCHANGE = 4  # Packets each way.
_MIN_PAYLOAD = 10  # Bytes. Less is what sequence numbers make of flags and keep-alives.
_ONE_WAY_RATIO = 1_000  # Of packets.


@inlined
def truth(condition: bool) -> Truth:
    return YES if condition else NO


@inlined
def if_known(value: int, condition: bool) -> Truth:
    return MAYBE if value < 0 else truth(condition)


@inlined
def negated(it: Truth) -> Truth:
    return MAYBE if it == MAYBE else it ^ YES


@inlined
def or_else(it: Truth, fallback: Truth) -> Truth:
    return fallback if it == MAYBE else it


@inlined
def side_at(side: FlowSide, row: int) -> FlowSide:
    return FlowSide(
        side.port[row], side.packets[row], side.bytes[row], side.payload[row], side.flags[row]
    )


@inlined
def sent_flag(side: FlowSide, flags: int) -> Truth:
    """Whether it sent any of them."""
    return if_known(side.flags, side.flags & flags != 0)


@inlined
def sent_any(side: FlowSide) -> Truth:
    amount = side.packets if side.packets >= 0 else side.bytes
    return if_known(amount, amount > 0)


@inlined
def _packet_count(side: FlowSide, other: FlowSide, total: int) -> int:
    if side.packets >= 0:
        return int(side.packets)
    if sent_any(side) == NO:
        return 0
    if total < 0:
        return 1 if sent_any(side) == YES else 0
    return (total + 1) // 2 if sent_any(other) == YES else total


@inlined
def _sent_data(side: FlowSide, count: int, state: int, went_on: bool) -> bool:
    """Whether a side of a TCP flow sent more than headers."""
    pushed = sent_flag(side, PSH) & negated(sent_flag(side, URG))  # Not an Xmas probe.
    likely = pushed | if_known(side.bytes, side.bytes > _MAX_EMPTY_PACKET * count)
    # Zeek derives payload from sequence numbers, so reports some where packets had none.
    has_payload = if_known(side.payload, side.payload > min(count, _MIN_PAYLOAD))
    measured = has_payload & (likely | if_known(state, state == SF))
    # Without flags, short messages show only in more packets than opening and closing take.
    return or_else(measured, or_else(likely, truth(went_on))) & sent_any(side) == YES


@inlined
def _tcp_outcome(src: FlowSide, dst: FlowSide, src_count: int, dst_count: int, state: int) -> int:
    src_sent, dst_sent = sent_any(src), sent_any(dst)
    went_on = min(src_count, dst_count) >= _MIN_EXCHANGE
    src_data = _sent_data(src, src_count, state, went_on)
    dst_data = _sent_data(dst, dst_count, state, went_on)
    only_reset = sent_flag(dst, RST) & negated(sent_flag(dst, SYN | FIN))
    # Data on a SYN, or on a segment that drew a bare reset, was never part of a connection.
    is_padding = negated(sent_flag(src, ACK)) | (only_reset & negated(sent_flag(dst, ACK))) == YES
    has_data = dst_data or (src_data and not is_padding)
    empty = not has_data and (src_sent != MAYBE or state in (S0, REJ))
    refused = empty and (state == REJ or only_reset == YES) and src_sent != NO
    failed = refused or (empty and _is_unanswered(dst, state))
    unsolicited = _is_unsolicited(src, dst)
    opened = or_else(sent_flag(src, SYN) | sent_flag(dst, SYN), if_known(state, state != OTH))
    midstream = opened == NO
    hollow = empty and (not midstream or refused or src_sent & dst_sent != YES)
    # A client that completed the handshake was answered, even if the sensor does not see that way.
    shook_hands = sent_flag(src, SYN) & sent_flag(src, ACK) == YES
    half_seen = shook_hands and src_data and dst_sent == NO and src_count >= _MIN_EXCHANGE
    dialogue = (dst_data and (src_data or unsolicited)) or half_seen
    only_acknowledged = (
        sent_flag(src, SYN | FIN | PSH) != YES
        and sent_flag(dst, ACK) & negated(sent_flag(dst, RST | PSH)) == YES
    )
    return (
        FAILED * failed
        | REFUSED * refused
        | EMPTY * empty
        | DIALOGUE * dialogue
        | MIDSTREAM * midstream
        | HOLLOW * hollow
        | DOUBTFUL * (unsolicited and empty and only_acknowledged)
        | SENT_DATA * src_data
    )


@inlined
def _is_unanswered(dst: FlowSide, state: int) -> bool:
    return or_else(negated(sent_any(dst)), truth(state == S0)) == YES


@inlined
def _is_unsolicited(src: FlowSide, dst: FlowSide) -> bool:
    # The target of a reflected flood resets the SYN-ACKs that it never asked for.
    disowned = src.flags | ACK == RST | ACK and sent_flag(dst, SYN) == YES
    return (sent_any(src) == NO or disowned) and sent_any(dst) == YES


@kernel
def classify(flows: FlowArrays, outcomes: OutcomeArrays) -> None:
    for row in range(len(flows.start)):
        src, dst, state = side_at(flows.src, row), side_at(flows.dst, row), flows.state[row]
        src_count = _packet_count(src, dst, flows.packets[row])
        dst_count = _packet_count(dst, src, flows.packets[row])
        two_way = sent_any(src) & sent_any(dst) == YES
        one_way = sent_any(src) == NO or (
            sent_any(src) == YES and dst_count * _ONE_WAY_RATIO <= src_count
        )
        bits = TWO_WAY * two_way | ONE_WAY * one_way | UNSOLICITED * _is_unsolicited(src, dst)
        if flows.protocol[row] == TCP:
            bits |= _tcp_outcome(src, dst, src_count, dst_count, state)
        else:
            bits |= FAILED * _is_unanswered(dst, state) | DIALOGUE * two_way
        outcomes.bits[row] = bits
        outcomes.src_count[row], outcomes.dst_count[row] = src_count, dst_count
