"""NetFlow, IPFIX and sFlow, as datagrams in a capture or as IPFIX files."""

import struct
from collections.abc import Iterator, Sequence

from tocsin.records.batch import Batch
from tocsin.sources.format import Reading, Stream

NAME = "flow export"

_IPFIX = 10


def recognises(head: bytes, reading: Reading) -> bool:
    if reading.exports:
        from tocsin.capture.container import is_capture

        if is_capture(head):
            return True
    return _is_ipfix(head)


def read(streams: Sequence[Stream], reading: Reading) -> Iterator[Batch]:
    from tocsin.sources.netflow.stored import read_records
    from tocsin.sources.stitching.stitcher import stitch

    return stitch(read_records(streams, reading), reading)


def _is_ipfix(head: bytes) -> bool:
    """Whether the first message has a set that fits in it."""
    if len(head) < 20:
        return False
    version, length, set_id, set_length = struct.unpack_from(">HH12xHH", head)
    is_set = set_id in (2, 3) or set_id >= 256
    return bool(version == _IPFIX and is_set and 4 <= set_length <= length - 16)
