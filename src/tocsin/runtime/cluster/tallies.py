"""What the executors read and skipped, counted once however often Spark repeats a task."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pyspark import AccumulatorParam, SparkContext, TaskContext

from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.reading import counted
from tocsin.sources.traffic_filter import TrafficFilter

Item = TypeVar("Item")
Reader = Callable[[Iterable[Any], Reading], Iterator[Item]]


@dataclass
class _TaskTally:
    tally: Tally = field(default_factory=Tally)
    matched: bool = False  # Some of the traffic was of the hosts and the period asked for.


_ByTask = dict[tuple[str, int], _TaskTally]


class _Latest(AccumulatorParam[_ByTask]):
    def zero(self, value: _ByTask) -> _ByTask:
        return {}

    def addInPlace(self, value1: _ByTask, value2: _ByTask) -> _ByTask:
        value1.update(value2)
        return value1


class TaskTallies:
    """Gives each task a `Reading` of its own, and brings its tally back to the driver."""

    def __init__(self, context: SparkContext, reading: Reading) -> None:
        # A warning that was given on opening a file tells the executor that it is counted.
        known = Tally(warnings=list(reading.tally.warnings))
        self._reading = replace(reading, threads=1, progress=None, tally=known)
        self._by_task = context.accumulator({}, _Latest())

    def parsing(self, parse: Reader[Item], partition: Iterable[Any]) -> Iterator[Item]:
        reading = self._fresh()
        yield from parse(partition, reading)
        self._report("parsing", _TaskTally(reading.tally))

    def batches(self, read: Reader[Batch], partition: Iterable[Any]) -> Iterator[Batch]:
        """The traffic in the period that was asked for."""
        reading = self._fresh()
        asked, task = TrafficFilter.of(reading), _TaskTally(reading.tally)
        batches = counted(read(partition, reading), reading)
        for batch in replace(asked, hosts=()).narrowed(batches, reading.tally):
            task.matched = task.matched or asked.matches(batch)
            yield batch
        self._report("batches", task)

    @property
    def matched(self) -> bool:
        return any(task.matched for task in self._by_task.value.values())

    @property
    def found_traffic(self) -> bool:
        return any(task.tally.read for task in self._by_task.value.values())

    def add_to(self, tally: Tally) -> None:
        for _, task in sorted(self._by_task.value.items()):
            own = task.tally
            tally.read.update(own.read)
            for reason, count in own.skipped.items():
                tally.skip(reason, count, own.first_skipped_at.get(reason))
            for sentence in own.warnings:
                tally.warn(sentence)

    def _fresh(self) -> Reading:
        return replace(self._reading, tally=Tally(warnings=list(self._reading.tally.warnings)))

    def _report(self, step: str, task: _TaskTally) -> None:
        self._by_task.add({(step, task_number()): task})


def task_number() -> int:
    """The same for each attempt at a partition."""
    task = TaskContext.get()
    return task.partitionId() if task else 0
