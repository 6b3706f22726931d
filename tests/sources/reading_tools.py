"""Reading whole inputs in tests."""

import polars as pl

from tocsin.records.address_text import format_addresses
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches


class Result:
    """All that was read, with addresses as text."""

    def __init__(self, inputs, **options):
        reading = Reading(**options)
        self._batches = batches = list(read_batches(inputs, reading))
        self.tally = reading.tally
        self.flows = _joined(batch.flows for batch in batches)
        self.queries = _joined(batch.queries for batch in batches)
        self.host_names = _joined(batch.host_names for batch in batches)

    def events(self, type, *columns):
        """Some columns of the events of one type, in order of time."""
        rows = _joined(batch[type] for batch in self._batches)
        return rows.sort("time", maintain_order=True).select(columns).rows()

    def flow(self, *columns):
        (row,) = self.flows.select(columns).rows()
        return row


def _joined(frames):
    frame = pl.concat(frames)
    return frame.with_columns(map(format_addresses, frame.select(pl.col(pl.UInt128))))


def zeek_log(fields, *rows):
    """A TSV log. Spaces stand for tabs."""
    lines = [f"#fields {fields}", *rows, "#close 2024-01-01-00-00-00"]
    return "#separator \\x09\n" + "".join(line.replace(" ", "\t") + "\n" for line in lines)
