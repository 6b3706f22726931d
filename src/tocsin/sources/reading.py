"""Reads any mix of inputs, one format after another, so that shared traffic counts once."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch, resize_batches
from tocsin.records.tally import Tally
from tocsin.sources.duplicates.files import distinct_streams
from tocsin.sources.duplicates.labels import Labels
from tocsin.sources.duplicates.merging import EventMerger
from tocsin.sources.duplicates.rows import OTHER_TOOL_SLACK, Deduplicator
from tocsin.sources.format import Format, Reading, Stream
from tocsin.sources.inputs import Inputs
from tocsin.sources.readers.known import rank
from tocsin.sources.recognition import OpenInputs, count_strays, open_inputs
from tocsin.sources.sampling import at_rate
from tocsin.sources.tabular.layout import Layout
from tocsin.sources.tabular.logs import NoRows, read_tables
from tocsin.sources.tabular.table import LogTable
from tocsin.sources.traffic_filter import TrafficFilter


def read_batches(inputs: Inputs | OpenInputs, reading: Reading) -> Iterator[Batch]:
    """All the traffic in the inputs, format by format. A log's flows come in its own order."""
    return TrafficFilter.of(reading).apply(_all_batches(inputs, reading), reading.tally)


def _all_batches(inputs: Inputs | OpenInputs, reading: Reading) -> Iterator[Batch]:
    opened = open_inputs(inputs, reading)
    count_strays(opened, reading.tally)
    found = False
    for batch in counted(_each_format(opened, reading), reading):
        found = True
        yield batch
    if not found:
        # A log of DNS queries has traffic, which is not read where only flows are wanted.
        wanted = "flows" if reading.flows_only else "traffic"
        account = reading.tally.sentence() if reading.tally.skipped else ""
        raise TocsinError(f"{opened.name}: found no {wanted}. {account}".rstrip())


def counted(batches: Iterator[Batch], reading: Reading) -> Iterator[Batch]:
    """Resize the batches, apply the user's sampling rate, and count them in the tally."""
    for batch in resize_batches(batches, reading.batch_rows):
        reading.tally.read.update(batch.counts)
        yield at_rate(batch, reading.sampling_rate)


def log_losses(tally: Tally) -> None:
    """Log the warnings and skipped counts, which the command line would print at the end."""
    for sentence in (*tally.warnings, *([tally.sentence()] if tally.skipped else [])):
        logging.getLogger(__name__).warning(sentence)


def _each_format(opened: OpenInputs, reading: Reading) -> Iterator[Batch]:
    """Read the richest format first. It inherits the labels that other formats have."""
    formats: list[Format | Layout] = sorted([*opened.streams, *opened.tables], key=rank)
    tables, labels = dict(opened.tables), Labels()
    for layout in formats[1:]:
        if isinstance(layout, Layout):
            tables[layout] = _gather_labels(tables[layout], labels, reading)
    deduplicator, merger = Deduplicator(reading.tally, OTHER_TOOL_SLACK), EventMerger(reading.tally)
    carried = [] if reading.flows_only else opened.carried
    for origin, known in enumerate(formats):
        if isinstance(known, Layout):
            batches = _read_tables(tables[known], opened, reading)
        else:
            batches = _read_streams(known, opened.streams[known], reading)
        for batch in batches:
            if len(formats) > 1:
                marked = batch.flows.with_columns(origin=pl.lit(origin, pl.UInt32))
                batch = replace(
                    batch, flows=labels.attach(deduplicator.new_flows(marked).drop("origin"))
                )
            yield merger.hold(batch, origin) if len(formats) + len(carried) > 1 else batch
    for origin, events in enumerate(carried, len(formats)):
        yield from (merger.hold(batch, origin) for batch in events())
    yield from merger.release()


def _read_streams(format_: Format, streams: list[Stream], reading: Reading) -> Iterator[Batch]:
    distinct = distinct_streams(sorted(streams, key=lambda stream: stream.name), reading.tally)
    reading.tally.formats[format_.NAME] += len(distinct)
    return format_.read(distinct, reading)


def _read_tables(tables: list[LogTable], opened: OpenInputs, reading: Reading) -> Iterator[Batch]:
    """Unreadable logs are an error, unless their folder holds other traffic too."""
    reading.tally.formats[tables[0].layout.name] += len(tables)
    try:
        yield from read_tables(tables, reading)
    except NoRows as error:
        unreadable = {table.stream.name for table in tables}
        if any(given.traffic <= unreadable for given in opened.inputs):
            raise
        reading.tally.warn(str(error))


def _gather_labels(tables: list[LogTable], labels: Labels, reading: Reading) -> list[LogTable]:
    """Collect labels in a first pass. Return all the tables, ready to be read again."""
    tables = [table.reopenable() if "label" in table.fields else table for table in tables]
    if labelled := [table for table in tables if "label" in table.fields]:
        with suppress(NoRows):
            for batch in read_tables(labelled, replace(reading, tally=Tally(), flows_only=True)):
                labels.add(batch.flows)
    return tables
