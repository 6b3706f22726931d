"""A pool of large arrays. Page faults on fresh memory would cost more than metering a block."""

import math
import mmap
import weakref
from collections import defaultdict, deque

import numpy as np
from numpy.typing import DTypeLike

from tocsin.capture.wire import Rows

_MIN_POOLED_BYTES = 1 << 18  # Bytes.
_MAX_KEPT = 12  # Of one size.
_unused: defaultdict[int, deque[mmap.mmap]] = defaultdict(lambda: deque(maxlen=_MAX_KEPT))


def empty(length: int, dtype: DTypeLike) -> Rows:
    """Like `np.empty`. The memory returns to the pool once the array and its views are freed."""
    size = length * np.dtype(dtype).itemsize
    if size < _MIN_POOLED_BYTES:
        return np.empty(length, dtype)
    size = 1 << math.ceil(math.log2(size))
    try:
        memory = _unused[size].pop()
    except IndexError:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    array = np.frombuffer(memory, dtype, length)
    weakref.finalize(array, _unused[size].append, memory)
    return array


def release() -> None:
    """Give the unused memory back to the system."""
    for unused in list(_unused.values()):
        unused.clear()
