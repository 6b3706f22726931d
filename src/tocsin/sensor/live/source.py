"""What the sensor asks of a source of traffic."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Self

from tocsin.records.batch import Batch
from tocsin.state.checkpoint import Tables

POLL_SECONDS = 0.2  # How long a source blocks before it checks for a stop.


class Source(ABC):
    """Used from one thread, in a `with` block, whose end raises whatever broke the source."""

    name: str
    ended = False
    resumes = False  # Whether records read since the last checkpoint are replayed after a crash.

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *error: object) -> None: ...

    @abstractmethod
    def take(self) -> list[Batch]:
        """Finished records, each given once. Without any, it waits a moment for them."""

    @abstractmethod
    def snapshot(self) -> tuple[list[Batch], list[Batch]]:
        """The finished records, and copies of the open ones, which will be given again."""

    @abstractmethod
    def finish(self) -> Iterator[Batch]:
        """Stop, and flush the records that a restart from the bookmark would lose."""

    def bookmark(self) -> Tables:
        """The state from which a new source resumes after the records given so far."""
        return {}

    def metrics(self) -> dict[str, float]:
        return {}

    def problem(self) -> str | None:
        """A sentence, while there is input that the source cannot read at all."""
        return None


def rows_in(batches: Iterable[Batch]) -> int:
    return sum(batch.rows for batch in batches)
