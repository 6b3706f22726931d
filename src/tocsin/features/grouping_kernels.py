"""The loops behind `grouping`."""

import numpy as np
from numpy.typing import NDArray

from tocsin.capture import wire
from tocsin.compilation import kernel

Numbers = NDArray[np.int64]
Rows = NDArray[np.uint32]


@kernel
def mix(hashes: Numbers, numbers: NDArray[np.integer]) -> None:
    """Fold one more column into the hashes."""
    for row in range(len(hashes)):
        hashes[row] = wire.mix(hashes[row], wire.wide(numbers[row]))


@kernel
def find_groups(wanted: Numbers, keys: Numbers, slots: Rows, groups: Rows, found: Rows) -> None:
    """Look keys up in the slots that `number_groups` filled. A miss leaves `found` as it is."""
    mask = len(slots) - 1
    for row in range(len(wanted)):
        at = wanted[row] & mask
        while slots[at]:
            if keys[slots[at] - 1] == wanted[row]:
                found[row] = groups[slots[at] - 1]
                break
            at = (at + 1) & mask


@kernel
def sum_earlier(groups: Rows, values: NDArray[np.integer], totals: Numbers, sums: Numbers) -> None:
    for row in range(len(groups)):
        sums[row] = totals[groups[row]]
        totals[groups[row]] += values[row]


@kernel
def gather(values: NDArray[np.integer], places: Rows, gathered: NDArray[np.integer]) -> None:
    for row in range(len(places)):
        gathered[row] = values[places[row]]
