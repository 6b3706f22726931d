"""Detect a TCP connection's protocol or a change of it, and resynchronise after a gap."""

from tocsin.capture.memory import read_only
from tocsin.capture.packets import SYN
from tocsin.capture.streams import buffers, http, naming
from tocsin.capture.streams.rules import (
    CLIENT,
    EITHER,
    HTTP,
    LINES,
    MAX_PATTERN,
    NO_MATCH,
    SEGMENTS,
    SSH,
    TLS,
    match,
)
from tocsin.capture.streams.state import DONE, NO_FLOW, SEARCH, SIZES, START
from tocsin.capture.wire import Bytes, Row, wide
from tocsin.compilation import inlined, subroutine

# Segments of one side in which a protocol is looked for.
MAX_SEGMENTS = 16
MAX_SEGMENTS_MID_STREAM = 256

# Where a message was found to start.
NOWHERE, IN_SEGMENT, IN_OPENING = range(3)

Span = tuple[int, int, int]  # A start, the end of what was captured, and the size as sent.


@subroutine
def examine(
    shard: Row, rules: Row, stream: Row, side: int, data: Bytes, span: Span, ahead: int
) -> int:
    """Look at a segment, which starts `ahead` bytes after the last one that was read."""
    half, has_flow = stream.halves[side], stream.slot != NO_FLOW
    protocol, is_early = rules.protocols[stream.template.protocol], half.segments <= MAX_SEGMENTS
    if half.step == DONE:
        return NOWHERE
    if stream.template.protocol == 0:
        return _identify(shard, rules, stream, side, data, span) if has_flow else NOWHERE
    if has_flow and is_early and ahead == 0 and (protocol.framing != HTTP or half.step == SEARCH):
        number = match(rules, protocol.followers, _ports(stream), data, span)
        if number != NO_MATCH:
            _adopt(shard, rules, stream, side, number)
            return IN_SEGMENT
    if half.step != SEARCH:
        return NOWHERE
    is_wanted = half.count < protocol.max_messages[0 if side == stream.client else 1]
    if not is_early and (not is_wanted or protocol.framing == TLS):
        half.step = DONE
    elif is_wanted and (ahead == 0 or protocol.is_marked):
        return _resume(shard, rules, stream, side, data, span)
    return NOWHERE


@inlined
def _ports(stream: Row) -> tuple[int, int]:
    return wide(stream.template.src_port), wide(stream.template.dst_port)


@subroutine
def _identify(shard: Row, rules: Row, stream: Row, side: int, data: Bytes, span: Span) -> int:
    half, flow = stream.halves[side], shard.flows[stream.slot]
    is_opening = half.segments == 1 and not half.after_gap
    candidates = rules.tcp_opening if is_opening else rules.tcp_later
    number, found = _search(rules, candidates, stream, half, data, span)
    if found:
        _adopt(shard, rules, stream, side, number)
    elif half.segments >= (MAX_SEGMENTS if flow.history[side] & SYN else MAX_SEGMENTS_MID_STREAM):
        half.step = DONE
    return found


@subroutine
def _search(
    rules: Row, candidates: Row, stream: Row, half: Row, data: Bytes, span: Span
) -> tuple[int, int]:
    """A signature, and where it starts. One that opens a side may be cut into several segments."""
    start, end, size = span
    earlier = half.passed
    is_unread = half.count == 0 and not half.after_gap
    if is_unread and 0 < earlier < min(MAX_PATTERN, half.opening_length):
        opening = 0, wide(half.opening_length), earlier + size
        wider = rules.tcp_opening if stream.template.protocol == 0 else candidates
        number = match(rules, wider, _ports(stream), read_only(half.opening[:]), opening)
        if number != NO_MATCH:
            return number, IN_OPENING
    number = match(rules, candidates, _ports(stream), data, span)
    if number == NO_MATCH:
        return number, NOWHERE
    signature = rules.signatures[number]
    if rules.protocols[signature.protocol].framing == HTTP and signature.sender == CLIENT:
        return number, NOWHERE if http.is_other_protocol(data, start, end) else IN_SEGMENT
    return number, IN_SEGMENT


@subroutine
def _resume(shard: Row, rules: Row, stream: Row, side: int, data: Bytes, span: Span) -> int:
    """Go on with a protocol that is known, if a message of it starts here."""
    half = stream.halves[side]
    protocol, found = rules.protocols[stream.template.protocol], IN_SEGMENT
    if protocol.framing == SSH and half.count:
        half.step = SIZES
        return found
    if protocol.framing not in (LINES, SEGMENTS):
        number, found = _search(rules, protocol.own, stream, half, data, span)
        sender = rules.signatures[max(number, 0)].sender
        if not found or (sender != EITHER and (sender == CLIENT) != (side == stream.client)):
            return NOWHERE
    buffers.end_body(shard.streams, rules, stream, side)
    half.step = START
    return found


@subroutine
def _adopt(shard: Row, rules: Row, stream: Row, side: int, number: int) -> None:
    """Start the protocol of a signature, at the segment that matched it."""
    flow, before = shard.flows[stream.slot], wide(stream.template.protocol)
    if before:
        buffers.end_protocol(shard.streams, rules, stream)
    stream.client = naming.note_signature(shard, rules, flow, side, number, before)
    naming.address(stream.template, flow, wide(stream.client))
    stream.template.protocol = rules.signatures[number].protocol
    protocol, other = rules.protocols[stream.template.protocol], stream.halves[1 - side]
    is_framed = protocol.max_messages[0] > 0
    stream.halves[side].step = START if is_framed else SEARCH
    if not flow.is_read[1 - side]:
        is_at_start = other.segments == 0 and not protocol.is_marked
        other.step = START if is_framed and is_at_start else SEARCH
