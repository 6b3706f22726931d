"""The form in which kernels get the catalog of protocols, and the matching of its signatures.

The catalog is data, so a change to it compiles nothing.
"""

import numpy as np

from tocsin.capture.wire import Bytes, Row, byte, wide
from tocsin.compilation import subroutine

WORDS = 3  # Of a set of signatures, which has a bit for each.
MAX_PATTERN = 48
MAX_PROTOCOLS = 64

# How a protocol's bytes are cut into messages.
UNFRAMED, DATAGRAMS, SEGMENTS, LINES, LENGTH, BER, POSTGRESQL, SSH, SMB, HTTP, TLS = range(11)
CLIENT, SERVER, EITHER = range(3)  # Who sends what a signature matches.

_PROTOCOL = np.dtype(
    [
        ("own", "i8", WORDS),  # Its signatures that hold anywhere in a connection.
        ("followers", "i8", WORDS),  # Those of the protocols that it may turn into.
        ("max_messages", "i4", 2),  # From the client, and from the server.
        ("kept", "i4"),
        ("header", "i4"),  # Bytes up to the end of the length field,
        ("width", "i4"),  # the size of that field,
        ("uncounted", "i4"),  # and the bytes of a message that it does not count.
        ("is_little_endian", "?"),
        ("is_marked", "?"),  # Every message starts with one of its signatures.
        ("may_encrypt", "?"),  # Bytes that start no message are no sign of damage.
        ("is_wanted", "?"),  # Its messages are spooled.
        ("framing", "i1"),
        ("service", "u1"),
        ("may_start", "u1", 256),  # By a message's first byte.
    ],
    align=True,
)
_SIGNATURE = np.dtype(
    [("size", "i4"), ("port", "i4"), ("protocol", "i1"), ("sender", "i1")], align=True
)
RULES = np.dtype(
    [
        # The signatures that accept this byte at this position.
        ("allowed", "i8", (WORDS, MAX_PATTERN, 256)),
        ("ending", "i8", (WORDS, MAX_PATTERN)),  # The signatures that end at this position.
        ("tcp_opening", "i8", WORDS),
        ("tcp_later", "i8", WORDS),
        ("udp", "i8", WORDS),
        ("signatures", _SIGNATURE, 64 * WORDS),
        ("protocols", _PROTOCOL, MAX_PROTOCOLS),  # Number 0 stands for an unknown one.
        ("announcing", "i1", 1 << 16),  # By UDP port, a protocol whose datagrams stand alone.
        ("router_adverts", "i1"),  # The protocol of those, if it is wanted.
        ("names_only", "?"),  # Nothing is wanted of a connection once its server is named.
    ],
    align=True,
)

NO_MATCH = -1


@subroutine
def match(
    rules: Row, candidates: Row, ports: tuple[int, int], data: Bytes, span: tuple[int, int, int]
) -> int:
    """The first candidate that fits. `span` is a start, a captured end, and the size as sent."""
    start, end, size = span
    for word in range(WORDS):
        alive = candidates[word]
        for position in range(min(end - start, MAX_PATTERN)):
            alive &= rules.allowed[word, position, byte(data, start + position)]
            if not alive:
                break
            ended = alive & rules.ending[word, position]
            for bit in range(64 if ended else 0):
                if ended >> bit & 1:
                    signature = rules.signatures[64 * word + bit]
                    has_port = signature.port == 0 or wide(signature.port) in ports
                    if has_port and signature.size in (0, size):
                        return 64 * word + bit
    return NO_MATCH
