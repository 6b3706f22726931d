"""Logins of MySQL, PostgreSQL and SQL Server. Passwords and their digests are never copied."""

import polars as pl

from tocsin.capture import catalog
from tocsin.capture.messages import Events, Messages
from tocsin.capture.protocols import fields, ntlm
from tocsin.capture.protocols.decoding import ORIGIN, Decoder, EagerParser, opened
from tocsin.capture.protocols.exchanges import Exchanges, Facts
from tocsin.capture.protocols.fields import Output, be32, byte, le16, le32, terminator
from tocsin.capture.protocols.ntlm_token import find_authenticate
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.compilation import kernel, subroutine
from tocsin.records.events.login import LOGIN
from tocsin.records.tally import Tally

_PROTOCOLS = {"mysql": "mysql", "postgresql": "postgresql", "tds": "mssql"}  # In catalog and event.
_MYSQL, _POSTGRESQL, _TDS = range(3)
_GREETING, _PRELOGIN, _REQUEST, _ACCEPTED, _REFUSED = range(5)
_ROW = fields.row_type("key", "kind", "start", "end", texts=("account", "host", "software", "code"))

_MYSQL_PROTOCOL_41, _MYSQL_NAME_AT = 0x200, 36
_USER = int.from_bytes(b"user")
_TDS_RESPONSE, _TDS_LOGIN, _TDS_SSPI, _TDS_PRELOGIN, _TDS_HEADER_SIZE = 0x04, 0x10, 0x11, 0x12, 8
_ERROR_TOKEN, _INFO_TOKEN, _LOGIN_TOKEN, _CHANGE_TOKEN = 0xAA, 0xAB, 0xAD, 0xE3
_LOGIN_FAILED = 18456
_QUOTE = 0x27


class DatabaseParser(EagerParser):
    def __init__(self) -> None:
        self._decode = Decoder("database_login", _decode, _ROW)
        self._greetings, self._exchanges = Facts(), Exchanges()

    def parse(self, messages: Messages, tally: Tally) -> Events:
        said, ended = opened(messages)
        variants = {catalog.number(name): place for place, name in enumerate(_PROTOCOLS)}
        said = said.with_columns(pl.col("variant").replace(variants))
        rows, kind = self._decode(messages.data, said, tally), pl.col("kind")
        greetings = rows.filter(kind=_GREETING).select(*ORIGIN[:3], server_software="software")
        requests = rows.filter(kind.is_in([_PRELOGIN, _REQUEST]))
        requests = self._greetings.look_up(requests, greetings, ended)
        replies = rows.filter(kind >= _ACCEPTED).select(
            *ORIGIN[:3], success=kind == _ACCEPTED, error="code", refused="account"
        )
        logins = self._exchanges.pair(
            ntlm.with_account(messages.data, requests, tally), replies, ended
        )
        # SQL Server's login is mostly encrypted, but not its answer. A refusal names the user.
        logins = logins.filter((kind == _REQUEST) | pl.col("success").is_not_null())
        is_ntlm = pl.col("method").is_not_null()
        protocol = pl.col("variant").replace_strict(dict(enumerate(_PROTOCOLS.values())))
        return {
            LOGIN: logins.with_columns(
                pl.coalesce("user", "account", "refused"),
                pl.coalesce("workstation", "host"),
                protocol=pl.when(is_ntlm).then(pl.lit("ntlm")).otherwise(protocol),
                carrier=pl.when(is_ntlm).then(protocol),
                client_software="software",
            )
        }


@kernel
def _decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        message = data[span.start : span.end]
        if span.variant == _MYSQL:
            span.malformed = not _read_mysql(message, span.from_client, out)
        elif span.variant == _POSTGRESQL:
            span.malformed = not _read_postgresql(message, span.from_client, out)
        elif span.from_client:
            span.malformed = not _read_tds_request(message, out)
        elif byte(message, 0) == _TDS_RESPONSE:
            _read_tds_response(message, out)


@subroutine
def _new_row(kind: int, out: Output) -> Row:
    row = fields.new_row(out)
    row.kind = kind
    return row


@subroutine
def _terminated(message: Bytes, at: int, out: Output) -> int:
    end = terminator(message, at, 1)
    return fields.string(out, message, at, end, 1) if end < len(message) else 0


@subroutine
def _number(value: int, out: Output) -> int:
    start = fields.mark(out)
    fields.put_number(out, value)
    return fields.since(out, start)


@subroutine
def _read_mysql(message: Bytes, from_client: bool, out: Output) -> bool:
    sequence, first = byte(message, 3), byte(message, 4)
    if len(message) <= 4:
        return True
    if from_client:
        # Without a name after the zeros, it asks for TLS.
        is_login = sequence == 1 and le32(message, 4) & _MYSQL_PROTOCOL_41
        if is_login and len(message) > _MYSQL_NAME_AT and not fields.le64(message, 16):
            _new_row(_REQUEST, out).account = _terminated(message, _MYSQL_NAME_AT, out)
            return terminator(message, _MYSQL_NAME_AT, 1) < len(message)
    elif sequence == 0 and first == 10:
        _new_row(_GREETING, out).software = _terminated(message, 5, out)
    elif sequence >= 2 and first == 0:
        _new_row(_ACCEPTED, out)
    elif sequence >= 2 and first == 0xFF:
        _new_row(_REFUSED, out).code = _number(le16(message, 5), out)
    return True


@subroutine
def _read_postgresql(message: Bytes, from_client: bool, out: Output) -> bool:
    if from_client:
        if byte(message, 0) or fields.be16(message, 4) != 3:
            return True
        row, at = _new_row(_REQUEST, out), 8
        while byte(message, at):
            value = terminator(message, at, 1) + 1
            if value == at + 5 and be32(message, at) == _USER:
                row.account = _terminated(message, value, out)
            at = terminator(message, value, 1) + 1
        return at < len(message)
    if byte(message, 0) == 0x52 and len(message) == 9 and be32(message, 5) == 0:
        _new_row(_ACCEPTED, out)
    elif byte(message, 0) == 0x45:  # An error, whose field C is its SQLSTATE.
        row, at = _new_row(_REFUSED, out), 5
        while byte(message, at):
            if byte(message, at) == 0x43:
                row.code = _terminated(message, at + 1, out)
            at = terminator(message, at, 1) + 1
    return True


@subroutine
def _read_tds_request(message: Bytes, out: Output) -> bool:
    kind, body = byte(message, 0), message[_TDS_HEADER_SIZE:]
    if kind == _TDS_PRELOGIN:
        _new_row(_PRELOGIN, out)
    elif kind == _TDS_SSPI and find_authenticate(body, 0, len(body)) >= 0:
        row = _new_row(_REQUEST, out)
        row.start, row.end = _TDS_HEADER_SIZE, len(message)
    elif kind == _TDS_LOGIN:
        if len(body) < 86:
            return False
        if not le16(
            body, 80
        ):  # Otherwise Windows's authentication follows, as a request of its own.
            row = _new_row(_REQUEST, out)
            row.host, row.account = _tds_name(body, 36, out), _tds_name(body, 40, out)
            row.software = _tds_name(body, 48, out)
    return True


@subroutine
def _tds_name(login: Bytes, at: int, out: Output) -> int:
    """Null if it overlaps the password."""
    start, password = le16(login, at), le16(login, 44)
    end = start + 2 * le16(login, at + 2)
    if max(start, password) < min(end, password + 2 * le16(login, 46)):
        return 0
    return fields.string(out, login, start, end, 2)


@subroutine
def _read_tds_response(message: Bytes, out: Output) -> None:
    at = _TDS_HEADER_SIZE
    while byte(message, at) in (_INFO_TOKEN, _CHANGE_TOKEN):
        at += 3 + le16(message, at + 1)
    if byte(message, at) == _LOGIN_TOKEN:
        _new_row(_ACCEPTED, out)
    elif byte(message, at) == _ERROR_TOKEN:
        row = _new_row(_REFUSED, out)
        row.code = _number(le32(message, at + 3), out)
        if le32(message, at + 3) == _LOGIN_FAILED:  # In every language, the account is in quotes.
            start, end = 0, 0
            for place in range(at + 11, min(at + 11 + 2 * le16(message, at + 9), len(message)), 2):
                if le16(message, place) == _QUOTE:
                    start, end = end + 2, place
            if start > 2:
                row.account = fields.string(out, message, start, end, 2)
