"""Packets from an interface or a pipe, metered on a thread of their own."""

import struct
import time
from abc import abstractmethod
from collections.abc import Iterator
from io import BytesIO
from threading import Condition, Event
from typing import Self

from tocsin.capture.container import read_blocks
from tocsin.capture.framing import PCAP_MAGIC
from tocsin.capture.meter import Meter
from tocsin.capture.packets import Block
from tocsin.capture.wire import SECOND, Bytes
from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sensor.background import in_background
from tocsin.sensor.live.export_meter import ExportMeter
from tocsin.sensor.live.packet_socket import PacketSocket
from tocsin.sensor.live.pipe_reader import PipeReader
from tocsin.sensor.live.ring import ring_blocks
from tocsin.sensor.live.source import POLL_SECONDS, Source, rows_in
from tocsin.sources.format import Reading

MAX_OPEN_FLOWS = 1 << 18
_BATCH_ROWS = 1 << 15  # Few, so that flows arrive roughly in order of time.
_MAX_QUEUED_RECORDS = 1 << 18  # Finished records. Past this, packets wait in the ring or the pipe.
_RING_SECONDS = 5  # A packet may lie in the ring for this long after its timestamp.


class _Packets(Source):
    def __init__(self, reading: Reading) -> None:
        self._tally, self._carry_exports = reading.tally, reading.exports
        self._meter: Meter | ExportMeter = (
            ExportMeter(reading.tally)
            if reading.exports
            else Meter(reading.tally, reading.threads, MAX_OPEN_FLOWS, _BATCH_ROWS)
        )
        self._finished: list[Batch] = []
        self._condition = Condition()  # Guards the meter and what it has finished.
        self._stopping = Event()

    def __enter__(self) -> Self:
        if not self._carry_exports:
            _load_kernels()
        self._metering = in_background("capture", self._meter_all)
        return self

    def __exit__(self, *error: object) -> None:
        self._stopping.set()
        with self._meter:
            while not self.ended:
                self.take()
        self._metering.result()

    def take(self) -> list[Batch]:
        with self._condition:
            self._condition.wait_for(lambda: self._finished or self.ended, POLL_SECONDS)
            return self._take_finished()

    def snapshot(self) -> tuple[list[Batch], list[Batch]]:
        with self._condition:
            return self._take_finished() + self._meter.advance(self._now()), self._meter.snapshot()

    def finish(self) -> Iterator[Batch]:
        self._stopping.set()
        while not self.ended:
            yield from self.take()
        yield from self.take()
        yield from self._meter.finish()

    def metrics(self) -> dict[str, float]:
        return {"evicted_flows_total": self._meter.evicted}

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    def _now(self) -> int:
        """The watermark, in microseconds: no packet still to come is older."""
        return 0

    def _take_finished(self) -> list[Batch]:
        finished, self._finished = self._finished, []
        self._condition.notify()
        return finished

    def _meter_all(self) -> None:
        try:
            for block in self._blocks():
                with self._condition:
                    self._condition.wait_for(lambda: rows_in(self._finished) < _MAX_QUEUED_RECORDS)
                    if finished := self._meter.feed(block):
                        self._finished += finished
                        self._condition.notify()
        finally:
            with self._condition:
                self.ended = True
                self._condition.notify()


class Interface(_Packets):
    def __init__(self, capture: PacketSocket, reading: Reading) -> None:
        super().__init__(reading)
        self.name, self._capture = f"interface {capture.interface}", capture
        self._block_time: int | None = None  # That of the block being metered.

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"dropped_packets_total": self._capture.dropped()}

    def _blocks(self) -> Iterator[Block]:
        for block in ring_blocks(self._capture, self._stopping):
            self._block_time = int(block.packets["time"][0]) if len(block.packets) else None
            yield block
            self._block_time = None

    def _now(self) -> int:
        return self._block_time or int((time.time() - _RING_SECONDS) * SECOND)


class PipedCapture(_Packets):
    """A capture may be replayed at any pace, so only its own timestamps end its flows."""

    def __init__(self, pipe: PipeReader, reading: Reading) -> None:
        super().__init__(reading)
        self.name, self._pipe = pipe.name, pipe

    def _blocks(self) -> Iterator[Block]:
        yield from read_blocks(self._read_into, self.name, self._tally)
        expected = "flow records" if self._carry_exports else "packets"
        if not self._tally.read[expected] and not self._stopping.is_set():
            raise TocsinError(f"{self.name} held no {expected}.")

    def _read_into(self, buffer: Bytes) -> int:
        while not self._pipe.ended:
            if self._stopping.is_set():
                self._pipe.close()
            if taken := self._pipe.take(len(buffer)):
                buffer.data[: len(taken)] = taken
                return len(taken)
        return 0


def _load_kernels() -> None:
    """Meter one empty packet, so that the first real ones do not wait for a compiler."""
    capture = struct.pack("<I4x8x2I4I", PCAP_MAGIC, 0, 1, 1, 0, 14, 14) + bytes(14)
    with Meter(Tally()) as meter:
        for block in read_blocks(BytesIO(capture).readinto, "", Tally()):  # type: ignore[arg-type]
            meter.feed(block)
        meter.advance(0)
        meter.snapshot()
