"""Decodes SMB 1 (MS-CIFS and MS-SMB), AndX chains included."""

from tocsin.capture.protocols import fields
from tocsin.capture.protocols import smb_operation as smb
from tocsin.capture.protocols.fields import Output, byte, le16, le32
from tocsin.capture.protocols.ntlm_token import find_authenticate
from tocsin.capture.protocols.smb_operation import handle_of, note_data, note_write
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.compilation import kernel, subroutine

_HEADER_SIZE = 32
_DELETE_DIRECTORY, _CLOSE, _DELETE, _RENAME, _READ, _WRITE = 0x01, 0x04, 0x06, 0x07, 0x0A, 0x0B
_LOCKING, _OPEN_ANDX, _READ_ANDX, _WRITE_ANDX, _NT_CREATE = 0x24, 0x2D, 0x2E, 0x2F, 0xA2
_SESSION_SETUP, _LOGOFF, _TREE_CONNECT = 0x73, 0x74, 0x75
_TRANSACTION, _TRANSACTION2, _NT_TRANSACT = 0x25, 0x32, 0xA0  # The next number continues each.
_ANDX = (
    _LOCKING, _OPEN_ANDX, _READ_ANDX, _WRITE_ANDX, _NT_CREATE, _SESSION_SETUP, _LOGOFF,
    _TREE_CONNECT,
)  # fmt: skip
_NO_COMMAND, _IGNORED = 0xFF, -1
_PEEK_PIPE, _TRANSACT_PIPE = 0x23, 0x26
_SET_FILE_INFO, _RESERVED_SESSION_SETUP = 0x08, 0x0E
_DISPOSITION_LEVELS = (0x0102, 1013)
_NT_IOCTL = 2


@kernel
def decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        message = data[span.start + 4 : span.end]  # Offsets count from the header.
        command, at = byte(message, 4), _HEADER_SIZE
        chained_path = 0
        while command != _NO_COMMAND:
            words = at + 1
            if words + 2 * byte(message, at) + 2 > len(message):
                span.malformed = True
                break
            has_next = command in _ANDX and byte(message, at) >= 2
            following = byte(message, words) if has_next else _NO_COMMAND
            if byte(message, 9) & 0x80:
                _read_response(message, command, words, following == _NO_COMMAND, out)
            else:
                chained_path = _read_request(message, command, words, chained_path, out)
            if following != _NO_COMMAND and le16(message, words + 2) <= at:
                span.malformed = True
                break
            command, at = following, le16(message, words + 2)


@subroutine
def _kind(command: int) -> int:
    for known, kind in (
        (_READ_ANDX, smb.READ),
        (_WRITE_ANDX, smb.WRITE),
        (_NT_CREATE, smb.OPEN),
        (_CLOSE, smb.CLOSE),
        (_TRANSACTION, smb.TRANSACT),
        (_TRANSACTION2, smb.TRANSACT),
        (_NT_TRANSACT, smb.TRANSACT),
        (_TRANSACTION + 1, smb.SECONDARY),
        (_TRANSACTION2 + 1, smb.SECONDARY),
        (_NT_TRANSACT + 1, smb.SECONDARY),
        (_SESSION_SETUP, smb.LOGIN),
        (_TREE_CONNECT, smb.CONNECT),
        (_OPEN_ANDX, smb.OPEN),
        (_READ, smb.READ),
        (_WRITE, smb.WRITE),
        (_DELETE, smb.DELETE),
        (_DELETE_DIRECTORY, smb.DELETE),
        (_RENAME, smb.RENAME),
    ):
        if command == known:
            return kind
    return _IGNORED


@subroutine
def _new_row(message: Bytes, kind: int, command: int, out: Output) -> Row:
    row = fields.new_row(out)
    row.kind, row.version, row.tree = kind, 1, le16(message, 24)
    row.key = command << 32 | le16(message, 26) << 16 | le16(message, 30)
    return row


@subroutine
def _string(message: Bytes, at: int, out: Output) -> tuple[int, int]:
    """A string that a NUL ends, and the position after that."""
    width = 2 if le16(message, 10) & 0x8000 else 1
    at += at % width
    end = fields.terminator(message, at, width)
    return fields.string(out, message, at, max(end, at + 1), width), end + width


@subroutine
def _read_request(message: Bytes, command: int, words: int, chained_path: int, out: Output) -> int:
    """Returns the path that the chain has opened, on which its later commands act."""
    kind, count = _kind(command), byte(message, words - 1)
    rest = words + 2 * count + 2
    if kind == smb.LOGIN:
        _read_login(message, words, out)
    elif kind in (smb.TRANSACT, smb.SECONDARY):
        _read_transaction(message, command, words, out)
    elif kind != _IGNORED:
        row = _new_row(message, kind, command, out)
        if kind == smb.CONNECT:
            row.path = _string(message, rest + le16(message, words + 6), out)[0]
        elif kind == smb.OPEN:
            row.path = chained_path = _string(message, rest, out)[0]
            if command == _NT_CREATE:
                row.deletes = le32(message, words + 39) & smb.DELETE_ON_CLOSE
        elif kind in (smb.DELETE, smb.RENAME):
            row.path, after = _string(message, rest + 1, out)
            if kind == smb.RENAME:
                row.new_path = _string(message, after + 1, out)[0]
        elif chained_path:
            row.path = chained_path
        else:
            row.handle = handle_of(le16(message, words + (4 if command in _ANDX else 0)), 0)
        if command == _WRITE_ANDX:
            size = le16(message, words + 18) << 16 | le16(message, words + 20)
            offset = le32(message, words + 6) | (le32(message, words + 24) if count == 14 else 0)
            note_write(message, le16(message, words + 22), size, offset, row)
        elif command == _WRITE:
            note_write(message, rest + 3, le16(message, words + 2), le32(message, words + 4), row)
        _after_netbios(row)
    return chained_path


@subroutine
def _read_login(message: Bytes, words: int, out: Output) -> None:
    count, first = byte(message, words - 1), le16(message, words + 14)
    rest = words + 2 * count + 2
    if count == 12 and find_authenticate(message, rest, rest + first) >= 0:
        row = _new_row(message, smb.LOGIN, _SESSION_SETUP, out)
        row.start, row.end = rest, rest + first
        _after_netbios(row)
    elif count in (10, 13):  # Without SPNEGO, the names follow one or two responses.
        second = le16(message, words + 16) if count == 13 else 0
        row = _new_row(message, smb.LOGIN, _SESSION_SETUP, out)
        row.detail = max(first, second)
        row.account, after = _string(message, rest + first + second, out)
        row.account_domain = _string(message, after, out)[0]


@subroutine
def _read_transaction(message: Bytes, command: int, words: int, out: Output) -> None:
    if _kind(command) == smb.SECONDARY:
        _new_row(message, smb.SECONDARY, 0, out).detail = command - 1
        return
    _new_row(message, smb.PRIMARY, 0, out).detail = command
    subcommand = le16(message, words + (36 if command == _NT_TRANSACT else 28))
    anomaly = 0
    if command == _NT_TRANSACT:
        if le32(message, words + 7) > 0xFFFF and subcommand != _NT_IOCTL:
            anomaly = smb.OVERSIZED
        elif subcommand == 0:
            anomaly = smb.RESERVED
    elif command == _TRANSACTION2:
        parameters, details = le16(message, words + 20), le16(message, words + 24)
        is_disposition = le16(message, parameters + 2) in _DISPOSITION_LEVELS
        if subcommand == _RESERVED_SESSION_SETUP:
            anomaly = smb.RESERVED
        elif subcommand == _SET_FILE_INFO and is_disposition and byte(message, details) & 1:
            row = _new_row(message, smb.DELETE, command, out)
            row.handle = handle_of(le16(message, parameters), 0)
    elif byte(message, words + 26) == 2:  # A pipe's subcommand comes with its identifier.
        if subcommand == _PEEK_PIPE and le16(message, words + 30) == 0:
            anomaly = smb.PIPE_PROBE
        elif subcommand == _TRANSACT_PIPE:
            row = _new_row(message, smb.TRANSCEIVE, command, out)
            row.handle = handle_of(le16(message, words + 30), 0)
            note_data(message, le16(message, words + 24), le16(message, words + 22), row)
            _after_netbios(row)
    if anomaly:
        _new_row(message, smb.TRANSACT, command, out).anomaly = anomaly


@subroutine
def _read_response(message: Bytes, command: int, words: int, is_last: bool, out: Output) -> None:
    kind, count = _kind(command), byte(message, words - 1)
    status = le32(message, 5) if is_last else 0  # A chain stops at the command that fails.
    if kind in (_IGNORED, smb.CLOSE, smb.SECONDARY) or status == smb.MORE_PROCESSING:
        return
    row = _new_row(message, kind, command, out)
    row.is_response, row.status = 1, status
    if (
        status and not le16(message, 10) & 0x4000
    ):  # An error of DOS, whose class is in the low byte.
        row.status = status | 1 << 32
    if kind == smb.OPEN and count > 3:
        row.handle = handle_of(le16(message, words + (5 if command == _NT_CREATE else 4)), 0)
    elif kind == smb.LOGIN and count >= 3:
        row.detail = le16(message, words + 4) & 1
    elif command == _READ_ANDX and count >= 10:
        note_data(message, le16(message, words + 12), le16(message, words + 10), row)
    elif command == _TRANSACTION and count >= 10:
        note_data(message, le16(message, words + 14), le16(message, words + 12), row)
    _after_netbios(row)


@subroutine
def _after_netbios(row: Row) -> None:
    row.start, row.end = row.start + 4, row.end + 4
