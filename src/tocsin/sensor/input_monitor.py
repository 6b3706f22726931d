"""Reports a source that has gone silent, or much of whose input is dropped or unusable."""

import time
from collections import deque
from collections.abc import Mapping
from operator import sub
from typing import NamedTuple

from tocsin.records.tally import UNREADABLE, Tally
from tocsin.records.wording import counted

MAX_SILENT_SECONDS = 15 * 60
_WINDOW_SECONDS = 60
_MAX_LOST_SHARE = 0.2
_MIN_LOST = 10  # In a window, so that one stray datagram on a quiet link raises no alarm.
_UNUSABLE = (
    *UNREADABLE, "malformed_", "encrypted_wifi", "not_an_export", "record_without_addresses",
    "exporter_not_allowed", "datagram_over_share", "vanished_log",
)  # fmt: skip


class _Counts(NamedTuple):
    time: float
    used: int = 0
    unusable: int = 0
    dropped: int = 0


class InputMonitor:
    def __init__(self, source: str) -> None:
        self._source = source
        self._arrived = self._traffic = 0
        self._traffic_at = time.monotonic()
        self._window = deque([_Counts(self._traffic_at)])  # It moves only when something comes.
        self._skipped: dict[str, int] = {}
        self._latest_reason = ""

    @property
    def unusable(self) -> int:
        return self._window[-1].unusable

    def update(self, tally: Tally, metrics: Mapping[str, float]) -> bool:
        """Return whether anything was read since the last call."""
        read, now = tally.read, time.monotonic()
        skipped = {why: n for why, n in tally.skipped.items() if why.startswith(_UNUSABLE)}
        if grown := [why for why, n in skipped.items() if n > self._skipped.get(why, 0)]:
            self._latest_reason = max(grown, key=lambda it: skipped[it] - self._skipped.get(it, 0))
        self._skipped, unusable = skipped, sum(skipped.values())
        arrived = read["packets"] + read["lines"] + read["datagrams"]
        if "flow records" in read or read["datagrams"]:
            traffic = used = read["flow records"]
        else:
            used = max(arrived - unusable - tally.skipped["not_ip"], 0)
            # Lines prove nothing: a log may hold only statistics.
            traffic = used if read["packets"] else read.total() - read["lines"]
        if traffic > self._traffic:
            self._traffic, self._traffic_at = traffic, now
        counts = _Counts(now, used, unusable, int(metrics.get("dropped_packets_total", 0)))
        if counts[1:] != self._window[-1][1:]:
            self._window.append(counts)
            while now - self._window[1].time > _WINDOW_SECONDS:
                self._window.popleft()
        before, self._arrived = self._arrived, arrived
        return arrived > before

    def problem(self) -> str | None:
        first, last = self._window[0], self._window[-1]
        used, unusable, dropped = map(sub, last[1:], first[1:])
        lost, why = unusable + dropped, f" ({self._latest_reason})" * bool(self._latest_reason)
        if not last.used and (self._arrived or last.unusable):
            return f"Nothing that has come from {self._source} could be used{why}."
        if lost >= _MIN_LOST and lost > _MAX_LOST_SHARE * (used + lost):
            cause = " (the sensor cannot keep up)" if dropped > unusable else why
            return f"Much of what comes from {self._source} is lost{cause}."
        if time.monotonic() - self._traffic_at > MAX_SILENT_SECONDS:
            silence = counted(MAX_SILENT_SECONDS // 60, "minute")
            return f"No traffic has come from {self._source} for {silence}."
        return None
