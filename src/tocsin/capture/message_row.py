"""The record type of one application message from the stream layer."""

import numpy as np

MESSAGE = np.dtype(
    [
        ("connection", "i8"),  # Unique in a meter. 0 for a datagram that stands alone.
        ("time", "i8"),  # Of the packet that held its first byte.
        ("src_high", "i8"),  # The client, whichever side sent the message.
        ("src_low", "i8"),
        ("dst_high", "i8"),
        ("dst_low", "i8"),
        ("offset", "i8"),  # Of the bytes that were kept, which begin with the framing's header.
        ("size", "i8"),  # On the wire. For HTTP that of the body, or UNKNOWN_SIZE.
        ("length", "i4"),  # Bytes kept.
        ("number", "i4"),  # Among its side's messages. An HTTP response has that of its request.
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("transport", "u1"),
        ("protocol", "u1"),  # A position in `catalog.PROTOCOL_NAMES`.
        ("from_client", "?"),
        ("after_gap", "?"),  # Some of this side's bytes were lost just before it.
        ("part", "u1"),
    ],
    align=True,
)

# `part`: a message; one of which only the size is known; the end of the connection; or the size
# of an HTTP body, where its message had to be given without.
BYTES, SIZE, END, BODY_END = range(4)
UNKNOWN_SIZE = -1
