"""A table's columns, each with its type and meaning."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl


@dataclass(frozen=True)
class Column:
    name: str
    dtype: pl.DataType
    meaning: str
    shown_as: str = ""  # Its name for users, if that differs.
    words: Mapping[str, int] = field(default_factory=dict, compare=False)  # Shown for its numbers.


class Record:
    """One kind of row. Readers, documentation and file metadata all take their columns from it."""

    def __init__(self, *columns: Column) -> None:
        self.columns = columns
        self.schema = pl.Schema({column.name: column.dtype for column in columns})

    @cached_property
    def _no_rows(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema)

    def empty(self) -> pl.DataFrame:
        return self._no_rows.clone()

    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Put the columns in order and in type. What the frame lacks is unknown, so null."""
        present = frame.schema
        if changes := [
            pl.col(name).cast(dtype) if name in present else pl.lit(None, dtype).alias(name)
            for name, dtype in self.schema.items()
            if present.get(name) != dtype
        ]:
            frame = frame.with_columns(changes)
        return frame[self.schema.names()]
