"""Runs SQL in child processes, so that no query can pass its limits or stop the console.

DuckDB cannot interrupt a slow function, and does not count a huge value against its memory limit.
"""

import faulthandler
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any, NamedTuple

import polars as pl
import psutil

from tocsin.errors import TocsinError
from tocsin.hunting.scope import Scope
from tocsin.hunting.tables import tables
from tocsin.outputs.rankings import as_texts, first_rows
from tocsin.state.directory import State

MAX_WORKERS = 2
_POLL_SECONDS = 0.01
_ENGINE_SHARE = 2 / 3  # Of the memory. The rest is for Python, and for the rows being read.
_MAX_CELL_LENGTH, _MAX_RESULT_BYTES = 2_100, 20_000_000


@dataclass(frozen=True)
class QueryLimits:
    seconds: float = 30
    megabytes: int = 1_500  # Resident, of the whole process.
    rows: int = 500


class QueryResult(NamedTuple):
    columns: list[str]
    rows: list[list[str | None]]
    has_more: bool


class SqlWorkers:
    """A worker is started when first needed, and then serves one query after another."""

    def __init__(self, state: Path, limits: QueryLimits) -> None:
        self._workers = [_Worker(state, limits) for _ in range(MAX_WORKERS)]
        self._idle = LifoQueue[_Worker]()
        for worker in self._workers:
            self._idle.put(worker)

    def warm_up(self) -> None:
        """Start the next query's worker without waiting for it."""
        with suppress(Empty):
            worker = self._idle.get_nowait()
            try:
                worker.start()
            finally:
                self._idle.put(worker)

    def run(self, sql: str) -> QueryResult:
        try:
            worker = self._idle.get_nowait()
        except Empty:
            raise TocsinError("Other queries are still running. Try again in a moment.") from None
        try:
            return worker.run(sql)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()


class _Worker:
    """Requests and replies are lines of JSON on the child's standard streams."""

    def __init__(self, state: Path, limits: QueryLimits) -> None:
        self._state, self._limits = state, limits
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            limits = json.dumps(asdict(self._limits))
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._state, limits],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the server, which then stops its workers.
            )
        return self._child

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(BrokenPipeError), child:
                child.kill()

    def run(self, sql: str) -> QueryResult:
        child, limits = self.start(), self._limits
        deadline = time.monotonic() + limits.seconds
        with ThreadPoolExecutor(1) as thread:
            line = thread.submit(_exchange, child, sql)
            while not (problem := self._exceeded(child, deadline)) and not line.done():
                wait([line], _POLL_SECONDS)
            if problem:
                child.kill()
        if problem or not line.result().endswith(b"\n"):
            self.stop()
            raise TocsinError(problem or "The query's process ended without a result.")
        if _megabytes(child) > limits.megabytes / 2:  # Or it would count against the next query.
            self.stop()
        reply = json.loads(line.result())
        if "error" in reply:
            raise TocsinError(reply["error"])
        return QueryResult(**reply)

    def _exceeded(self, child: subprocess.Popen[bytes], deadline: float) -> str | None:
        seconds, megabytes = self._limits.seconds, self._limits.megabytes
        if time.monotonic() > deadline:
            return f"The query was stopped after {seconds:g} s. `tocsin query` has no limit."
        if _megabytes(child) > megabytes:
            return f"The query was stopped at {megabytes:,} MB. Filter or group the rows first."
        return None


def _exchange(child: subprocess.Popen[bytes], sql: str) -> bytes:
    assert child.stdin and child.stdout
    with suppress(BrokenPipeError):
        child.stdin.write(f"{json.dumps(sql)}\n".encode())
        child.stdin.flush()
    return child.stdout.readline()


def _megabytes(child: subprocess.Popen[bytes]) -> float:
    with suppress(psutil.NoSuchProcess):
        return float(psutil.Process(child.pid).memory_info().rss / 1e6)
    return 0


def _serve(state: State, limits: QueryLimits) -> None:
    from tocsin.hunting.sql import select

    def answer(sql: str) -> dict[str, Any]:
        results = select(sql, tables(Scope(state)), int(_ENGINE_SHARE * limits.megabytes))
        with closing(results):
            found = first_rows(results, limits.rows + 1)
        texts = as_texts(found.head(limits.rows)).select(pl.all().str.head(_MAX_CELL_LENGTH))
        if texts.estimated_size() > _MAX_RESULT_BYTES:
            raise TocsinError("The result is too large for a page. Use `tocsin query`.")
        return {"columns": found.columns, "rows": texts.rows(), "has_more": len(found) > len(texts)}

    for line in sys.stdin:
        # Should the server be killed meanwhile, the query must still end.
        faulthandler.dump_traceback_later(limits.seconds + 5, exit=True)
        try:
            reply = answer(json.loads(line))
        except TocsinError as error:
            reply = {"error": str(error)}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve(State(sys.argv[1]), QueryLimits(**json.loads(sys.argv[2])))
