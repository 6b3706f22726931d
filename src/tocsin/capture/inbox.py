"""Gathers one parser's messages until they are enough to be worth a call's fixed cost."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tocsin.capture import array_pool
from tocsin.capture.memory import copy_bytes, copy_row
from tocsin.capture.messages import MESSAGE, Messages
from tocsin.capture.wire import Bytes, Rows, wide
from tocsin.compilation import kernel

MAX_ROWS, MAX_BYTES = 1 << 16, 1 << 24
# A parser's first call loads its code, which is best done while packets are still being read.
_FIRST_ROWS = 1 << 10


class Inbox:
    def __init__(self, is_wanted: NDArray[np.bool_]) -> None:
        """`is_wanted` is by protocol."""
        self._is_wanted, self._max_rows = is_wanted, _FIRST_ROWS
        self._room: Messages | None = None
        self._count = self._used = self._put_back = 0

    def wants(self, is_present: NDArray[np.bool_]) -> bool:
        return bool(is_present @ self._is_wanted)

    def add(self, messages: Messages) -> Iterator[Messages]:
        """Copy those that are wanted. Gives the content each time that it is full."""
        position = 0
        while (position := self._copy(messages, position)) < len(messages.rows):
            if (full := self.take()) is not None:
                yield full

    def put_back(self, waiting: Messages) -> None:
        """Keep some of the messages just taken. They get at most half of the new room."""
        if len(waiting.rows):
            size = int(waiting.rows["length"].sum())
            self._make_room(max(2 * len(waiting.rows), MAX_ROWS), max(2 * size, MAX_BYTES))
            self._copy(waiting, 0)
            self._put_back = self._count

    def content(self) -> Messages | None:
        if self._room is None or not self._count:
            return None
        content = Messages(self._room.rows[: self._count], self._room.data[: self._used])
        content.data.flags.writeable = False
        return content

    def take(self) -> Messages | None:
        """None if nothing is new."""
        if self._count == self._put_back:
            return None
        content, self._room, self._max_rows = self.content(), None, MAX_ROWS
        self._count = self._used = self._put_back = 0
        return content

    def _make_room(self, rows: int, size: int) -> Messages:
        all_rows = array_pool.empty(max(rows, MAX_ROWS), MESSAGE)
        self._room = Messages(all_rows[:rows], array_pool.empty(size, np.uint8))
        return self._room

    def _copy(self, messages: Messages, first: int) -> int:
        room = self._room or self._make_room(self._max_rows, MAX_BYTES)
        data = messages.data.view()
        data.flags.writeable = False  # Or the kernel would be compiled for both kinds of array.
        position, self._count, self._used = _copy(
            messages.rows, data, first, self._is_wanted, *room, self._count, self._used
        )
        return position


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
