"""A type of event, and the Zeek log that fills it: what is asked of industrial controllers."""

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Column
from tocsin.sources.readers.zeek_logs.log import text, zeek_log
from tocsin.sources.tabular.layout import Records

MODBUS = EventType(
    "modbus",
    "A Modbus request or response.",
    Column("function", pl.String(), "Such as `READ_COILS` or `WRITE_SINGLE_REGISTER`."),
    Column("exception", pl.String(), "Why the device refused."),
    Column("is_write", pl.Boolean(), "The function changes the device."),
    noun="Modbus messages",
)


def convert(rows: pl.DataFrame) -> Records:
    is_write = pl.col("function").str.contains("WRITE")
    return Records(events={MODBUS: rows.with_columns(is_write=is_write, transport=pl.lit("tcp"))})


LOG = zeek_log(
    "modbus",
    fields={"function": text("func"), "exception": text("exception")},
    marks=("function",),
    convert=convert,
)
