"""The loops behind `packing`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tocsin.compilation import kernel

Words = NDArray[np.uint64]
Counts = NDArray[np.int64]


@kernel
def deposit(numbers: NDArray[Any], field: Any, words: Words) -> None:
    """Write unsigned numbers into their field. `words` has that field's word for each row."""
    base, mask, shift = field.base, field.mask, field.shift
    for row in range(len(numbers)):
        words[row] |= ((np.uint64(numbers[row]) - base) & mask) << shift


@kernel
def interleave(by_word: Words, shards: NDArray[np.uint8], places: Counts, by_row: Words) -> None:
    """Transpose, with a counting sort by shard. `places` has the first row of each shard."""
    for row in range(len(shards)):
        place = places[shards[row]]
        places[shards[row]] = place + 1
        for word in range(len(by_word)):
            by_row[place, word] = by_word[word, row]


@kernel
def extract(
    words: Words, heights: Counts, widths: Counts, fields: NDArray[Any], numbers: NDArray[Any]
) -> None:
    """Read one field from consecutive runs of rows, each with a layout of its own."""
    first_word = first_row = 0
    for run in range(len(heights)):
        field, height, width = fields[run], heights[run], np.uint64(widths[run])
        base, mask, shift = field.base, field.mask, field.shift
        at, out = np.uint64(first_word + field.word), numbers[first_row : first_row + height]
        if mask:
            for row in range(height):
                out[row] = base + ((words[at] >> shift) & mask)
                at += width
        else:
            for row in range(height):
                out[row] = base
        first_word += height * widths[run]
        first_row += height


@kernel
def compact(words: Words, heights: Counts, widths: Counts, is_kept: NDArray[np.bool_]) -> None:
    """Drop rows in place, and lower `heights` to match."""
    source = target = row = 0
    for run in range(len(heights)):
        kept, width = 0, widths[run]
        for _ in range(heights[run]):
            if is_kept[row]:
                for word in range(width):
                    words[target + word] = words[source + word]
                target += width
                kept += 1
            source += width
            row += 1
        heights[run] = kept
