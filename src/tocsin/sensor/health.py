"""How the sensor is doing: its problems in words, and its metrics for Prometheus."""

import json
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

from tocsin.errors import TocsinError
from tocsin.records.tally import Tally
from tocsin.state.directory import State
from tocsin.state.incidents import EVERYTHING, Status

STALLED_SECONDS = 300
METRICS = {
    "healthy": "1 if the sensor has no problem.",
    "failing": "1 while a part of the sensor fails.",
    "failures_total": "Failures of each part.",
    "read_total": "Packets, lines, datagrams, flows and events read.",
    "skipped_total": "Input that was left out, by reason.",
    "dropped_packets_total": "Packets or datagrams that the kernel had no room for.",
    "evicted_flows_total": "Flows ended early because too many were open.",
    "thinned_flows_total": "Flows from one-off sources that a sample stands for.",
    "unstored_flows_total": "Flows judged, but not kept, because the disk was nearly full.",
    "incidents": "Stored incidents, by status.",
    "outbox_waiting": "Incidents that a destination has yet to be told of.",
    "delivered_total": "Changes of incidents that a destination has accepted.",
    "summary_rows": "Rows of summaries within the horizon.",
    "horizon_minutes": "Minutes of traffic within the horizon.",
    "judgement_seconds": "How long the latest judgement of the whole horizon took.",
    "last_round_timestamp_seconds": "When the loop last came round.",
    "disk_free_bytes": "Room on the state directory's disk.",
}

_log = logging.getLogger(__name__)


class Health:
    """Any thread may report. Each metric and each part belongs to one of them."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.model: str | None = None
        self._logged: list[str] = []
        self._problems: dict[str, str] = {}
        self._values: dict[str, float] = {"last_round_timestamp_seconds": time.time()}

    def set(self, name: str, value: float, **labels: str) -> None:
        self._values[_series(name, labels)] = value

    def count(self, name: str, more: float = 1, **labels: str) -> None:
        self.set(name, self._values.get(_series(name, labels), 0) + more, **labels)

    def report(self, part: str, problem: str | None) -> None:
        """Each problem is logged when it begins and when it ends."""
        if problem and problem != self._problems.get(part):
            _log.warning(f"Warning: {problem}")
            self._problems[part] = problem
        if not problem and part in self._problems:
            del self._problems[part]
            _log.info(f"Recovered: {part}.")
        self.set("failing", bool(problem), part=part)
        self.count("failures_total", bool(problem), part=part)

    def is_failing(self, part: str) -> bool:
        return part in self._problems

    @contextmanager
    def guarding(self, part: str) -> Iterator[None]:
        """Report an error in the block, and go on."""
        try:
            yield
        except TocsinError as error:
            self.report(part, str(error))
        except Exception as error:
            _log.debug(part, exc_info=True)
            self.report(part, f"The {part} failed with {error!r:.200}.")
        else:
            self.report(part, None)

    def take_in(self, tally: Tally) -> None:
        """Count what was read and skipped, and log each kind of trouble once."""
        for unit, count in tally.read.items():
            self.set("read_total", count, unit=unit)
        for reason, count in tally.skipped.items():
            self.set("skipped_total", count, reason=reason)
        skips = [
            f"Skipping {reason} (first at {at})." for reason, at in tally.first_skipped_at.items()
        ]
        for sentence in (*tally.warnings, *skips):
            if sentence not in self._logged:
                self._logged.append(sentence)
                _log.warning(sentence)

    def measure(self, state: State, of_source: dict[str, float]) -> None:
        pieces, counts = state.checkpoint.pieces(), state.incidents.counts("status", EVERYTHING)
        self._values |= of_source
        self.set("summary_rows", sum(piece.rows for piece in pieces))
        self.set("horizon_minutes", sum(len(piece.minutes) for piece in pieces))
        self.set("last_round_timestamp_seconds", time.time())
        self.set("disk_free_bytes", shutil.disk_usage(state.path).free)
        for status in get_args(Status):
            self.set("incidents", counts.get(status, 0), status=status)

    def account(self, running: bool = True) -> dict[str, Any]:
        problems, metrics = list(self._problems.copy().values()), self._values.copy()
        if time.time() - metrics["last_round_timestamp_seconds"] > STALLED_SECONDS:
            problems.append("The sensor's loop has stalled.")
        return {
            "updated": time.time(),
            "running": running,
            "source": self._source,
            "healthy": not problems,
            "problems": problems,
            "model": self.model,
            "metrics": metrics | {"healthy": int(not problems)},
        }

    def exposition(self) -> str:
        """Prometheus's text format."""
        lines, values = [], self.account()["metrics"]
        for name, meaning in METRICS.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            lines += [f"# HELP tocsin_{name} {meaning}", f"# TYPE tocsin_{name} {kind}"]
            own = (series for series in sorted(values) if series.partition("{")[0] == name)
            lines += (f"tocsin_{series} {values[series]:.15g}" for series in own)
        return "\n".join(lines) + "\n"


def _series(name: str, labels: dict[str, str]) -> str:
    pairs = ",".join(f"{k}={json.dumps(value, ensure_ascii=False)}" for k, value in labels.items())
    return f"{name}{{{pairs}}}" if pairs else name
