"""Empties the shards' spools. It only copies, since the shards wait meanwhile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin.capture.catalog import PROTOCOL_NAMES
from tocsin.capture.payloads import queries
from tocsin.capture.shard import OPEN_QUERIES
from tocsin.capture.streams.state import LIMITS
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.records.tally import Tally

_NO_COLUMNS = ("count", "text_used", "text")
_OF_PAYLOADS = ("shape", "connection", "src_side", "service_seen")  # Unset without `has_shape`.


class SpoolCopy:
    """The first rows of one spool in each of several shards, which are removed from them."""

    def __init__(self, spools: Rows, counts: Sequence[int] | None = None) -> None:
        self.counts = spools["count"].tolist() if counts is None else counts
        self.height = sum(self.counts)
        parts = [part for part in zip(spools, self.counts, strict=True) if part[1]]
        names = [name for name in spools.dtype.names or () if name not in _NO_COLUMNS]
        copied = names if parts else []
        if "has_shape" in names and not any(it["has_shape"][:count].any() for it, count in parts):
            copied = [name for name in copied if name not in _OF_PAYLOADS]
        self._columns = {
            name: _joined([it[name][:count] for it, count in parts]) for name in copied
        }
        self.text = b"".join(spool["text"][: _text_size(spool, count)] for spool, count in parts)
        for spool, count in parts:
            _remove(spool, count, names)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._columns[column]


class Finished(NamedTuple):
    flows: SpoolCopy
    host_names: SpoolCopy
    arp: SpoolCopy
    queries: SpoolCopy
    answers: list[Bytes]  # For each shard, the text that its queries point into.


def take(shards: Rows, clock: int | None = None) -> Finished:
    """All finished records. Queries stay while a response may come; `clock` shows if one can."""
    flows, host_names, arp = (SpoolCopy(shards[it]) for it in ("finished", "host_names", "arp"))
    asked = SpoolCopy(shards["queries"], [_settled_queries(shard, clock) for shard in shards])
    answers = []
    for shard, count in zip(shards, asked.counts, strict=True):
        answers.append(shard["answers"][: shard["answers_used"] if count else 0].copy())
        if count:
            _drop_answers(shard)
    shards["queries_taken"] += asked.counts
    shards["is_full"] = False
    return Finished(flows, host_names, arp, asked, answers)


def count_skipped(shards: Rows, tally: Tally) -> None:
    """Move the stream layer's counts of damage, and of limits that it met, to the tally."""
    pools = shards["streams"]
    damage = [f"malformed_{name}" for name in PROTOCOL_NAMES]
    for field, reasons in (("limits", LIMITS), ("damaged", damage)):
        for reason, count in zip(reasons, pools[field].sum(axis=0).tolist(), strict=False):
            tally.skip(reason, count)
        pools[field] = 0


def _drop_answers(shard: Row) -> None:
    """Free the text that lies before that of every query still in the spool."""
    if used := shard["answers_used"]:
        spool = shard["queries"]
        count = spool["count"]
        first = spool["answers_start"][:count].min(
            initial=used, where=spool["is_answered"][:count] == 1
        )
        shard["answers"][: used - first] = shard["answers"][first:used]
        shard["answers_used"] -= first
        spool["answers_start"][:count] -= first
        spool["answers_end"][:count] -= first


def _settled_queries(shard: Row, clock: int | None) -> int:
    spool = shard["queries"]
    count = int(spool["count"])
    oldest = max(count - OPEN_QUERIES, 0)
    if clock is None:
        return oldest
    is_recent = spool["clock"][oldest:count] >= clock - queries.RESPONSE_TIMEOUT
    waiting = np.flatnonzero(is_recent & (spool["is_answered"][oldest:count] == 0))
    return oldest + int(waiting[0]) if len(waiting) else count


def _joined(parts: list[Rows]) -> Rows:
    """As bytes, since NumPy copies records field by field."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def _remove(spool: Row, count: int, columns: list[str]) -> None:
    total, used, size = spool["count"], spool["text_used"], _text_size(spool, count)
    if count < total:
        for column in columns:
            spool[column][: total - count] = spool[column][count:total]
        spool["text"][: used - size] = spool["text"][size:used]
    spool["count"], spool["text_used"] = total - count, used - size


def _text_size(spool: Row, count: int) -> int:
    if count == spool["count"]:
        return int(spool["text_used"])
    return int(spool["name_length"][:count].sum()) + count
