"""Finds an NTLM message inside another protocol's, for the kernels of those that carry one."""

from tocsin.capture.protocols.fields import byte, le32, le64
from tocsin.capture.wire import Bytes
from tocsin.compilation import subroutine

HEADER_SIZE = 52
_SIGNATURE = int.from_bytes(b"NTLMSSP\0", "little")
_AUTHENTICATE = 3
_MAX_WRAPPING = 96  # Bytes of SPNEGO before the token.


@subroutine
def find_authenticate(message: Bytes, start: int, end: int) -> int:
    """Where an AUTHENTICATE message begins, or -1."""
    for at in range(start, min(min(end, len(message)) - HEADER_SIZE + 1, start + _MAX_WRAPPING)):
        if byte(message, at) == _SIGNATURE & 0xFF and le64(message, at) == _SIGNATURE:
            return at if le32(message, at + 8) == _AUTHENTICATE else -1
    return -1
