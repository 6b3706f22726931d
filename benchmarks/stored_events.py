"""Stores many HTTP requests in a state directory, and times searches among them.

python -m benchmarks.stored_events [--events N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path

import polars as pl

from tocsin.records.address import ADDRESS, to_number
from tocsin.records.events.http import HTTP
from tocsin.state.directory import State
from tocsin.state.events import SEGMENT_EVENTS

START = datetime(2024, 3, 14, tzinfo=UTC)
CLIENTS, SERVERS = 2_000, 50_000


def requests(first: int, count: int) -> pl.DataFrame:
    """A hundred a second."""
    number = pl.int_range(first, first + count, dtype=pl.Int64)
    server = number.hash(2) % SERVERS
    rows = pl.select(
        time=pl.lit(START) + pl.duration(milliseconds=10 * number),
        src_ip=(number.hash(1) % CLIENTS + to_number("10.0.0.0")).cast(ADDRESS),
        src_port=number.hash(3) % 30_000 + 30_000,
        dst_ip=(server + to_number("198.18.0.0")).cast(ADDRESS),
        dst_port=80,
        method=pl.lit("GET"),
        host=pl.format("www.site{}.example", server),
        uri=pl.format("/images/{}.png?v=***", number.hash(4) % 10**6),
        user_agent=pl.format("Mozilla/5.0 (X11; Linux x86_64) Firefox/{}.0", server % 20),
        status=200,
        response_bytes=number.hash(5) % 50_000,
    )
    return HTTP.conform(rows)


def report(name: str, work: Callable[[], int]) -> None:
    began = time.process_time()
    rows = work()
    print(f"{name}: {rows:,} events, {time.process_time() - began:.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    total = parser.parse_args().events
    with tempfile.TemporaryDirectory() as folder, State.writing(Path(folder)) as state:

        def store() -> int:
            for first in range(0, total, SEGMENT_EVENTS):
                state.events.add({HTTP: requests(first, min(SEGMENT_EVENTS, total - first))})
            return total

        def count(host: str | None, *period: datetime) -> Callable[[], int]:
            hosts = [ip_network(host)] if host else []
            return lambda: sum(map(len, state.events.frames(HTTP, hosts, *period)))

        report("Making and storing", store)
        print(f"{sum(it.bytes for it in state.events.segments()) / total:.0f} bytes each")
        report("One client", count("10.0.3.7"))
        report("One server", count("198.18.9.9"))
        report(
            "Ten minutes", count(None, START + timedelta(hours=1), START + timedelta(hours=7 / 6))
        )


if __name__ == "__main__":
    main()
