"""NetFlow, IPFIX and sFlow, received on UDP."""

import select
import socket
import struct
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from threading import Event, Lock
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tocsin.records.address import ADDRESS, Prefix, to_number, to_text
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sensor.background import in_background
from tocsin.sensor.endpoints import name_of
from tocsin.sensor.live.source import POLL_SECONDS, Source
from tocsin.sensor.live.unpaired_records import UnpairedRecords
from tocsin.sources.netflow.datagrams import Datagrams
from tocsin.sources.netflow.decoder import ExportDecoder
from tocsin.sources.netflow.limits import ENTRY_BYTES, WAITING_BYTES
from tocsin.state.checkpoint import Tables

_SO_MEMINFO = 55  # Linux's. The ninth number that it gives is the socket's drops.
_DECODER, _UNPAIRED = "exports/decoder/", "exports/halves"


class _Arrival(NamedTuple):
    payload: bytes
    exporter: int
    port: int
    time: int
    position: int


class Collector(Source):
    def __init__(
        self, listener: socket.socket, exporters: Sequence[Prefix], tally: Tally, bookmark: Tables
    ) -> None:
        self.name = f"flow exports on {name_of(listener)}"
        self._listener, self._exporters, self._tally = listener, exporters, tally
        self._decoder = ExportDecoder(
            {k.removeprefix(_DECODER): v for k, v in bookmark.items() if k.startswith(_DECODER)}
        )
        self._unpaired = UnpairedRecords(bookmark.get(_UNPAIRED))
        self._arrivals: list[_Arrival] = []
        self._waiting_bytes: Counter[int | None] = Counter()  # By exporter, and under None in all.
        self._lock, self._stopping = Lock(), Event()
        self._allowed = lru_cache(4096)(self._number_if_allowed)

    def __enter__(self) -> Self:
        with suppress(OSError):  # Past its limit, Linux grants what it can and macOS refuses.
            self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, WAITING_BYTES.each // 2)
        self._listener.setblocking(False)
        self._receiving = in_background("collect", self._receive_all)
        return self

    def __exit__(self, *error: object) -> None:
        self._stopping.set()
        self._receiving.result()

    def take(self) -> list[Batch]:
        self._stopping.wait(POLL_SECONDS)
        self.ended = self._receiving.done()
        with self._lock:
            arrivals, self._arrivals, self._waiting_bytes = self._arrivals, [], Counter()
        if not arrivals:
            return []
        self._tally.read["datagrams"] += len(arrivals)
        return self._unpaired.add(self._decoder.decode(_joined(arrivals), self._tally))

    def snapshot(self) -> tuple[list[Batch], list[Batch]]:
        return self._unpaired.release(), self._unpaired.preview()

    def finish(self) -> Iterator[Batch]:
        self._stopping.set()
        wait([self._receiving])
        yield from self.take()
        # A copy counts the data that still lacks a template, which may yet come after a restart.
        ExportDecoder(self._decoder.checkpoint()).finish(self._tally)

    def bookmark(self) -> Tables:
        decoder = {_DECODER + name: table for name, table in self._decoder.checkpoint().items()}
        return decoder | {_UNPAIRED: self._unpaired.held()}

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"evicted_flows_total": self._unpaired.released_early}
        if sys.platform == "linux":
            memory = self._listener.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36)
            metrics["dropped_packets_total"] = struct.unpack("9I", memory)[8]
        return metrics

    def _number_if_allowed(self, host: str) -> int | None:
        number = to_number(host.partition("%")[0])
        address = ip_address(to_text(number))
        return number if not self._exporters or any(address in n for n in self._exporters) else None

    def _receive_all(self) -> None:
        position, deadline = 0, float("inf")
        while time.monotonic() < deadline:
            if self._stopping.is_set():
                deadline = min(deadline, time.monotonic() + 1)
            try:
                payload, (host, port, *_) = self._listener.recvfrom(1 << 16)
            except BlockingIOError:
                if deadline < float("inf"):
                    return
                select.select([self._listener], [], [], POLL_SECONDS)
                continue
            position += 1
            if (exporter := self._allowed(host)) is None:
                self._tally.skip("exporter_not_allowed", where=host)
            elif not self._queued(
                _Arrival(payload, exporter, port, time.time_ns() // 1000, position)
            ):
                self._tally.skip("datagram_over_share", where=host)

    def _queued(self, arrival: _Arrival) -> bool:
        with self._lock:
            waiting = self._waiting_bytes
            if (
                waiting[arrival.exporter] > WAITING_BYTES.each
                or waiting[None] > WAITING_BYTES.total
            ):
                return False
            for account in (arrival.exporter, None):
                waiting[account] += len(arrival.payload) + ENTRY_BYTES
            self._arrivals.append(arrival)
            return True


def _joined(arrivals: list[_Arrival]) -> Datagrams:
    payloads, exporters, ports, times, positions = zip(*arrivals, strict=True)
    return Datagrams.of(
        np.frombuffer(b"".join(payloads), np.uint8),
        np.array(list(map(len, payloads))),
        exporter=pl.Series(exporters, dtype=ADDRESS),
        port=np.array(ports),
        time=np.array(times),
        origin="datagram",
        position=np.array(positions),
    )
