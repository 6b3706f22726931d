"""An SMB2 session that copies a program and runs it as a service, after [MS-SMB2] and [MS-NLMP].

The program is a bare header, and the proofs of identity and sealed arguments are noise.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from uuid import UUID

from tocsin.simulation.wire import Exchange

PROGRAM = b"MZ".ljust(60, b"\0") + struct.pack("<I", 64) + b"PE".ljust(30_000, b"\0")

_NEGOTIATE, _SESSION_SETUP, _TREE_CONNECT, _CREATE, _CLOSE, _WRITE, _IOCTL = 0, 1, 3, 5, 6, 9, 11
_MORE_PROCESSING = 0xC0000016
_DIALECT, _TRANSCEIVE, _DISK, _PIPE = 0x0210, 0x0011C017, 1, 2
_REQUEST, _RESPONSE, _BIND, _BIND_ACK = 0, 2, 11, 12
_NTLM, _SEALED, _UNICODE = 10, 6, 1
_SVCCTL = UUID("367abb81-9844-35f1-ad32-98f038001003").bytes_le + struct.pack("<I", 2)
_NDR = UUID("8a885d04-1ceb-11c9-9fe8-08002b104860").bytes_le + struct.pack("<I", 2)
_OPEN_MANAGER, _CREATE_SERVICE, _START_SERVICE = 15, 12, 19


@dataclass
class Session:
    """Each method gives the exchanges of one step. Use them in order."""

    random: Random
    server: str
    _messages: int = 0
    _tree: int = 0

    def log_in(self, domain: str, user: str, workstation: str) -> Iterator[Exchange]:
        random = self.random
        offer = struct.pack("<HHH6x16s8xH", 36, 1, 1, random.randbytes(16), _DIALECT)
        limits = random.randbytes(16), *[1 << 20] * 3
        choice = struct.pack("<HHH2x16s4xIII16xHH4x", 65, 1, _DIALECT, *limits, 128, 0)
        yield self._exchange(_NEGOTIATE, offer, choice)
        opening = b"NTLMSSP\0" + struct.pack("<II16x", 1, _UNICODE)
        challenge = b"NTLMSSP\0" + struct.pack("<I8xI8s16x", 2, _UNICODE, random.randbytes(8))
        yield self._setup(opening, challenge, _MORE_PROCESSING)
        proof = random.randbytes(16) + struct.pack("<BB14x8s8x", 1, 1, random.randbytes(8))
        head, parts = b"NTLMSSP\0" + struct.pack("<I", 3), b""
        for part in (bytes(24), proof, _wide(domain), _wide(user), _wide(workstation), b""):
            head += struct.pack("<HHI", len(part), len(part), 64 + len(parts))
            parts += part
        yield self._setup(head + struct.pack("<I", _UNICODE) + parts, b"")

    def copy_program(self, name: str) -> Iterator[Exchange]:
        yield from self._open("ADMIN$", _DISK, name)
        write = struct.pack("<HHI8x16s16x", 49, 112, len(PROGRAM), self._file) + PROGRAM
        yield self._exchange(_WRITE, write, struct.pack("<H2xI8x", 17, len(PROGRAM)))
        close = struct.pack("<H6x16s", 24, self._file)
        yield self._exchange(_CLOSE, close, struct.pack("<H58x", 60))

    def run_service(self) -> Iterator[Exchange]:
        yield from self._open("IPC$", _PIPE, "svcctl")
        bind = struct.pack("<HH4xIHH", 4280, 4280, 1, 0, 1) + _SVCCTL + _NDR
        accepted = struct.pack("<HHI4xI4x", 4280, 4280, 1, 1) + _NDR
        yield self._transceive(self._pdu(_BIND, bind), self._pdu(_BIND_ACK, accepted))
        for operation, size in ((_OPEN_MANAGER, 64), (_CREATE_SERVICE, 240), (_START_SERVICE, 32)):
            call = struct.pack("<I2xH", size, operation) + self.random.randbytes(size)
            result = struct.pack("<I4x", 32) + self.random.randbytes(32)
            yield self._transceive(self._pdu(_REQUEST, call), self._pdu(_RESPONSE, result))

    @property
    def _file(self) -> bytes:
        """Each share has one file open."""
        return struct.pack("<QQ", self._tree, self._tree)

    def _setup(self, said: bytes, answered: bytes, status: int = 0) -> Exchange:
        request = struct.pack("<H10xHH8x", 25, 88, len(said)) + said
        response = struct.pack("<H2xHH", 9, 72, len(answered)) + answered
        return self._exchange(_SESSION_SETUP, request, response, status)

    def _open(self, share: str, share_type: int, name: str) -> Iterator[Exchange]:
        self._tree += 1
        path, file = _wide(rf"\\{self.server}\{share}"), _wide(name)
        connect = struct.pack("<H2xHH", 9, 72, len(path)) + path
        yield self._exchange(_TREE_CONNECT, connect, struct.pack("<HB13x", 16, share_type))
        create = struct.pack("<H42xHH8x", 57, 120, len(file)) + file
        yield self._exchange(_CREATE, create, struct.pack("<H62x16s8x", 89, self._file))

    def _pdu(self, kind: int, body: bytes) -> bytes:
        signature = b""
        if kind in (_REQUEST, _RESPONSE):
            signature = struct.pack("<I12s", 1, self.random.randbytes(12))
            body += struct.pack("<BB6x", _NTLM, _SEALED) + signature
        sizes = 16 + len(body), len(signature)
        return struct.pack("<4BIHHI", 5, 0, kind, 3, 0x10, *sizes, self._messages) + body

    def _transceive(self, said: bytes, answered: bytes) -> Exchange:
        control = _TRANSCEIVE, self._file
        request = struct.pack("<H2xI16sII12xII4x", 57, *control, 120, len(said), 4280, 1)
        response = struct.pack("<H2xI16sI4xII8x", 49, *control, 112, 112, len(answered))
        return self._exchange(_IOCTL, request + said, response + answered)

    def _exchange(self, command: int, request: bytes, response: bytes, status: int = 0) -> Exchange:
        def message(body: bytes, status: int, is_response: bool) -> bytes:
            fields = status, command, 1, is_response, self._messages, self._tree, command > 0
            whole = b"\xfeSMB" + struct.pack("<H2xIHHI4xQ4xIQ16x", 64, *fields) + body
            return len(whole).to_bytes(4) + whole

        exchange = message(request, 0, False), message(response, status, True)
        self._messages += 1
        return exchange


def _wide(text: str) -> bytes:
    return text.encode("utf-16-le")
