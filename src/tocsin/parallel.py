"""Work on a stream of items with several threads, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Like `map`, with `threads` items at work while the caller's thread makes the next.

    `Executor.map` would draw all the items at once. With one thread, the caller's does everything.
    """
    yield from _pooled(work, items, threads) if threads > 1 else map(work, items)


def all_in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """For a few items of very unequal cost: a slow one holds none of the others back."""
    if threads == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads, "tocsin") as pool:
        return list(pool.map(work, items))


def in_turn(work: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    """Work on one item after another, on a second thread if allowed, while this makes the next."""
    for _ in _pooled(work, items, 1) if threads > 1 else map(work, items):
        pass


def _pooled(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    started: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, "tocsin")
    try:
        for item in items:
            started.append(pool.submit(work, item))
            del item  # Or it would stay in memory while the next is made.
            if len(unfinished := [it for it in started if not it.done()]) > max(workers, 2):
                wait(unfinished, return_when=FIRST_COMPLETED)
            # Results wait behind a slow item, up to a limit, so that the other workers go on.
            while started and (started[0].done() or len(started) > 2 * (workers + 1)):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
