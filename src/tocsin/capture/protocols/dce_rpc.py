"""DCE-RPC calls (C706 and MS-RPCE), over TCP or a named pipe. No argument is copied."""

import polars as pl

from tocsin.capture.messages import Events, Messages
from tocsin.capture.protocols import fields, ntlm
from tocsin.capture.protocols.decoding import ORIGIN, Decoder, EagerParser, opened
from tocsin.capture.protocols.exchanges import Connections, Exchanges, Facts
from tocsin.capture.protocols.fields import Output, byte, le16, le32
from tocsin.capture.protocols.ntlm_token import find_authenticate
from tocsin.capture.wire import Bytes, Rows
from tocsin.compilation import kernel, subroutine
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.rpc_names import interface_name, interface_of_pipe, operation_name
from tocsin.records.tally import Tally

_REQUEST, _RESPONSE, _FAULT, _BIND, _ALTER, _ALTER_RESPONSE, _AUTH3 = 0, 2, 3, 11, 14, 15, 16
_FIRST_FRAGMENT, _HAS_OBJECT = 0x01, 0x80
_HEADER_SIZE, _TRAILER_SIZE = 16, 8
_LITTLE_ENDIAN = 0x10
_UNKNOWN, _NO_AUTH, _ENCRYPTED = 0, 1, 6
_REFUSALS = {5: "ACCESS_DENIED", 0x721: "SEC_PKG_ERROR"}
_REQUEST_CHALLENGE, _AUTHENTICATE = 4, (5, 15, 26)  # Operations of Netlogon.
_UUID_ORDER = (3, 2, 1, 0, -1, 5, 4, -1, 7, 6, -1, 8, 9, -1, 10, 11, 12, 13, 14, 15)  # -1: a dash.

_VERIFICATION = int.from_bytes(bytes.fromhex("8ae3137102f43671"), "little")  # MS-RPCE 2.2.2.13.
_CONTEXT_COMMAND, _MAX_VERIFICATION_SIZE = 2, 128

_CONTEXT, _STATED_CONTEXT, _CALL, _TOKEN, _REPLY = range(5)
_ROW = fields.row_type(
    "kind", "context", "number", "level", "is_weak", "start", "end", texts=("uuid",)
)


class RpcParser(EagerParser):
    def __init__(self) -> None:
        self._calls = Calls()

    def parse(self, messages: Messages, tally: Tally) -> Events:
        said, ended = opened(messages)
        said = said.with_columns(channel=pl.lit(0, pl.Int64), pipe=pl.lit(None, pl.String))
        return self._calls.read(messages.data, said, ended, tally)


class Calls:
    """Reads spans that each belong to a `channel` of their connection, and may have a `pipe`."""

    def __init__(self) -> None:
        self._decode = Decoder("dce_rpc", _decode, _ROW)
        self._contexts, self._stated, self._logins = Facts(), Facts(), Exchanges()

    def read(self, data: Bytes, spans: pl.DataFrame, ended: Connections, tally: Tally) -> Events:
        rows = self._decode(data, spans, tally).with_columns(
            pl.col("level").replace(_UNKNOWN, None),
            key=pl.col("channel") * (1 << 16) + pl.col("context"),
        )
        contexts = rows.filter(kind=_CONTEXT).select(
            *ORIGIN[:3], bound=interface_name(pl.col("uuid")), bound_level="level"
        )
        stated = rows.filter(kind=_STATED_CONTEXT).select(
            *ORIGIN[:3], stated=interface_name(pl.col("uuid"))
        )
        calls = self._contexts.look_up(rows.filter(kind=_CALL), contexts, ended)
        interface, by_pipe = pl.col("interface"), interface_of_pipe(pl.col("pipe"))
        calls = (
            self._stated.look_up(calls, stated, ended)
            # The interface that a client states is untrusted, so it is only a fallback.
            .with_columns(interface=pl.coalesce("bound", by_pipe, "stated"))
            .with_columns(
                operation=operation_name(interface, pl.col("number")),
                auth_level=pl.coalesce("level", "bound_level"),
                anomaly=pl.when(interface == "netlogon", is_weak=1).then(pl.lit("weak_challenge")),
            )
        )
        # The last message of NTLM has no answer of its own: the next call's shows the outcome.
        attempts = ntlm.with_account(data, rows.filter(kind=_TOKEN), tally)
        replies = rows.filter(kind=_REPLY).select(
            *ORIGIN[:3],
            success=~pl.col("number").is_in(list(_REFUSALS)),
            error=pl.col("number").replace_strict(_REFUSALS, default=None),
        )
        logins = self._logins.pair(attempts, replies, ended)
        return {
            RPC: calls,
            LOGIN: logins.with_columns(protocol=pl.lit("ntlm"), carrier=pl.lit("rpc")),
        }


@kernel
def _decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        message, at = data[span.start : span.end], 0
        while at + _HEADER_SIZE <= len(message):  # One write to a pipe may hold several.
            size = le16(message, at + 8)
            is_known = byte(message, at) == 5 and byte(message, at + 4) == _LITTLE_ENDIAN
            if not (is_known and size >= _HEADER_SIZE and _read(message[at : at + size], at, out)):
                span.malformed = True
                break
            at += size


@subroutine
def _read(pdu: Bytes, offset: int, out: Output) -> bool:
    kind, size, token_size = byte(pdu, 2), le16(pdu, 8), le16(pdu, 10)
    token = size - token_size
    if token_size and token - _TRAILER_SIZE < _HEADER_SIZE:
        return False
    level = byte(pdu, token - _TRAILER_SIZE + 1) if token_size else _UNKNOWN
    if kind == _REQUEST and byte(pdu, 3) & _FIRST_FRAGMENT:
        if len(pdu) < 24:
            return False
        at = _stated_interface(pdu, token) if level != _ENCRYPTED else 0
        if at:
            row = fields.new_row(out)
            row.kind, row.context, row.uuid = _STATED_CONTEXT, le16(pdu, 20), _uuid(pdu, at, out)
        row = fields.new_row(out)
        row.kind, row.context, row.number, row.level = _CALL, le16(pdu, 20), le16(pdu, 22), level
        if level != _ENCRYPTED and not byte(pdu, 3) & _HAS_OBJECT:
            row.is_weak = _has_weak_challenge(pdu[24:], le16(pdu, 22))
    elif kind in (_RESPONSE, _FAULT, _ALTER_RESPONSE):
        row = fields.new_row(out)
        row.kind, row.number = _REPLY, le32(pdu, 24) if kind == _FAULT else 0
    elif kind in (_BIND, _ALTER):
        at = 28
        for _ in range(byte(pdu, 24)):
            if at + 20 > len(pdu):
                return False
            row = fields.new_row(out)
            row.kind, row.context, row.uuid = _CONTEXT, le16(pdu, at), _uuid(pdu, at + 4, out)
            row.level = _NO_AUTH if kind == _BIND and not token_size else level
            at += 24 + 20 * byte(pdu, at + 2)
    if kind in (_ALTER, _AUTH3) and token_size and find_authenticate(pdu, token, size) >= 0:
        row = fields.new_row(out)
        row.kind, row.start, row.end = _TOKEN, offset + token, offset + size
    return True


@subroutine
def _stated_interface(pdu: Bytes, end: int) -> int:
    """Where the UUID is with which Windows ends its first call to an interface, or 0."""
    end = min(end, len(pdu))
    for at in range(max(end - _MAX_VERIFICATION_SIZE, 24) & ~3, end, 4):
        if fields.le64(pdu, at) == _VERIFICATION:
            command = at + 8
            while command + 20 <= end:
                if le16(pdu, command) & 0x3FFF == _CONTEXT_COMMAND:
                    return command + 4
                command += 4 + le16(pdu, command + 2)
    return 0


@subroutine
def _uuid(pdu: Bytes, at: int, out: Output) -> int:
    start = fields.mark(out)
    for place in _UUID_ORDER:
        if place < 0:
            fields.put(out, 0x2D)
        else:
            fields.put_hex(out, byte(pdu, at + place))
    return fields.since(out, start)


@subroutine
def _has_weak_challenge(stub: Bytes, number: int) -> bool:
    """Read as Netlogon's, whether a challenge or credential begins with five equal bytes.

    A patched server refuses just these (MS-NRPC 3.1.4.1). The Zerologon exploit depends on them.
    """
    if number != _REQUEST_CHALLENGE and number not in _AUTHENTICATE:
        return False
    for word in (4, 8):  # NDR, then NDR64.
        at = _after_string(stub, word, word) if le32(stub, 0) else word  # The server, if named.
        if number != _REQUEST_CHALLENGE:
            at, size = _after_string(stub, at, word), word // 2  # The account, and its type.
            at += -at % size + size
        at = _after_string(stub, at, word)  # The client.
        if at + 8 <= len(stub):
            return le32(stub, at) == le32(stub, at + 1)
    return False


@subroutine
def _after_string(stub: Bytes, at: int, word: int) -> int:
    """The offset after an NDR string, or one past the stub's end if there is none."""
    at += -at % word
    most, offset, length = le32(stub, at), le32(stub, at + word), le32(stub, at + 2 * word)
    return at + 3 * word + 2 * length if offset == 0 < length <= most else len(stub)
