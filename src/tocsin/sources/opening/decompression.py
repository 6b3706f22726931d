"""gzip, zstd, xz and bzip2, read so that damage loses only what comes after it."""

import bz2
import io
import lzma
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, BinaryIO

_STEP = 1 << 18  # Bytes unpacked at once, and so the most that damage can take with it.
Decompressor = tuple[Callable[[], Any], type[Exception]]
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


def decompressor_for(head: bytes) -> Decompressor | None:
    if head.startswith(b"\x1f\x8b\x08"):
        from isal import igzip_lib

        gzip = partial(igzip_lib.IgzipDecompressor, flag=igzip_lib.DECOMP_GZIP)
        return gzip, igzip_lib.IsalError  # type: ignore[return-value]
    if _ZSTD.match(head):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.ZstdDecompressor, zstd.ZstdError
    if head.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMADecompressor, lzma.LZMAError
    return (bz2.BZ2Decompressor, OSError) if _BZIP2.match(head) else None


class Decompressing(io.RawIOBase):
    """Decompresses concatenated members. The libraries' own readers lose data before a cut."""

    def __init__(self, source: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self._source, self._new_decompressor = source, new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            packed = b""
            if self._decompressor.eof:
                packed = self._decompressor.unused_data.lstrip(b"\0")  # Padding.
                while not packed and (more := self._more()):
                    packed = more.lstrip(b"\0")
                if not packed:
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (packed := self._more()):
                raise EOFError
            if unpacked := self._decompressor.decompress(packed, min(len(buffer), _STEP)):
                memoryview(buffer).cast("B")[: len(unpacked)] = unpacked
                return len(unpacked)

    def _more(self) -> bytes:
        return bytes(self._source.read1(_STEP // 4))  # type: ignore[attr-defined]

    def close(self) -> None:
        self._source.close()
        super().close()


class Unpacked(io.RawIOBase):
    """A decompressor's output, which ends at the first damage so that all before it is kept."""

    def __init__(
        self,
        file: io.RawIOBase | io.BufferedIOBase,
        errors: tuple[type[Exception], ...],
        on_damage: Callable[[int], None],
        check_size: Callable[[int], None],
    ) -> None:
        self._file, self._errors = file, errors
        self._on_damage, self._check_size = on_damage, check_size
        self._size, self._damaged = 0, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._damaged:
            return 0
        try:
            count = self._file.readinto(memoryview(buffer).cast("B")[:_STEP]) or 0
        except self._errors:
            self._damaged = True
            self._on_damage(self._size)
            return 0
        self._size += count
        self._check_size(self._size)
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
