"""A table's columns, each with its type and meaning."""

import re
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

    @property
    def is_mac(self) -> bool:
        """A hardware address is a number inside, and text for users."""
        return self.dtype == pl.UInt64 and self.name.rpartition("_")[2] == "mac"

    def number_of(self, word: str) -> int | None:
        """From one of its `words`, or from the digits of a 16-bit code that has none."""
        number = int(word) if re.fullmatch("[0-9]{1,5}", word) else self.words.get(word.upper())
        return number if number is None or number <= 0xFFFF else None


class Record:
    """One kind of row. Readers, documentation and file metadata all take their columns from it."""

    def __init__(self, *columns: Column) -> None:
        self.columns = columns
        self.schema = pl.Schema({column.name: column.dtype for column in columns})

    def column(self, name: str) -> Column:
        return self.columns[self.schema.names().index(name)]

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
