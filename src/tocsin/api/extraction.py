"""`tocsin.extract`."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from tocsin.capture.extraction.packet_table import packet_table
from tocsin.capture.extraction.prefilter import sift
from tocsin.capture.extraction.writing import CaptureWriter
from tocsin.capture.packets import Block
from tocsin.capture.rotation import CaptureQueue
from tocsin.capture.wire import SECOND
from tocsin.errors import TocsinError
from tocsin.files import refuse_to_replace, whole_file
from tocsin.outputs.phrases import period
from tocsin.records.incident import Incident
from tocsin.records.selector import LAYERS
from tocsin.sources.duplicates.files import distinct_streams
from tocsin.sources.format import Reading
from tocsin.sources.inputs import input_files
from tocsin.sources.readers import captures
from tocsin.sources.recognition import open_inputs
from tocsin.sources.traffic_filter import TrafficFilter


def extract(incident: Incident, *inputs: Any, output: str | PathLike[str], **options: Any) -> int:
    """Copy the packets that an incident's `filter` selects from captures, and return how many.

    The output is pcap, unless its name ends in `.pcapng`. The options are those of `read_flows`.
    """
    return extract_to(Path(output), incident, inputs, Reading.of(options))


def extract_to(path: Path, incident: Incident, inputs: Any, reading: Reading) -> int:
    refuse_to_replace(path, input_files(inputs))
    with whole_file(path) as draft, draft.open("wb") as file:
        return copy_packets(incident, inputs, reading, file, path.suffix.lower() == ".pcapng")


def copy_packets(
    incident: Incident, inputs: Any, reading: Reading, file: BinaryIO, as_pcapng: bool = False
) -> int:
    selector, writer, copied = incident.selector, CaptureWriter(file, as_pcapng), 0
    since, until = (seconds * SECOND for seconds in incident.whole_seconds)
    addresses = (f"{layer}{side}_ip" for layer in LAYERS for side in ("src", "dst"))
    asked = TrafficFilter.of(reading).keeps(pl.col("time"), pl.col("time"), *addresses)
    wanted = selector.packets() & asked
    for block in sift(_blocks(inputs, reading), selector, since, until):
        table = packet_table(block, selector.reads_dns)
        chosen = table.lazy().filter(wanted).select("index").collect().to_series()
        writer.write(block._replace(packets=block.packets.take(chosen.to_numpy())))
        copied += len(chosen)
    if not copied:
        raise TocsinError(
            f"The input has no packets of incident {incident.id}, "
            f"which lasted from {period(incident.start, incident.end)}."
        )
    return copied


def _blocks(inputs: Any, reading: Reading) -> Iterator[Block]:
    """The packets of one capture after another, the earliest capture first."""
    opened, tally = open_inputs(inputs, replace(reading, exports=False)), reading.tally
    streams = opened.streams.get(captures, [])
    if not streams:
        name = opened.everything[0][0].name
        raise TocsinError(f"{name} is not a capture. Only pcap and pcapng files hold packets.")
    tally.skip("not_a_capture", sum(map(len, opened.everything)) - len(streams))
    waiting = CaptureQueue([(stream.head, stream) for stream in distinct_streams(streams, tally)])
    while stream := waiting.earliest():
        tally.formats[captures.NAME] += 1
        for block in captures.packet_blocks(stream, reading):
            tally.read["packets"] += len(block.packets)
            yield block
