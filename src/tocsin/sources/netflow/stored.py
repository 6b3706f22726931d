"""Finds the export messages in captures and IPFIX files, and decodes them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tocsin.capture import packets
from tocsin.capture.container import is_capture
from tocsin.capture.decoding.decode import decode
from tocsin.capture.rotation import CaptureQueue
from tocsin.errors import TocsinError
from tocsin.records.address_text import from_words
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading, Stream
from tocsin.sources.netflow import framing
from tocsin.sources.netflow.datagrams import Datagrams, gather_bytes
from tocsin.sources.netflow.decoder import ExportDecoder
from tocsin.sources.readers.captures import packet_blocks
from tocsin.sources.temporary.files import reopenable

BATCH_BYTES = 8 << 20


def read_records(streams: Sequence[Stream], reading: Reading) -> Iterator[pl.DataFrame]:
    """Look through the files for templates and sampling rates first, since those may come late."""
    decoder, streams = ExportDecoder(), _in_order_of_time(list(map(reopenable, streams)))
    unseen = replace(reading, tally=Tally())
    for datagrams in _batches(streams, unseen):
        decoder.preview(datagrams)
    decoder.finish(unseen.tally)
    count = 0
    for datagrams in _batches(streams, reading):
        records = decoder.decode(datagrams, reading.tally)
        count += records.height
        yield records
    decoder.finish(reading.tally)
    if not count:
        raise TocsinError(_why_nothing(streams, reading.tally))


def _why_nothing(streams: Sequence[Stream], tally: Tally) -> str:
    name = streams[0].name + (f" and {len(streams) - 1:,} more" if len(streams) > 1 else "")
    if tally.skipped["set_without_template"]:
        return f"{name}: the records come without their templates. Capture for longer."
    skipped = ", ".join(f"{reason}: {count:,}" for reason, count in sorted(tally.skipped.items()))
    return f"{name}: no NetFlow, IPFIX or sFlow record describes a flow" + (
        f" ({skipped})." if skipped else "; there are only templates, options or counters."
    )


def _in_order_of_time(streams: Sequence[Stream]) -> list[Stream]:
    captures = CaptureQueue(
        [(stream.head, stream) for stream in streams if is_capture(stream.head)]
    )
    files = (stream for stream in streams if not is_capture(stream.head))
    return [*iter(captures.earliest, None), *sorted(files, key=lambda file: file.head[4:])]


def _batches(streams: Iterable[Stream], reading: Reading) -> Iterator[Datagrams]:
    parts, size = [], 0
    for number, stream in enumerate(streams):
        found = (
            _in_capture(stream, reading) if is_capture(stream.head) else _in_file(stream, number)
        )
        for part in found:
            parts.append(part)
            size += len(part.data) + part.arrivals.height
            if size >= BATCH_BYTES:
                yield Datagrams.joined(parts)
                parts, size = [], 0
    if parts:
        yield Datagrams.joined(parts)


def datagrams_in(block: packets.Block, tally: Tally) -> Datagrams:
    headers = decode(block)
    is_udp = (headers["kind"] == packets.IP) & (headers["protocol"] == packets.UDP)
    is_udp &= headers["addressing"] == packets.PORTS
    if others := np.count_nonzero(~is_udp):
        tally.skip("not_an_export", int(others), block.place(int(is_udp.argmin())))
    udp = headers[is_udp]
    return Datagrams.of(
        gather_bytes(block.data, udp["payload_offset"], udp["payload_length"]),
        udp["payload_length"].copy(),
        exporter=from_words(*(udp[name].astype(np.uint64) for name in ("src_high", "src_low"))),
        port=udp["src_port"].copy(),
        time=udp["time"].copy(),
        origin=f"{block.source}, packet",
        position=np.flatnonzero(is_udp) + block.first_number,
    )


def _in_capture(stream: Stream, reading: Reading) -> Iterator[Datagrams]:
    return (datagrams_in(block, reading.tally) for block in packet_blocks(stream, reading))


def _in_file(stream: Stream, number: int) -> Iterator[Datagrams]:
    """An IPFIX file's messages. Its number is the port, so its own templates match first."""
    rest, position, more = np.empty(0, np.uint8), 0, True
    with stream.open() as file:
        while more:
            more = bool(chunk := file.read(BATCH_BYTES))
            data = np.concatenate([rest, np.frombuffer(chunk, np.uint8)])
            bounds = np.zeros(len(data) // 8 + 2, np.int64)
            bounds = bounds[: framing.find_messages(data, not more, bounds[1:]) + 1]
            yield Datagrams.of(
                data[: bounds[-1]],
                np.diff(bounds),
                exporter=0,
                port=number,
                time=0,
                origin=f"{stream.name}, byte",
                position=bounds[:-1] + position,
            )
            rest, position = data[bounds[-1] :], position + bounds[-1]
