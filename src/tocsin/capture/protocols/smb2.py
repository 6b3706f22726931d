"""Decodes SMB 2 and 3 (MS-SMB2), compounds included."""

from tocsin.capture.protocols import fields
from tocsin.capture.protocols import smb_operation as smb
from tocsin.capture.protocols.fields import Output, byte, le16, le32, le64
from tocsin.capture.protocols.ntlm_token import find_authenticate
from tocsin.capture.protocols.smb_operation import handle_of, note_data, note_write
from tocsin.capture.wire import Bytes, Row, Rows, mix
from tocsin.compilation import kernel, subroutine

_MAGIC, _BODY = 0x424D53FE, 64
_SESSION_SETUP, _TREE_CONNECT, _CREATE, _CLOSE, _READ, _WRITE, _IOCTL = 1, 3, 5, 6, 8, 9, 11
_SET_INFO = 17
_IS_RESPONSE, _IS_RELATED = 1, 4
_PIPE_TRANSCEIVE = 0x0011C017
_FILE_INFO, _RENAME_INFO, _DISPOSITION_INFO, _DISPOSITION_INFO_EX = 1, 10, 13, 64
_IGNORED = -1


@kernel
def decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        message = data[span.start : span.end]
        at, tree, handle, create = 4, 0, 0, out.rows[0]
        is_after_create = False
        while True:
            part = message[at:]
            if len(part) < _BODY + 2 or le32(part, 0) != _MAGIC:
                span.malformed = True
                break
            flags, following = le32(part, 16), le32(part, 20)
            if not flags & _IS_RELATED:
                tree, handle, is_after_create = mix(le64(part, 40), le32(part, 36)), 0, False
            kind = _response_kind(part) if flags & _IS_RESPONSE else _request_kind(part)
            if kind != _IGNORED:
                row = fields.new_row(out)
                row.kind, row.version, row.key, row.tree = kind, 2, le64(part, 24), tree
                if flags & _IS_RESPONSE:
                    _read_response(part, row)
                else:
                    span.malformed |= not _read_request(part, row, out)
                    # A related request acts on the file of the one before it.
                    if kind == smb.OPEN:
                        create, is_after_create = row, True
                    elif is_after_create:
                        row.handle, row.path = 0, create.path
                        create.closes |= kind == smb.CLOSE
                    else:
                        handle = row.handle = handle or row.handle
                row.start, row.end = row.start + at, row.end + at
            if following < _BODY:
                span.malformed |= following > 0
                break
            at += following


@subroutine
def _request_kind(part: Bytes) -> int:
    command = le16(part, 12)
    if command == _SESSION_SETUP:
        start = le16(part, _BODY + 12)
        return smb.LOGIN if find_authenticate(part, start, len(part)) >= 0 else _IGNORED
    if command == _SET_INFO:
        level = byte(part, _BODY + 3) if byte(part, _BODY + 2) == _FILE_INFO else 0
        if level in (_DISPOSITION_INFO, _DISPOSITION_INFO_EX):
            return smb.DELETE if byte(part, le16(part, _BODY + 8)) & 1 else _IGNORED
        return smb.RENAME if level == _RENAME_INFO else _IGNORED
    if command == _IOCTL and le32(part, _BODY + 4) != _PIPE_TRANSCEIVE:
        return _IGNORED
    return _kind(command)


@subroutine
def _response_kind(part: Bytes) -> int:
    command = le16(part, 12)
    if le32(part, 8) in (smb.PENDING, smb.MORE_PROCESSING) or command == _CLOSE:
        return _IGNORED
    return _kind(command)


@subroutine
def _kind(command: int) -> int:
    for known, kind in (
        (_READ, smb.READ),
        (_WRITE, smb.WRITE),
        (_CREATE, smb.OPEN),
        (_CLOSE, smb.CLOSE),
        (_IOCTL, smb.TRANSCEIVE),
        (_SET_INFO, smb.DELETE),
        (_TREE_CONNECT, smb.CONNECT),
        (_SESSION_SETUP, smb.LOGIN),
    ):
        if command == known:
            return kind
    return _IGNORED


@subroutine
def _read_request(part: Bytes, row: Row, out: Output) -> bool:
    """Whether all that it needs was there."""
    kind = row.kind
    if kind == smb.LOGIN:
        row.start = le16(part, _BODY + 12)
        row.end = row.start + le16(part, _BODY + 14)
        return True
    if kind in (smb.CONNECT, smb.OPEN):
        at = _BODY + (4 if kind == smb.CONNECT else 44)
        start, end = le16(part, at), le16(part, at) + le16(part, at + 2)
        if kind == smb.OPEN:
            row.deletes = le32(part, _BODY + 40) & smb.DELETE_ON_CLOSE
        if at + 4 > len(part):
            return False
        row.path = fields.string(out, part, start, end, 2)
        return start == end or end <= len(part)
    at = _BODY + (8 if kind in (smb.CLOSE, smb.TRANSCEIVE) else 16)
    row.handle = handle_of(le64(part, at), le64(part, at + 8))
    if kind == smb.WRITE:
        note_write(part, le16(part, _BODY + 2), le32(part, _BODY + 4), le64(part, _BODY + 8), row)
    elif kind == smb.TRANSCEIVE:
        note_data(part, le32(part, _BODY + 24), le32(part, _BODY + 28), row)
    elif kind == smb.RENAME:
        start = le16(part, _BODY + 8) + 20
        row.new_path = fields.string(out, part, start, start + le32(part, start - 4), 2)
    return at + 16 <= len(part)


@subroutine
def _read_response(part: Bytes, row: Row) -> None:
    kind = row.kind
    row.is_response, row.status = 1, le32(part, 8)
    if kind == smb.OPEN and len(part) >= _BODY + 80:
        row.handle = handle_of(le64(part, _BODY + 64), le64(part, _BODY + 72))
    elif kind == smb.LOGIN:
        row.detail = le16(part, _BODY + 2) & 1
    elif kind == smb.READ:
        note_data(part, byte(part, _BODY + 2), le32(part, _BODY + 4), row)
    elif kind == smb.TRANSCEIVE:
        note_data(part, le32(part, _BODY + 32), le32(part, _BODY + 36), row)
