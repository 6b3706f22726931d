"""Packet captures: pcap and pcapng."""

from collections.abc import Iterator, Sequence

from tocsin.capture.container import is_capture, read_blocks
from tocsin.capture.meter import Meter
from tocsin.capture.packets import Block
from tocsin.capture.spools import Wanted
from tocsin.capture.succession import Succession, time_span
from tocsin.records.batch import Batch, resized
from tocsin.sources.format import Reading, Stream
from tocsin.sources.repeats.rows import SAME_TOOL_SLACK, Repeats, without_origins

NAME = "capture"


def recognises(head: bytes, reading: Reading) -> bool:
    return is_capture(head)


def read(streams: Sequence[Stream], reading: Reading) -> Iterator[Batch]:
    wanted = Wanted(reading.flows_only, origins=len(streams) > 1)
    series, repeats = _Series(streams), Repeats(reading.tally, SAME_TOOL_SLACK)
    with Meter(
        reading.tally, reading.threads, batch_rows=reading.batch_rows, wanted=wanted
    ) as meter:
        for batch in resized(series.metered(meter, reading), reading.batch_rows):
            if series.have_overlapped:
                yield without_origins(repeats.new(batch))
            else:
                yield without_origins(batch)
        if meter.evicted:
            reading.tally.warn(f"The flow table was full, so {meter.evicted:,} flows ended early.")
        if meter.corrected_times:
            reading.tally.warn(
                f"Packets stamped far from their neighbours, and given those neighbours' time: "
                f"{meter.corrected_times:,}."
            )


def packet_blocks(stream: Stream, reading: Reading) -> Iterator[Block]:
    """A stream's packets. `capture.decode.decode` gives a block's headers."""
    with stream.open() as file:
        yield from read_blocks(file.readinto, stream.name, reading.tally)  # type: ignore[attr-defined]


class _Series:
    """Captures in order of time. Until two overlap, none can hold another's traffic."""

    def __init__(self, streams: Sequence[Stream]) -> None:
        self._waiting = Succession([(stream.head, stream) for stream in streams])
        self.have_overlapped = False

    def metered(self, meter: Meter, reading: Reading) -> Iterator[Batch]:
        """Flows run on from a capture into its successor, and end where there is none."""
        waiting = self._waiting
        stream = waiting.earliest()
        while stream:
            start = block = None
            for block in packet_blocks(stream, reading):
                start = time_span(block)[0] if start is None else start
                self.have_overlapped = self.have_overlapped or waiting.overlaps(start, block)
                yield from meter.feed(block)
            stream = waiting.successor(start, block) if block and start is not None else None
            if stream is None:
                yield from meter.restart()
                stream = waiting.earliest()
        yield from meter.finish()
