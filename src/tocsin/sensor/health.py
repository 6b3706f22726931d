"""How the sensor is doing: its problems in words, and the values of its metrics."""

import json
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, get_args

from tocsin.errors import TocsinError
from tocsin.records.tally import Tally
from tocsin.state.directory import State
from tocsin.state.incidents import EVERYTHING
from tocsin.state.stories import Status

STALLED_SECONDS = 300
_LAST_ROUND = "last_round_timestamp_seconds"

_log = logging.getLogger(__name__)


class Series(NamedTuple):
    name: str  # One of those in `metrics.METRICS`.
    labels: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        pairs = ",".join(f"{k}={json.dumps(value, ensure_ascii=False)}" for k, value in self.labels)
        return f"{self.name}{{{pairs}}}" if pairs else self.name


class SensorHealth:
    """Any thread may report. Each metric and each part belongs to one of them."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.model: str | None = None
        self._logged: list[str] = []
        self._problems: dict[str, str] = {}
        self._values: dict[Series, float] = {Series(_LAST_ROUND): time.time()}

    def set(self, name: str, value: float, **labels: str) -> None:
        self._values[Series(name, tuple(labels.items()))] = value

    def count(self, name: str, more: float = 1, **labels: str) -> None:
        series = Series(name, tuple(labels.items()))
        self._values[series] = self._values.get(series, 0) + more

    def report(self, part: str, problem: str | None) -> None:
        """Each problem is logged when it begins and when it ends."""
        if problem and problem != self._problems.get(part):
            _log.warning(f"Warning: {problem}")
            self._problems[part] = problem
        if not problem and part in self._problems:
            del self._problems[part]
            _log.info(f"Recovered: {part}.")
        self.set("failing", int(bool(problem)), part=part)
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

    def record_tally(self, tally: Tally) -> None:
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
        for name, value in of_source.items():
            self.set(name, value)
        self.set("horizon_rows", sum(piece.rows for piece in pieces))
        self.set("horizon_seconds", 60 * sum(len(piece.minutes) for piece in pieces))
        self.set(_LAST_ROUND, time.time())
        self.set("disk_free_bytes", shutil.disk_usage(state.path).free)
        for status in get_args(Status):
            self.set("incidents", counts.get(status, 0), status=status)

    def problems(self) -> list[str]:
        problems = list(self._problems.copy().values())
        if time.time() - self._values[Series(_LAST_ROUND)] > STALLED_SECONDS:
            problems.append("The sensor's loop has stalled.")
        return problems

    def samples(self) -> dict[Series, float]:
        return self._values.copy() | {Series("healthy"): int(not self.problems())}

    def status(self, running: bool = True) -> dict[str, Any]:
        problems = self.problems()
        return {
            "updated": time.time(),
            "running": running,
            "source": self.source,
            "healthy": not problems,
            "problems": problems,
            "model": self.model,
            "metrics": {str(series): value for series, value in self.samples().items()},
        }
