"""Packet captures: pcap and pcapng."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import polars as pl

from tocsin.capture.container import is_capture, read_blocks
from tocsin.capture.packets import Block
from tocsin.capture.rotation import CaptureQueue, time_span
from tocsin.records.batch import Batch, resize_batches
from tocsin.records.tally import Tally
from tocsin.sources.duplicates.packets import Checksum, without_first
from tocsin.sources.duplicates.rows import SAME_TOOL_SLACK, Deduplicator, without_origins
from tocsin.sources.format import Reading, Stream

if TYPE_CHECKING:
    from tocsin.capture.meter import Meter

NAME = "capture"

_COLLECTOR_PORTS = (2055, 2056, 4739, 6343, 9995, 9996)


def recognises(head: bytes, reading: Reading) -> bool:
    return is_capture(head)


def read(streams: Sequence[Stream], reading: Reading) -> Iterator[Batch]:
    from tocsin.capture.meter import Meter
    from tocsin.capture.spool_frames import Wanted

    wanted = Wanted(reading.flows_only, origins=len(streams) > 1)
    series, repeats = _Series(streams, reading), Deduplicator(reading.tally, SAME_TOOL_SLACK)
    with Meter(
        reading.tally, reading.threads, batch_rows=reading.batch_rows, wanted=wanted
    ) as meter:
        for number, batch in enumerate(resize_batches(series.metered(meter), reading.batch_rows)):
            if number == 0 and _are_exports(batch.flows):
                reading.tally.warn(
                    "This looks like NetFlow, IPFIX or sFlow on its way to a collector. "
                    "To read the flows that it reports, add --exports."
                )
            yield without_origins(repeats.new(batch) if series.have_overlapped else batch)
        if meter.evicted:
            reading.tally.warn(f"The flow table was full, so {meter.evicted:,} flows ended early.")
        if meter.corrected_times:
            reading.tally.warn(
                f"Packets stamped far from their neighbours, and given those neighbours' time: "
                f"{meter.corrected_times:,}."
            )


def _are_exports(flows: pl.DataFrame) -> bool:
    to_collector = flows["dst_port"].is_in(_COLLECTOR_PORTS) & (flows["protocol"] == "udp")
    return bool(2 * flows["packets"].filter(to_collector).sum() > flows["packets"].sum())


def packet_blocks(stream: Stream, reading: Reading) -> Iterator[Block]:
    """A stream's packets. `capture.decoding.decode.decode` gives a block's headers."""
    with stream.open() as file:
        yield from read_blocks(file.readinto, stream.name, reading.tally)  # type: ignore[attr-defined]


class _Series:
    """Captures in order of time. Until two overlap, none can hold another's traffic."""

    def __init__(self, streams: Sequence[Stream], reading: Reading) -> None:
        self._streams, self._reading = streams, reading
        self._waiting = CaptureQueue([(it.head, number) for number, it in enumerate(streams)])
        self._read = Checksum()
        # For each waiting capture whose first packet has gone by, what had been read before that.
        self._read_before: dict[int, Checksum] = {}
        self.have_overlapped = False

    def metered(self, meter: "Meter") -> Iterator[Batch]:
        """Flows run on from a capture into the next of its ring, and end with the ring."""
        # A thread that waits for a pipe could not be interrupted.
        has_pipe = not all(stream.reopens for stream in self._streams)
        while (first := self._waiting.earliest()) is not None:
            blocks = self._ring(first)
            yield from (
                chain.from_iterable(map(meter.feed, blocks)) if has_pipe else meter.run(blocks)
            )
            yield from meter.restart()
        yield from meter.finish()

    def _ring(self, number: int | None) -> Iterator[Block]:
        """The packets of a capture and of those that continue it, each packet once."""
        waiting, start, block, repeated = self._waiting, 0, None, 0
        while number is not None:
            blocks = without_first(repeated, packet_blocks(self._streams[number], self._reading))
            for index, block in enumerate(blocks):
                start = start if index else time_span(block)[0]
                self.have_overlapped |= waiting.overlaps(start, block)
                self._note_openings(block)
                yield block
            if block is None:
                return
            number, repeated = self._take_overlapping() or (waiting.successor(start, block), 0)

    def _note_openings(self, block: Block) -> None:
        for number, index in self._waiting.opening_in(block):
            if self._streams[number].reopens:
                self._read_before.setdefault(number, self._read.plus(block.packets[:index]))
        if self._read_before:
            self._read = self._read.plus(block.packets)

    def _take_overlapping(self) -> tuple[int, int] | None:
        """Take a capture that begins as the ring so far ends. Say how many packets it repeats."""
        for number in list(self._read_before):
            stream, shared = self._streams[number], self._read.since(self._read_before.pop(number))
            if shared.begins(packet_blocks(stream, replace(self._reading, tally=Tally()))):
                self._waiting.take(number)
                self._reading.tally.skip("repeated_packet", shared.count, stream.name)
                return number, shared.count
        return None
