"""Reads files on the executors, where that gives the flows that one machine would get.

One machine reads tables in turn, to name flows from other logs and to drop what an earlier file
had too. Both concern the records of one pair of hosts. So executors parse the files, Spark brings
each pair's records together in that same order, and the same `Assembler` does the rest.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, repeat
from operator import itemgetter
from pathlib import Path

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.runtime.cluster.arrow_chunks import in_bundles, low_bits, pack, split, unpack
from tocsin.runtime.cluster.store import Sharding
from tocsin.runtime.cluster.tallies import task_number
from tocsin.sources.format import Reading
from tocsin.sources.opening.frames import table_errors
from tocsin.sources.readers import flow_tables, zeek
from tocsin.sources.recognition import OpenInputs, open_inputs
from tocsin.sources.tabular.assembly import Assembler
from tocsin.sources.tabular.blocks import coalesce_blocks
from tocsin.sources.tabular.layout import Part, Records, joined_records
from tocsin.sources.tabular.logs import reading_order, with_joined_logs
from tocsin.sources.tabular.parser import BlockParser
from tocsin.sources.tabular.table import LogTable, table_blocks

# The others may hold one-way records, or DNS messages that are paired in the order of the file.
_SEPARABLE = (flow_tables.LAYOUT, zeek.LAYOUT)
_BYTES_PER_FLOW = 30  # A low guess, as for a compressed log. No result depends on it.

# The partition, the task and the place in its output, then a part of the records and its rows.
Parsed = tuple[tuple[int, int, int], tuple[Part, bytes]]


@dataclass(frozen=True)
class FileSplit:
    """A file, or some rows of a Parquet file."""

    name: str
    path: Path
    size: int
    origin: int
    rows: range | None = None

    @property
    def flows(self) -> int:
        return self.size // _BYTES_PER_FLOW if self.rows is None else len(self.rows)

    def records(self, reading: Reading) -> Iterator[Records]:
        if not self.path.is_file() or self.path.stat().st_size != self.size:
            raise TocsinError(f"{self.path} is missing or has another size there.")
        ((table,),) = open_inputs(self.path, reading).tables.values()
        table = replace(table, stream=replace(table.stream, name=self.name))
        blocks = coalesce_blocks(table_blocks(table, self.origin, self.rows))
        return BlockParser(table.layout, reading).parse_all(blocks)


def file_splits(opened: OpenInputs, max_rows: int) -> list[FileSplit]:
    """The splits to give to tasks. Empty if the input must be read in one place."""
    if opened.streams or len(opened.tables) != 1:
        return []
    ((layout, tables),) = opened.tables.items()
    if layout not in _SEPARABLE or not all(Path(it.stream.name).is_file() for it in tables):
        return []
    if with_joined_logs(tables)[1]:
        return []
    in_turn = enumerate(sorted(tables, key=reading_order))
    return [piece for origin, table in in_turn for piece in _splits_of(table, origin, max_rows)]


def _splits_of(table: LogTable, origin: int, max_rows: int) -> list[FileSplit]:
    name, path = table.stream.name, Path(table.stream.name).absolute()
    whole = FileSplit(name, path, path.stat().st_size, origin)
    if table.stream.table is None or table.layout is not flow_tables.LAYOUT:
        return [whole]
    with table_errors(name):
        rows = range(table.stream.table.select(pl.len()).collect().item())
    return [replace(whole, rows=rows[first : first + max_rows]) for first in rows[::max_rows]]


def read_alone(splits: Iterable[FileSplit], reading: Reading) -> Iterator[Batch]:
    """Read the splits of a single file, which cannot duplicate each other."""
    for piece in splits:
        yield from Assembler(reading).all(piece.records(reading))


def split_by_pair(
    sharding: Sharding, splits: Iterable[FileSplit], reading: Reading
) -> Iterator[Parsed]:
    """Each task must have a run of the splits, and the tasks be numbered in their order."""
    records = (records for piece in splits for records in piece.records(reading))
    for number, joined in enumerate(_join_small(records, sharding.rows_in_memory)):
        for part, frame in joined.tables().items():
            for partition, chunk in _chunks_by_pair(part, frame, sharding.partitions):
                yield (partition, task_number(), number), (part, chunk)


def _chunks_by_pair(
    part: Part, frame: pl.DataFrame, partitions: int
) -> Iterable[tuple[int, bytes]]:
    hosts = part.hosts if isinstance(part, EventType) else ("src_ip", "dst_ip")
    if hosts[0] not in frame:  # Any pair of hosts may want a note on a certificate.
        return zip(range(partitions), repeat(pack(frame)))
    return split(frame, pl.sum_horizontal(map(low_bits, hosts)), partitions)  # The same both ways.


def assemble_pairs(partition: Iterable[Parsed], reading: Reading) -> Iterator[Batch]:
    """The chunks must come in order of their keys."""
    records = (
        Records.of({part: unpack(chunk).collect() for _, (part, chunk) in chunks})
        for _, chunks in groupby(partition, itemgetter(0))
    )
    return Assembler(reading, may_be_duplicate=True).all(_join_small(records, reading.batch_rows))


def _join_small(records: Iterable[Records], min_rows: int) -> Iterator[Records]:
    bundles = in_bundles(records, lambda it: sum(map(len, it.tables().values())), min_rows)
    return map(joined_records, bundles)
