"""Leaves out files that are exact copies of others."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from tocsin.records.tally import Tally
from tocsin.sources.format import SHORT_HEAD_BYTES, Stream
from tocsin.sources.temporary.files import reopenable


def distinct_streams(streams: Sequence[Stream], tally: Tally) -> list[Stream]:
    """Drop exact copies. Among streams with the same start, the longest comes first."""
    alike: defaultdict[bytes, list[Stream]] = defaultdict(list)
    for stream in streams:
        alike[stream.head[:SHORT_HEAD_BYTES]].append(stream)
    distinct = []
    for group in alike.values():
        if len(group) == 1:
            distinct += group
            continue
        by_content: dict[tuple[int, bytes], Stream] = {}
        for stream in map(reopenable, group):
            if by_content.setdefault(_size_and_digest(stream), stream) is not stream:
                tally.skip("repeated_file", where=stream.name)
        distinct += (by_content[content] for content in sorted(by_content, reverse=True))
    return distinct


def _size_and_digest(stream: Stream) -> tuple[int, bytes]:
    size, digest = 0, hashlib.sha256()
    with stream.open() as file:
        while chunk := file.read(1 << 18):
            size += len(chunk)
            digest.update(chunk)
    return size, digest.digest()
