"""Pairs requests with their responses before either is parsed, so that parsers need no state."""

import secrets
from typing import NamedTuple

import numpy as np

from tocsin.capture.message_row import BODY_END, BYTES, END, UNKNOWN_SIZE
from tocsin.capture.messages import Messages
from tocsin.capture.wire import Rows, mix, wide
from tocsin.compilation import inlined, kernel

# Past either limit, the oldest exchanges are given without what they lack.
MAX_WAITING_MESSAGES, MAX_WAITING_BYTES = 1 << 16, 1 << 24

_SEED = secrets.randbits(63)  # Keeps senders from choosing collisions. No result depends on it.
_ABSENT = -1
_NO_NUMBER = -1  # Stands in a key for the end of the connection.
_EXCHANGE = np.dtype([("first", "i4"), ("sides", "i4", 2), ("is_settled", "?")], align=True)
_ENTRY = np.dtype([("connection", "i8"), ("number", "i4"), ("value", "i4")])  # Value 0 is empty.


class Pairs(NamedTuple):
    """Exchanges, row by row. A message that was not seen has no bytes and an unknown size."""

    requests: Messages
    responses: Messages


def pair(messages: Messages, gives_all: bool = False) -> tuple[Pairs, Messages]:
    """The exchanges that are complete or whose connection ended, and the messages that must wait.

    The sizes of bodies that ended later than their heads are written into `messages`.
    """
    rows = messages.rows
    exchanges = np.empty(len(rows), _EXCHANGE)
    table = np.zeros(2 << len(rows).bit_length(), _ENTRY)
    exchanges = exchanges[: _pair(rows, exchanges, table, _SEED)]
    sides, is_settled = exchanges["sides"], exchanges["is_settled"] | gives_all

    newest_first = np.flatnonzero(~is_settled)[::-1]
    is_seen = sides[newest_first] != _ABSENT
    sizes = (rows["length"][sides[newest_first]] * is_seen).sum(axis=1).cumsum()
    counts = is_seen.sum(axis=1).cumsum()
    is_settled[newest_first] = (sizes > MAX_WAITING_BYTES) | (counts > MAX_WAITING_MESSAGES)

    asked, answered = sides[is_settled].T
    waiting = sides[~is_settled].ravel()
    pairs = Pairs(_side(messages, asked, answered), _side(messages, answered, asked))
    return pairs, messages.where(waiting[waiting != _ABSENT])


def _side(messages: Messages, own: Rows, other: Rows) -> Messages:
    """An absent message takes its time and endpoints from the other side's."""
    is_absent = own == _ABSENT
    side = messages.where(np.where(is_absent, other, own))
    side.rows["length"][is_absent], side.rows["size"][is_absent] = 0, UNKNOWN_SIZE
    return side


@inlined
def _slot(table: Rows, connection: int, number: int, seed: int) -> int:
    """Where a key is, or would go. At least half of the table is empty."""
    at = mix(mix(seed, connection), number) & (len(table) - 1)
    while table[at].value and (table[at].connection != connection or table[at].number != number):
        at = (at + 1) & (len(table) - 1)
    return at


@kernel
def _pair(rows: Rows, exchanges: Rows, table: Rows, seed: int) -> int:
    """Fill `exchanges`, and return their number.

    The table holds, plus 1, the latest exchange of each number and the row of each latest end.
    """
    count = 0
    for position in range(len(rows)):
        row = rows[position]
        number = _NO_NUMBER if row.part == END else wide(row.number)
        entry = table[_slot(table, row.connection, number, seed)]
        entry.connection, entry.number = row.connection, number
        if row.part == END:
            entry.value = position + 1
            continue
        ended = table[_slot(table, row.connection, _NO_NUMBER, seed)].value
        side = 0 if row.from_client else 1
        is_open = entry.value > 0 and exchanges[entry.value - 1].first >= ended
        earlier = exchanges[entry.value - 1].sides[side] if is_open else _ABSENT
        if row.part == BODY_END and earlier != _ABSENT:
            rows[earlier].size = row.size
        elif row.part == BYTES:
            if not is_open or earlier != _ABSENT:
                exchanges[count].first, exchanges[count].sides[:] = position, _ABSENT
                count += 1
                entry.value = count
            exchanges[entry.value - 1].sides[side] = position
    for exchange in exchanges[:count]:
        asked, answered = exchange.sides[0], exchange.sides[1]
        is_whole = min(asked, answered) >= 0 and min(rows[asked].size, rows[answered].size) >= 0
        connection = rows[exchange.first].connection
        has_ended = table[_slot(table, connection, _NO_NUMBER, seed)].value > exchange.first
        exchange.is_settled = is_whole or has_ended
    return count
