"""The memory of a shard's stream layer: open connections, their buffers, and finished messages."""

import numpy as np

from tocsin.capture.message_row import MESSAGE
from tocsin.capture.streams.rules import MAX_PROTOCOLS

MAX_STREAMS = 1 << 14  # In one shard, as are the next.
MAX_BUFFERS = 1 << 9
BUFFER_BYTES = 1 << 14
MAX_HELD = 12  # Segments of one side that wait for an earlier one.
OPENING_BYTES = 64
MAX_PACKET_MESSAGES = 1024  # That one packet may complete,
MAX_CLOSING_MESSAGES = 64  # and the end of a connection.
FULL_ROWS, FULL_BYTES = 1 << 11, 1 << 19  # At either, the spool must be emptied.

# `step`: what a side's next byte is.
SEARCH, DONE, START, HEADER, LINE, KEEP, CHUNK_SIZE, TRAILER, RECORD, SIZES = range(10)

# Limits that were met. Damage is counted by protocol.
LIMITS = ("stream_table_full", "message_buffers_full", "too_many_messages")
STREAMS_FULL, BUFFERS_FULL, TOO_MANY_MESSAGES = range(len(LIMITS))

# One direction of a connection.
_HALF = np.dtype(
    [
        ("skip", "i8"),  # Bytes to pass over before `step` applies.
        ("expected", "i4"),  # The sequence number of the next byte.
        ("segments", "i4"),
        ("buffer", "i2"),  # Plus 1. Holds the message being read.
        ("held", "i2"),  # Plus 1. Holds the segments that came early.
        ("held_count", "i1"),
        ("opening_length", "i1"),
        ("passed", "i1"),  # How many of those came before the current segment.
        ("step", "i1"),
        ("left", "i8"),  # Bytes until then, or the value of the field being read.
        ("size", "i8"),  # Of the message. In HTTP, of its body so far.
        ("time", "i8"),  # When the message began.
        ("length", "i4"),  # Bytes in the buffer,
        ("goal", "i4"),  # and how many are wanted there.
        ("line", "i4"),  # Where the current line starts in it, or bytes of a field read so far.
        ("count", "i4"),  # Messages begun.
        ("status", "i2"),  # Of the HTTP response, or the type of the TLS record.
        ("then", "i1"),  # The step after KEEP.
        ("after_gap", "?"),
        ("is_open_ended", "?"),  # The HTTP body's size will be known only at its end.
        ("is_chunked", "?"),
        ("is_tunnel", "?"),  # The HTTP request is a CONNECT.
        ("opening", "u1", OPENING_BYTES),
    ],
    align=True,
)
_STREAM = np.dtype(
    [
        ("halves", _HALF, 2),  # By the flow's sides.
        ("template", MESSAGE),  # What all its messages share.
        ("bodiless", "i8"),  # By number modulo 64, the HTTP requests that were HEAD or CONNECT.
        ("slot", "i4"),  # Of its flow, or NO_FLOW once that has let go of it.
        ("index", "i4"),
        ("client", "i1"),  # A side.
        ("has_spoken", "?"),  # A message of the current protocol was spooled.
    ],
    align=True,
)
NO_FLOW = -1

_HELD = np.dtype(
    [("time", "i8"), ("sequence", "i4"), ("size", "i4"), ("start", "i4"), ("end", "i4")], align=True
)
_BUFFER = np.dtype([("stream", "i4"), ("side", "i4"), ("held", _HELD, MAX_HELD)], align=True)

# One sweep can end every stream, and one packet can be 1 MiB.
_MAX_ROWS = FULL_ROWS + 2 * MAX_PACKET_MESSAGES + 5 * MAX_STREAMS
_MAX_ROWS += MAX_BUFFERS * MAX_CLOSING_MESSAGES
_MAX_BYTES = FULL_BYTES + (MAX_BUFFERS + 2) * BUFFER_BYTES + (1 << 20)


def _free_list(size: int) -> np.dtype:
    """Items from `used` on have never been touched. `hand` picks a victim when none is free."""
    return np.dtype([("used", "i8"), ("count", "i8"), ("hand", "i8"), ("items", "i4", size)])


STREAMS = np.dtype(
    [
        ("streams", _STREAM, MAX_STREAMS),  # First, so that each starts a cache line.
        ("count", "i8"),  # Messages in the spool.
        ("data_used", "i8"),
        ("ended_count", "i8"),
        ("allowance", "i8"),  # Messages that may still be spooled for this packet.
        ("last_connection", "i8"),
        ("now", "i8"),  # The time of the segment being read.
        ("is_full", "?"),
        ("limits", "i8", len(LIMITS)),
        ("damaged", "i8", MAX_PROTOCOLS),
        ("free_streams", _free_list(MAX_STREAMS)),
        ("free_buffers", _free_list(MAX_BUFFERS)),
        ("ended", "i4", MAX_STREAMS),  # Streams whose flows have let go of them.
        ("owners", _BUFFER, MAX_BUFFERS),
        ("buffers", "u1", (MAX_BUFFERS, BUFFER_BYTES + 64)),  # The margin spreads the cache.
        ("rows", MESSAGE, _MAX_ROWS),
        ("data", "u1", _MAX_BYTES),
    ],
    align=True,
)
