"""Gathers one parser's messages until they are enough to be worth a call's fixed cost."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tocsin.capture import recycling
from tocsin.capture.memory import copy_bytes, copy_row
from tocsin.capture.messages import MESSAGE, Messages
from tocsin.capture.wire import Bytes, Rows, wide
from tocsin.compilation import kernel

MAX_ROWS, MAX_BYTES = 1 << 15, 1 << 23
# A parser's first call loads its code, which is best done while packets are still being read.
_FIRST_ROWS = 1 << 10


class Inbox:
    def __init__(self, is_wanted: NDArray[np.bool_]) -> None:
        """`is_wanted` is by protocol."""
        self._is_wanted, self._max_rows = is_wanted, _FIRST_ROWS
        self._room: Messages | None = None
        self._count = self._used = 0

    def wants(self, is_present: NDArray[np.bool_]) -> bool:
        return bool(is_present @ self._is_wanted)

    def add(self, messages: Messages) -> Iterator[Messages]:
        """Copy those that are wanted. Gives the content each time that it is full."""
        position = 0
        while position < len(messages.rows):
            if self._room is None:
                rows = recycling.empty(MAX_ROWS, MESSAGE)[: self._max_rows]
                self._room = Messages(rows, recycling.empty(MAX_BYTES, np.uint8))
            position, self._count, self._used = _copy(
                *messages, position, self._is_wanted, *self._room, self._count, self._used
            )
            if position < len(messages.rows) and (full := self.take()) is not None:
                yield full

    def take(self) -> Messages | None:
        if self._room is None or not self._count:
            return None
        content = Messages(self._room.rows[: self._count], self._room.data[: self._used])
        content.data.flags.writeable = False
        self._room, self._count, self._used, self._max_rows = None, 0, 0, MAX_ROWS
        return content


@kernel
def _copy(
    rows: Rows,
    data: Bytes,
    first: int,
    is_wanted: NDArray[np.bool_],
    new_rows: Rows,
    new_data: Bytes,
    count: int,
    used: int,
) -> tuple[int, int, int]:
    """Returns the first row that did not fit, and the new `count` and `used`."""
    for position in range(first, len(rows)):
        row = rows[position]
        if is_wanted[row.protocol]:
            if count == len(new_rows) or used + row.length > len(new_data):
                return position, count, used
            copy_row(new_rows[count], row)
            copy_bytes(new_data, used, data, row.offset, wide(row.length))
            new_rows[count].offset = used
            count, used = count + 1, used + row.length
    return len(rows), count, used
