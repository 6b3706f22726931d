"""Reads a Spark DataFrame of flows on the executors, as one machine reads a Parquet file."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.runtime.cluster.arrow_chunks import in_bundles
from tocsin.runtime.cluster.store import Summarised
from tocsin.runtime.cluster.tallies import task_number
from tocsin.sources.format import Reading
from tocsin.sources.readers.flow_tables import LAYOUT
from tocsin.sources.tabular.assembly import Assembler
from tocsin.sources.tabular.blocks import Place, TextBlock
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.parser import BlockParser

_CHUNKS = pa.schema({"partition": pa.int32(), "name": pa.string(), "chunk": pa.binary()})
_NEVER_READ = ("community_id", "label")  # By detection. Spark is slow to hand over text.


def summarise_frame(
    flows: DataFrame, summarise: Callable[[Iterable[pa.RecordBatch]], Iterable[Summarised]]
) -> RDD[Summarised]:
    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for partition, (name, chunk) in summarise(batches):
            yield pa.record_batch([[partition], [name], [chunk]], schema=_CHUNKS)

    columns = LAYOUT.present(Header("frame", tuple(flows.columns)))
    if missing := [name for name in LAYOUT.required if name not in columns]:
        raise TocsinError(f"The DataFrame is no table of flows: it lacks {', '.join(missing)}.")
    used = flows.select(*(f"`{columns[name]}`" for name in columns if name not in _NEVER_READ))
    rows = used.mapInArrow(task, "partition int, name string, chunk binary").rdd
    return rows.map(lambda row: (row.partition, (row.name, bytes(row.chunk))))


def read_arrow(batches: Iterable[pa.RecordBatch], reading: Reading) -> Iterator[Batch]:
    blocks = _blocks(in_bundles(map(pl.DataFrame, batches), len, reading.batch_rows))
    return map(Assembler(reading).batch, BlockParser(LAYOUT, reading).parse_all(blocks))


def _blocks(bundles: Iterable[list[pl.DataFrame]]) -> Iterator[TextBlock]:
    name, row = f"partition {task_number()}", 1
    for bundle in bundles:
        frame = pl.concat(bundle, rechunk=True)
        header = Header("frame", tuple(frame.columns))
        yield TextBlock(header, b"", frame.height, (Place(name, row),), frame)
        row += frame.height
