"""How many threads the training libraries get.

OpenMP and BLAS threads wait for each other many times a second, spinning as they do. If one of them
loses its core, all stall, so on a busy machine a pool is many times slower than a single thread.
"""

import os
from contextlib import AbstractContextManager
from typing import Any

_CELLS_PER_THREAD = 4_000_000  # With less work than this, a thread gains little even when idle.


def boosting_threads(threads: int, cells: int) -> int:
    """For boosting on a matrix of so many cells: no more threads than there are idle cores."""
    load = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    idle = int((cores or 1) + 1 - load)  # This process is part of the load.
    return max(min(threads, cells // _CELLS_PER_THREAD, idle), 1)


def single_threaded() -> AbstractContextManager[Any]:
    """Hold BLAS and scikit-learn's OpenMP to one thread. LightGBM is told its number itself."""
    import sklearn.cluster  # noqa: F401  A limit reaches only the libraries that are loaded.
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[Any] = threadpool_limits(1)
    return limits
