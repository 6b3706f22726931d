"""What the sensor asks of a source of traffic."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Self

from tocsin.records.batch import Batch
from tocsin.state.checkpoint import Tables

POLL_SECONDS = 0.2  # Seconds for which a source waits before it looks whether it should stop.


class Source(ABC):
    """Used from one thread, in a `with` block, whose end raises whatever broke the source."""

    name: str
    ended = False
    resumes = False  # Whether all that was taken before a crash can be had again after it.

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *error: object) -> None: ...

    @abstractmethod
    def take(self) -> list[Batch]:
        """Finished records, each given once. Without any, it waits a moment for them."""

    @abstractmethod
    def cut(self) -> tuple[list[Batch], list[Batch]]:
        """The records finished by now, and the others as they stand, which will come again."""

    @abstractmethod
    def finish(self) -> Iterator[Batch]:
        """Stop, and give the records that a bookmark could not bring back."""

    def bookmark(self) -> Tables:
        """What a new source needs to go on after the records given so far."""
        return {}

    def metrics(self) -> dict[str, float]:
        return {}

    def problem(self) -> str | None:
        """A sentence, while there is input that the source cannot read at all."""
        return None


def rows_in(batches: Iterable[Batch]) -> int:
    return sum(batch.rows for batch in batches)
