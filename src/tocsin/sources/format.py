"""The interface of an input format: `Stream`, `Reading` and `Format`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, BinaryIO, Protocol, Self

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally

MAX_SAMPLING_RATE = 1 << 24
HEAD_BYTES = 1 << 16
SHORT_HEAD_BYTES = 1 << 13  # What is kept of each head where the streams are very many.


@dataclass(frozen=True)
class Stream:
    """One file, archive member or pipe, already decompressed."""

    name: str  # For messages only. Content alone decides the format.
    head: bytes  # The first HEAD_BYTES, or all of a shorter stream.
    open: Callable[[], BinaryIO]  # From the first byte. Reading it moves the progress bar.
    reopens: bool = True  # False for a pipe, which can be opened once.
    is_small: bool = False  # The head is all of it.
    table: pl.LazyFrame | None = None  # The rows of a Parquet file or of a table in memory.


@dataclass(frozen=True)
class Reading:
    """The options of one pass over the inputs, and its tally of what was read and skipped."""

    timezone: str = "UTC"  # Of times that name no zone.
    exports: bool = False  # Read captures as the NetFlow, IPFIX or sFlow that they carry.
    columns: Mapping[str, str] = field(default_factory=dict)  # Flow column to the table's own.
    sampling_rate: int | None = None  # One packet in this many was seen, whatever inputs say.
    threads: int = os.cpu_count() or 1
    batch_rows: int = 1 << 18  # A size to aim for. No result depends on it.
    flows_only: bool = False  # Events are not wanted, so may be left out.
    tally: Tally = field(default_factory=Tally)
    since: datetime | str | None = None  # Keep only the traffic from this time on,
    until: datetime | str | None = None  # before this time,
    host: str | Sequence[str] = ()  # and from or to these addresses or networks.
    progress: Callable[[int, int | None], None] | None = None  # Stored bytes read, and of how many.

    def __post_init__(self) -> None:
        if (rate := self.sampling_rate) is not None and not 1 <= rate < MAX_SAMPLING_RATE:
            raise TocsinError(
                f"The sampling rate is N for one packet in N, such as 1000, not {rate}."
            )

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Build from a caller's keyword arguments, where None means the default."""
        return cls(**{name: value for name, value in options.items() if value is not None})


class Format(Protocol):
    """A module or object that turns streams of one format into batches."""

    @property
    def NAME(self) -> str: ...

    def recognises(self, head: bytes, reading: Reading) -> bool: ...

    def read(self, streams: Sequence[Stream], reading: Reading) -> Iterator[Batch]:
        """Read all of a run's streams of this format, so that records can span files."""
        ...
