"""Runs the kernels that read fields, and gives their values as columns."""

import numpy as np
import polars as pl

from tocsin.capture.wire import Bytes, Rows
from tocsin.sources.netflow import field_kernels
from tocsin.sources.netflow.elements import FIELD_OF, ExportField
from tocsin.sources.netflow.field_kernels import DATA_SET, PIECE, PRESENT, SAMPLED_IP, SERIAL, STEP
from tocsin.sources.netflow.framing import MAX_TEMPLATE_BYTES, Numbers

_MIN_RECORD_BYTES = 4  # Bytes. Below this, a datagram could claim a huge number of records.
_INHERITED = (
    "exporter", "version", "domain", "id", "order", "time", "exported", "uptime", "booted",
    "sequence", "header_rate", "origin", "position",
)  # fmt: skip


def read_sets(data: Bytes, sets: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The records in some data sets, and the sets that are truncated or implausible."""
    is_tiny = pl.col("width") < _MIN_RECORD_BYTES
    sets, tiny = sets.filter(~is_tiny), sets.filter(is_tiny)
    out = _matrix(int((sets["length"] // sets["width"]).sum()))
    steps, damaged = np.empty(MAX_TEMPLATE_BYTES // 4, STEP), np.empty(sets.height, np.bool_)
    count = field_kernels.read_sets(data, _structured(sets), FIELD_OF, steps, out, damaged)
    return _columns(out[:, :count], sets), pl.concat([sets.filter(damaged), tiny])


def read_samples(data: Bytes, samples: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The records in sFlow's samples, and the samples that broke off."""
    out, damaged = _matrix(samples.height), np.empty(samples.height, np.bool_)
    starts, lengths, formats = (np.array(samples[name]) for name in ("start", "length", "id"))
    count = field_kernels.read_samples(data, starts, lengths, formats, SAMPLED_IP, out, damaged)
    return _columns(out[:, :count], samples), samples.filter(damaged)


def _matrix(records: int) -> Numbers:
    return np.empty((PIECE + 1, records + 1), np.int64)  # Rows that no record has stay untouched.


def _structured(sets: pl.DataFrame) -> Rows:
    rows = np.empty(sets.height, DATA_SET)
    for name in DATA_SET.names or ():
        rows[name] = sets[name].to_numpy()
    return rows


def _columns(matrix: Numbers, pieces: pl.DataFrame) -> pl.DataFrame:
    """A column for each ExportField, in lower case, beside what each record's piece says."""
    present = matrix[PRESENT]
    in_some, in_all = np.bitwise_or.reduce(present), np.bitwise_and.reduce(present)

    def column(field: ExportField) -> pl.Expr:
        if not in_some >> field & 1:
            return pl.lit(None, pl.Int64)
        values = pl.lit(pl.Series(matrix[field]))
        if in_all >> field & 1:
            return values
        return pl.when(pl.Series(present & 1 << field != 0)).then(values)

    inherited: pl.DataFrame = pieces.select(_INHERITED)[matrix[PIECE]]
    return inherited.with_columns(
        *(column(field).alias(field.name.lower()) for field in ExportField),
        serial=pl.Series(matrix[SERIAL]),
    )
