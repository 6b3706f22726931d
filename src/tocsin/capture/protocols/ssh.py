"""SSH banners, and each login's outcome, inferred from encrypted packet sizes (RFC 4252).

The server's first small encrypted packet is SERVICE_ACCEPT. With any usual cipher, USERAUTH_SUCCESS
is 8 or 16 bytes shorter than that, and USERAUTH_FAILURE never is. All failures have one size, which
the answer to the client's opening "none" request reveals.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.messages import END, SIZE, Events, Messages
from tocsin.capture.protocols.decoding import EagerParser
from tocsin.capture.protocols.exchanges import Held
from tocsin.compilation import kernel
from tocsin.records.events.login import LOGIN
from tocsin.records.tally import Tally

_MAX_BANNER = 255
_MIN_ACCEPT, _MAX_ACCEPT = 32, 100
# Sizes in bytes, relative to SERVICE_ACCEPT.
_SUCCESS = -16
_MAX_REFUSAL = 64  # It lists the methods that remain.
_MIN_KEY_ECHO = 48  # USERAUTH_PK_OK, which echoes an acceptable public key.
_MAX_NONE_REQUEST = 48  # The request with the method "none".
_MIN_KEY_OFFER = 160

# What a row is, and what it settles.
_BANNER, _FROM_CLIENT, _FROM_SERVER, _END = range(4)
_NOTHING, _ACCEPTED, _REFUSED, _UNTOLD = range(4)

Numbers = NDArray[np.int64]


class SshParser(EagerParser):
    """Holds a connection's rows until login succeeds, and re-evaluates them as more arrive."""

    def __init__(self) -> None:
        self._open, self._count = Held(), 0

    def parse(self, messages: Messages, tally: Tally) -> Events:
        new = self._rows(messages)
        first_new = self._count - len(new)
        rows = self._open.before(new).sort("connection", "order")
        client, server = (
            pl.when(pl.col("from_client") == side).then("banner").forward_fill().over("connection")
            for side in (True, False)
        )
        judged = rows.with_columns(client_software=client, server_software=server)
        # Paramiko does not ask which methods there are.
        asks_first = ~judged["client_software"].str.contains("paramiko").fill_null(False)
        columns = (*rows["connection", "role", "size"], asks_first)
        outcomes, requests = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
        is_key = np.zeros(len(rows), np.int64)
        connections, roles, sizes, asks = (np.array(column, np.int64) for column in columns)
        _judge(connections, roles, sizes, asks, outcomes, requests, is_key)

        # Rows that do not begin with a banner are not judged, so one such stands for "finished".
        is_first = rows["connection"].is_first_distinct().to_numpy()
        is_last_word = (outcomes == _ACCEPTED) | (is_first & (roles != _BANNER))
        is_needed = is_last_word | ~np.isin(connections, connections[is_last_word])
        self._open.keep(rows, is_needed, connections[roles == _END])
        outcome = pl.lit(pl.Series(outcomes))
        attempts = judged.with_columns(
            time=rows["time"].gather(requests),
            protocol=pl.lit("ssh"),
            success=pl.when(outcome != _UNTOLD).then(outcome == _ACCEPTED),
            method=pl.when(pl.Series(is_key) == 1).then(pl.lit("publickey")),
        )
        return {LOGIN: attempts.filter(outcome != _NOTHING, pl.col("order") >= first_new)}

    def _rows(self, messages: Messages) -> pl.DataFrame:
        rows = messages.rows
        starts = rows["offset"]
        line = messages.texts(
            np.where((rows["length"] > 4) & (rows["number"] < 8), starts, -1),
            starts + np.minimum(rows["length"], _MAX_BANNER),
        )
        banner = line.str.extract(r"^(SSH-[^?]*)")
        roles = np.select(
            [rows["part"] == END, rows["part"] != SIZE, rows["from_client"]],
            [_END, _BANNER, _FROM_CLIENT],
            _FROM_SERVER,
        )
        frame = messages.frame().with_columns(
            messages.column("from_client"), messages.column("size"), banner=banner, role=roles
        )
        frame = frame.filter((pl.col("role") != _BANNER) | pl.col("banner").is_not_null())
        self._count += len(frame)
        return frame.with_columns(order=np.arange(self._count - len(frame), self._count))


@kernel
def _judge(
    connections: Numbers,
    roles: Numbers,
    sizes: Numbers,
    asks_first: Numbers,
    outcomes: Numbers,
    requests: Numbers,
    is_key: Numbers,
) -> None:
    """For each row that ends an attempt: the outcome, and the row of its request."""
    first = accept = refusal = request = question = attempts = 0
    is_waiting = is_over = False
    for row in range(len(roles)):
        size = sizes[row]
        if row == 0 or connections[row] != connections[row - 1]:
            first, accept, refusal, request, question, attempts = row, 0, 0, -1, -1, 0
            is_waiting, is_over = False, roles[row] != _BANNER
        if is_over or roles[row] == _BANNER:
            continue
        if roles[row] == _END:
            if not attempts:
                outcomes[row], requests[row] = _UNTOLD, first
        elif roles[row] == _FROM_CLIENT:
            request, is_waiting = row, True
            if accept and question < 0 and size != accept:
                question = row
        elif not accept:
            if request >= 0 and _MIN_ACCEPT <= size <= _MAX_ACCEPT:
                accept, is_waiting = size, False
        elif accept + _SUCCESS <= size < accept:
            outcomes[row], is_over = _ACCEPTED, True
        elif (
            is_waiting and not size == sizes[request] == accept
        ):  # Unless the service is asked anew.
            largest = _MAX_REFUSAL if request == question else _MIN_KEY_ECHO - 1
            is_question = request == question and asks_first[row]
            is_question = is_question and sizes[request] <= accept + _MAX_NONE_REQUEST
            # A login banner may precede the answer to the "none" request, so the last size counts.
            if (is_question or not refusal) and accept <= size <= accept + largest:
                refusal = size
            if size == refusal and not is_question:
                outcomes[row], is_waiting, attempts = _REFUSED, False, attempts + 1
        if outcomes[row] in (_ACCEPTED, _REFUSED):
            requests[row], is_key[row] = request, sizes[request] >= accept + _MIN_KEY_OFFER
