"""Protocol-independent payload statistics: the first sizes, entropy, and gaps between bursts."""

import numpy as np

from tocsin.capture.packets import SYN
from tocsin.capture.shard import FIRST_PAYLOADS, FULL_ENTROPY
from tocsin.capture.streams.state import OPENING_BYTES
from tocsin.capture.wire import SECOND, Bytes, Row, byte
from tocsin.compilation import inlined, subroutine

BURST_SILENCE = SECOND // 2
_MAX_SIZE = (1 << 15) - 1
_MAX_REWIND = 1 << 24

_COUNTS = np.arange(OPENING_BYTES + 1)
_N_LOG_N = _COUNTS * np.log2(np.maximum(_COUNTS, 1))
# The increase in n log n when a byte's count grows by 1, in fixed point for speed.
_UNIT = 1 << 20
_GAINS = np.round(np.diff(_N_LOG_N) * _UNIT).astype(np.int64)
_IS_TEXT = np.array([0x20 <= it < 0x7F or it in b"\t\n\r" for it in range(256)], np.int8)


@inlined
def note_segment(flow: Row, side: int, header: Row) -> None:
    """Count a TCP segment's payload, unless it is a retransmission or a keep-alive."""
    after = header.sequence + (header.flags & SYN != 0) + header.payload_size
    ahead = np.int32(after - flow.next_sequence[side])
    if flow.is_sequenced[side] and -_MAX_REWIND < ahead <= 0:
        return
    if header.payload_size > (0 if flow.is_sequenced[side] else 1):
        note_payload(flow, side, header)
    flow.next_sequence[side], flow.is_sequenced[side] = after, True


@inlined
def note_payload(flow: Row, side: int, header: Row) -> None:
    shape = flow.shape
    if shape.sizes[FIRST_PAYLOADS - 1] == 0:
        count = 0
        while shape.sizes[count]:
            count += 1
        shape.sizes[count] = min(header.payload_size, _MAX_SIZE) * (1 - 2 * side)
    if header.time - shape.last_payload >= BURST_SILENCE or shape.bursts == 0:
        if shape.bursts:  # Welford's update.
            gap = (header.time - shape.last_burst) / SECOND
            deviation = gap - shape.gap_mean
            shape.gap_mean += deviation / shape.bursts
            shape.gap_spread += deviation * (gap - shape.gap_mean)
        shape.bursts, shape.last_burst = shape.bursts + 1, header.time
    shape.last_payload = max(shape.last_payload, header.time)


@subroutine
def measure(shard: Row, flow: Row, side: int, data: Bytes, start: int, end: int) -> None:
    """Record the entropy of a side's first bytes, as a fraction of the maximum for their count."""
    length, counts = min(end - start, OPENING_BYTES), shard.histogram
    repeats = text = 0
    for at in range(start, start + length):
        value = byte(data, at)
        repeats += _GAINS[counts[np.uintp(value)]]
        text += _IS_TEXT[np.uintp(value)]
        counts[np.uintp(value)] += 1
    counts[:] = 0
    flow.shape.measured[side], flow.shape.printable[side] = length, text
    if length > 1:
        entropy = max(1 - repeats / (_UNIT * _N_LOG_N[length]), 0.0)
        flow.shape.entropy[side] = round(entropy * FULL_ENTROPY)
