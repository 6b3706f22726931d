"""One request or response of SMB 1 or 2, in the terms that the two share."""

from tocsin.capture.protocols import fields
from tocsin.capture.protocols.fields import byte
from tocsin.capture.wire import Bytes, Row, mix
from tocsin.compilation import subroutine

ACTIONS = ("connect", "open", "read", "write", "delete", "rename", "transact")
CONNECT, OPEN, READ, WRITE, DELETE, RENAME, TRANSACT = range(len(ACTIONS))
# Operations that are no action. A pipe's TRANSCEIVE is a write and a read in one.
TRANSCEIVE, CLOSE, LOGIN, PRIMARY, SECONDARY = range(len(ACTIONS), len(ACTIONS) + 5)
ANOMALIES = (
    None,
    "mixed_transaction",
    "oversized_transaction",
    "reserved_subcommand",
    "pipe_probe",
)
MIXED, OVERSIZED, RESERVED, PIPE_PROBE = range(1, len(ANOMALIES))

PENDING, MORE_PROCESSING = 0x103, 0xC0000016
DELETE_ON_CLOSE = 0x1000

ROW = fields.row_type(
    "kind",
    "version",
    "is_response",
    "key",  # Shared by a request and its response.
    "status",
    "tree",
    "handle",  # Of an open file. 0 if the request has the path itself.
    "deletes",  # An open whose file goes when it is closed,
    "closes",  # and one whose compound also closes it.
    "begins_file",  # A write at offset 0.
    "is_rpc",  # Its data begins like DCE-RPC. The parser knows whether the file is a pipe.
    "anomaly",
    "detail",  # A transaction's command; a login's response size, or that it became the guest.
    "start",  # An NTLM token, or the data that is read or written.
    "end",
    texts=("path", "new_path", "account", "account_domain"),
)


@subroutine
def handle_of(one: int, other: int) -> int:
    """A file's identifier in 46 bits, of which the highest is set."""
    return mix(mix(1, one), other) & (1 << 45) - 1 | 1 << 45


@subroutine
def note_data(message: Bytes, start: int, size: int, row: Row) -> None:
    row.start, row.end = start, start + size
    is_version_5 = byte(message, start) == 5 and byte(message, start + 1) <= 1
    row.is_rpc = size >= 16 and is_version_5 and fields.le32(message, start + 4) == 0x10


@subroutine
def note_write(message: Bytes, start: int, size: int, offset: int, row: Row) -> None:
    note_data(message, start, size, row)
    row.begins_file = offset == 0 and 0 < start < min(start + size, len(message))
