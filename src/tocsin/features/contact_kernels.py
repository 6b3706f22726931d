"""The values that each flow gives to its row of contacts."""

import math

import numpy as np
from numpy.typing import NDArray

from tocsin.compilation import inlined, kernel
from tocsin.features.contact_traits import BULKY_SIZE, SIZE_STEPS, ContactValues, Trait
from tocsin.features.flow_arrays import FlowArrays, FlowSide, OutcomeArrays
from tocsin.features.outcome_kernels import (
    DIALOGUE,
    DOUBTFUL,
    EMPTY,
    FAILED,
    HOLLOW,
    ICMP,
    ICMP6,
    MIDSTREAM,
    ONE_WAY,
    REFUSED,
    RST,
    TCP,
    UNSOLICITED,
    YES,
    sent_any,
    sent_flag,
    side_at,
)

_MIN_LINGERING_SECONDS, _MAX_LINGERING_BYTES = 20, 4_000
# Bytes that are no real answer. A slow reader with the smallest window that Linux has gets 1,152.
_REFUSAL, _TLS_GREETING, _TLS_PORTS = 1_200, 8_000, (443, 8443)
_MAX_PROBE_PACKETS = 30
_HEADER_BYTES = 52  # IPv4 and TCP with timestamps.


@inlined
def _payload(side: FlowSide, count: int) -> int:
    return int(side.payload if side.payload >= 0 else max(side.bytes, 0) - _HEADER_BYTES * count)


@kernel
def measure(
    flows: FlowArrays, outcomes: OutcomeArrays, is_login: NDArray[np.bool_], values: ContactValues
) -> None:
    for row in range(len(flows.start)):
        src, dst, bits = side_at(flows.src, row), side_at(flows.dst, row), outcomes.bits[row]
        src_count, protocol = outcomes.src_count[row], flows.protocol[row]
        failed, empty, dialogue = bits & FAILED != 0, bits & EMPTY != 0, bits & DIALOGUE != 0
        unsolicited, midstream = bits & UNSOLICITED != 0, bits & MIDSTREAM != 0
        size = 0
        if dialogue:
            size = int(math.log2(max(src.bytes, 0) + max(dst.bytes, 0) + 1) * SIZE_STEPS)
        # A port that opens and is dropped at once was probed too; an old connection's tail was not.
        # Where only replies are seen, a reset is all that shows of a probe.
        dropped = empty and (not midstream or (unsolicited and sent_flag(dst, RST) == YES))
        # Held open for long with hardly anything said, and no answer given.
        lingering = (
            flows.duration[row] >= _MIN_LINGERING_SECONDS
            and protocol == TCP
            and not (failed or midstream)
            and sent_any(dst) == YES
            and _payload(src, src_count) < _MAX_LINGERING_BYTES
            and _payload(dst, outcomes.dst_count[row])
            < (_TLS_GREETING if dst.port in _TLS_PORTS else _REFUSAL)
        )
        values.traits[row] = (
            Trait.FAILED * failed
            | Trait.REFUSED * (bits & REFUSED != 0)
            | Trait.EMPTY * empty
            | Trait.DIALOGUE * dialogue
            | Trait.LOGIN * (dialogue and is_login[row])
            | Trait.UNSOLICITED * unsolicited
            | Trait.MIDSTREAM * midstream
            | Trait.PROBE * ((failed or dropped) and src_count <= _MAX_PROBE_PACKETS)
            | Trait.NO_EXCHANGE * (bits & (HOLLOW | ONE_WAY) != 0 or protocol in (ICMP, ICMP6))
            | Trait.LINGERING * lingering
            | Trait.BULKY * (size > BULKY_SIZE)
            | Trait.RETRIED * (protocol == TCP and failed and not midstream and src_count > 1)
            | Trait.DOUBTFUL * (bits & DOUBTFUL != 0)
        )
        minute, second = divmod(flows.start[row] // 1_000_000, 60)
        values.minute[row], values.seconds[row], values.size[row] = minute, 1 << second, size
