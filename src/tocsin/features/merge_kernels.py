"""The loops behind `merging`."""

import numpy as np
from numpy.typing import NDArray

from tocsin.compilation import kernel

Numbers = NDArray[np.int64]
Rows = NDArray[np.uint32]

SUM, MIN, MAX, UNION = range(4)
NULL = np.iinfo(np.int64).min


@kernel
def number_groups(keys: Numbers, slots: Rows, groups: Rows, firsts: Rows) -> int:
    """Give each row its group and each group its first row. A slot holds a first row, plus 1."""
    count, mask = 0, len(slots) - 1
    for row in range(len(keys)):
        at = keys[row] & mask
        while slots[at] and keys[slots[at] - 1] != keys[row]:
            at = (at + 1) & mask
        if slots[at]:
            groups[row] = groups[slots[at] - 1]
        else:
            slots[at], groups[row], firsts[count] = row + 1, count, row
            count += 1
    return count


@kernel
def fold(how: int, numbers: NDArray[np.integer], groups: Rows, totals: Numbers) -> None:
    for row in range(len(numbers)):
        number, total = np.int64(numbers[row]), totals[groups[row]]
        if total == NULL:
            total = number
        elif how == SUM:
            total += number
        elif how == MIN:
            total = min(total, number)
        elif how == MAX:
            total = max(total, number)
        else:
            total |= number
        totals[groups[row]] = total
