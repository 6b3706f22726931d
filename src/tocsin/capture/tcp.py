"""What TCP's flags say about a connection. States are named, and decided, as in Zeek."""

from tocsin.capture.packets import ACK, FIN, RST, SYN
from tocsin.capture.shard import KNOWN, UNDECIDED
from tocsin.capture.wire import SECOND, Row
from tocsin.compilation import inlined, subroutine
from tocsin.records.flow import STATES

(S0, S1, SF, REJ, S2, S3, RSTO, RSTR, RSTOS0, RSTRH, SH, SHR, OTH) = range(len(STATES))

# Idle timeouts.
ESTABLISHED_IDLE = 300 * SECOND
OPENING_IDLE = 35 * SECOND  # SYNs are repeated after up to 32 s.
CLOSED_IDLE = 60 * SECOND  # Stragglers come for as long as an endpoint stays in TIME-WAIT.
REFUSED_IDLE = 10 * SECOND
ATTEMPT = 5 * SECOND  # After this, Zeek gives up on an opening that it saw no answer to.


@inlined
def note_flags(flow: Row, side: int, header: Row) -> None:
    """In the history, ACK stands for a segment that goes beyond opening or refusing."""
    flow.flags[side] |= header.flags
    events = header.flags & (FIN | SYN | RST if header.flags & (SYN | RST) else FIN | ACK)
    if events & ~flow.history[side] and not flow.history[0] & flow.history[1] & FIN:
        if events & SYN:
            _note_syn(flow, side, header)
        flow.history[side] |= events
        flow.idle_timeout = _idle_timeout(flow)


@inlined
def _note_syn(flow: Row, side: int, header: Row) -> None:
    flow.first_sequence[side] = header.sequence
    if not flow.is_sequenced[side]:
        flow.next_sequence[side], flow.is_sequenced[side] = header.sequence + 1, True
    if flow.certainty == UNDECIDED:
        flow.opener, flow.certainty = 1 - side if header.flags & ACK else side, KNOWN


@inlined
def _idle_timeout(flow: Row) -> int:
    if is_closed(flow):
        return CLOSED_IDLE if (flow.history[0] | flow.history[1]) & ACK else REFUSED_IDLE
    return OPENING_IDLE if is_opening(flow) else ESTABLISHED_IDLE


@inlined
def is_closed(flow: Row) -> bool:
    return bool(
        (flow.history[0] | flow.history[1]) & RST or flow.history[0] & flow.history[1] & FIN
    )


@inlined
def is_opening(flow: Row) -> bool:
    return bool(flow.history[0] | flow.history[1] == SYN)


@subroutine
def starts_anew(flow: Row, side: int, header: Row) -> bool:
    """Whether a packet with SYN belongs to another connection on the same ports."""
    own, other = flow.history[side], flow.history[1 - side]
    is_repeat = own & SYN != 0 and header.sequence == flow.first_sequence[side]
    if header.flags & ACK:
        return is_closed(flow) and not is_repeat and (own & SYN != 0 or not other & SYN)
    if is_closed(flow):
        return True
    if own & SYN:
        return not is_repeat
    # The answer may have been stored first. Anything else is left from an earlier connection.
    return bool(flow.payload[side] > 0 if other & SYN else own | other != 0)


@inlined
def outlasts_attempt(flow: Row, side: int, header: Row) -> bool:
    """Whether the originator continues without a captured answer, as in a one-sided capture."""
    return bool(
        flow.packets[1 - side] == 0
        and flow.history[side] & (SYN | FIN | RST) == SYN
        and flow.opener == side
        and not header.flags & SYN
        and header.time - flow.first > ATTEMPT
    )


@inlined
def state(flow: Row, opener: int) -> int:
    src, dst = flow.history[opener], flow.history[1 - opener]
    src_spoke = flow.packets[opener] > 0 or src != 0
    src_is_active = src & (SYN | FIN | RST) != 0 or (dst & SYN != 0 and src_spoke)
    dst_is_active = dst & (SYN | FIN | RST) != 0
    if dst & RST:
        is_empty = flow.payload[0] + flow.payload[1] == 0
        if (src & (SYN | FIN | RST) == SYN and not dst & SYN) or (src & RST and is_empty):
            return REJ
        return RSTR if src_is_active else RSTRH
    if src & RST:
        if dst_is_active:
            return RSTO
        return RSTOS0 if src == SYN | RST and flow.packets[1 - opener] == 0 else OTH
    if src & FIN:
        return SF if dst & FIN else S2 if dst_is_active else SH
    if dst & FIN:
        return S3 if src_is_active else SHR
    if dst & SYN:
        return S1 if src_spoke else OTH
    return S0 if src & SYN and flow.packets[1 - opener] == 0 else OTH
