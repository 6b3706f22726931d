"""The memory of one shard of the flow table: its open flows and the records that it has finished.

A shard is a single record, so that kernels hand it on as one pointer. Its arrays are as large as
they could ever need to be, which costs nothing until a page is written.
"""

import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tocsin.capture.streams.state import STREAMS
from tocsin.capture.wire import SECOND, Rows
from tocsin.compilation import inlined

SHARDS = 16
MAX_FLOWS = 1 << 16  # In one shard.
MIN_SLOTS = 64
MAX_NAME_BYTES = 255
MAX_FINISHED = 1 << 14  # Finished flows that a shard gathers before they are taken from it.
MAX_SPOOLED = 1 << 14  # Likewise for the other records.
OPEN_QUERIES = 1 << 12  # A shard's latest DNS queries that can still be matched to a response.

OTHER_IDLE = 60 * SECOND  # The idle timeout of everything but TCP.

FIRST_PAYLOADS = 6
FULL_ENTROPY = 60_000

# What a flow's payloads look like, whatever their protocol.
SHAPE = np.dtype(
    [
        ("last_payload", "i8"),
        ("last_burst", "i8"),
        ("bursts", "i4"),
        ("gap_mean", "f4"),  # Of the gaps between the starts of bursts, in seconds,
        ("gap_spread", "f4"),  # and the sum of their squared deviations.
        ("entropy", "u2", 2),  # In parts of FULL_ENTROPY.
        ("sizes", "i2", FIRST_PAYLOADS),  # Negative for side 1.
        ("measured", "i1", 2),  # How many of each side's first bytes were seen,
        ("printable", "i1", 2),  # and how many of those are text.
    ],
    align=True,
)

# Pairs are indexed by side. Side 0 sent the first packet, and need not be the one that opened.
# It fills four cache lines exactly, and each packet costs all of them.
FLOW = np.dtype(
    [
        ("high", "i8", 2),
        ("low", "i8", 2),
        ("port", "u2", 2),
        ("protocol", "u1"),
        ("addressing", "u1"),
        ("stream", "i2"),  # Its place in the stream layer, plus 1.
        ("flow_hash", "i4"),
        ("idle_timeout", "i4"),  # The silence that ends the flow, in microseconds,
        ("seen", "i8"),  # counted from this reading of the meter's clock.
        ("first", "i8"),
        ("last", "i8"),
        ("packets", "i8", 2),
        ("bytes", "i8", 2),
        ("payload", "i8", 2),
        ("echo_data", "i8"),
        ("size_squares", "f8"),
        ("gap_squares", "f8"),
        ("gap_max", "u4"),
        ("size_min", "i4"),
        ("size_max", "i4"),
        ("flags", "u1", 2),  # TCP's flags in this row, or the code of the first ICMP message.
        ("history", "u1", 2),  # The TCP flags that decide the state, from earlier rows too.
        ("opener", "u1"),
        ("certainty", "u1"),
        ("service", "u1"),
        ("name_length", "u1"),
        ("is_named", "?"),
        ("tail", "u2", 2),  # The last two bytes read from a TCP stream of DNS messages.
        ("first_sequence", "i4", 2),
        ("expected", "i4", 2),  # Where reading goes on in a TCP stream, or the last ping's hash.
        ("next_sequence", "i4", 2),  # The one after the highest seen,
        ("is_sequenced", "u1", 2),  # if that is known.
        ("is_read", "u1", 2),  # Nothing more is wanted of the side's stream, or UNTIL_MORE.
        ("connection", "i8"),  # The number that its messages have, if it has had a stream.
        ("shape", SHAPE),
    ],
    align=True,
)
UNDECIDED, GUESSED, KNOWN = range(3)  # `certainty`: how far `opener` holds.
UNTIL_MORE = 2  # `is_read`: the side sent a FIN, which may be forged to hide what follows.

# An endpoint's hash and, by a hash of each peer, the clock when that first talked to it.
_CALLERS = np.dtype([("endpoint", "i8"), ("since", "i8", 32)])


def _spool(rows: int, **columns: DTypeLike) -> np.dtype:
    """Finished records, column by column. Names lie in `text`, each ended by a newline."""
    fields = [(name, dtype, rows) for name, dtype in columns.items()]
    text = ("text", "u1", rows * (MAX_NAME_BYTES + 1))
    return np.dtype([("count", "i8"), ("text_used", "i8"), *fields, text], align=True)


_ENDPOINTS = {"src_high": "i8", "src_low": "i8", "dst_high": "i8", "dst_low": "i8"}
_ONE_PACKET = 4200  # Room for the messages in one packet. No power of two, to spread the cache.
_FINISHED = _spool(
    MAX_FINISHED + MAX_FLOWS + 72, **_ENDPOINTS,
    start="i8", duration="f8", src_packets="i8", dst_packets="i8", src_bytes="i8", dst_bytes="i8",
    src_payload="i8", dst_payload="i8", echo_data="i8", size_min="u4", size_max="u4",
    size_std="f4", gap_max="f4", gap_std="f4", src_port="u2", dst_port="u2", protocol="u1",
    addressing="u1", service="u1", state="u1", src_flags="u1", dst_flags="u1", end_reason="u1",
    direction_known="u1", is_named="u1", epoch="u4", shape=SHAPE, has_shape="u1", src_side="u1",
    service_seen="u1", connection="i8",
)  # fmt: skip
_QUERIES = _spool(
    OPEN_QUERIES + MAX_SPOOLED + _ONE_PACKET, **_ENDPOINTS,
    time="i8", clock="i8", earlier="i8", answer_bytes="i8", src_port="u2", dst_port="u2",
    identifier="u2", query_type="u2", response_code="u2", name_length="u1", is_answered="u1",
    epoch="u4", transport="u1", answers_start="i4", answers_end="i4",
)  # fmt: skip
MAX_ANSWERS = 768  # Bytes of a response's text after which no more of its answers are added.
_ANSWER_BYTES = (_QUERIES["time"].shape[0] + OPEN_QUERIES + 1) * (MAX_ANSWERS + MAX_NAME_BYTES + 8)
_HOST_NAMES = _spool(MAX_SPOOLED + _ONE_PACKET, time="i8", high="i8", low="i8", origin="u1")
_ARP = _spool(
    MAX_SPOOLED + 8,
    time="i8", sender_ip="i8", target_ip="i8", sender_mac="u8", is_reply="u1", epoch="u4",
)  # fmt: skip

_FIELDS: list[Any] = [
    ("flows", FLOW, MAX_FLOWS),  # First, so that each starts a cache line.
    ("streams", STREAMS),
    ("count", "i8"),  # Flows lie in order of age, without gaps.
    ("limit", "i8"),  # At this count, those that have expired are cleared out.
    ("capacity", "i8"),  # The most that `limit` may be.
    ("mask", "i8"),  # The part of `index` that is in use, less one.
    ("piece", "i8"),
    ("evicted", "i8"),
    ("queries_taken", "i8"),
    ("answers_used", "i8"),
    ("epoch", "i8"),  # Counts unrelated captures.
    ("number", "i8"),
    ("histogram", "u1", 256),  # Scratch space, left as zeros.
    ("is_full", "?"),  # A spool must be emptied before the next packet.
    ("index", "i4", 2 * MAX_FLOWS),  # Open addressing: a hash's high bits, and a slot plus 1.
    ("query_index", "i8", 4 * OPEN_QUERIES),  # By hash, the latest query's number plus 1.
    ("callers", _CALLERS, 1024),
    ("names", "u1", (MAX_NAME_BYTES + 1) * MAX_FLOWS),  # See `name_at`.
    ("finished", _FINISHED),
    ("queries", _QUERIES),
    ("answers", "u1", _ANSWER_BYTES),  # The text of the queries' answers, as they came.
    ("host_names", _HOST_NAMES),
    ("arp", _ARP),
]
_PADDING = 64 - np.dtype(_FIELDS, align=True).itemsize % 64
SHARD = np.dtype([*_FIELDS, ("padding", "i8", _PADDING // 8)], align=True)


@inlined
def name_at(slot: int, index: int) -> int:
    """Where a byte of a flow's name lies. Names are stored in layers, and most touch only one."""
    return ((index >> 6) * MAX_FLOWS + slot) * 64 + (index & 63)


def new_shards(max_flows: int, batch_rows: int) -> Rows:
    # NumPy would ask for huge pages, and a small capture would pay for clearing a hundred of them.
    memory = mmap.mmap(-1, SHARDS * SHARD.itemsize, access=mmap.ACCESS_COPY)
    shards = np.frombuffer(memory, SHARD)
    shards["capacity"] = np.clip(max_flows // SHARDS, 4, MAX_FLOWS)
    shards["piece"] = np.clip(batch_rows // SHARDS, 1, MAX_FINISHED)
    shards["number"] = np.arange(SHARDS)
    return shards
