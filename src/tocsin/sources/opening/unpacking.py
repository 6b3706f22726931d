"""Unpacks nested compression and archives, with limits against decompression bombs."""

import io
import lzma
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from tocsin.errors import TocsinError
from tocsin.sources.format import HEAD_BYTES, Reading, Stream
from tocsin.sources.opening.byte_streams import Pipe, Slice
from tocsin.sources.opening.decompression import (
    Decompressing,
    Decompressor,
    Unpacked,
    decompressor_for,
)
from tocsin.sources.opening.frames import parquet_stream
from tocsin.sources.temporary.files import Copy

MAX_NESTING = 6
MAX_MEMBERS = 200_000
MAX_EXPANSION = 1000  # Times the stored size, once past FREE_EXPANSION bytes.
FREE_EXPANSION = 1 << 28

Opener = Callable[[], BinaryIO]


@dataclass
class Unpacker:
    """Unpacks one file down to its contents, within the limits."""

    reading: Reading
    name: str
    stored_bytes: Callable[[], int]  # Of a pipe, those that have come so far.
    members: int = 0
    member_bytes: int = 0

    def contents(
        self, stream: Stream, path: Path | None = None, depth: int = 0
    ) -> Iterator[Stream]:
        """`path` holds exactly the stream's bytes, if any file does."""
        head = stream.head
        if depth > MAX_NESTING:
            raise TocsinError(f"{self.name} is packed more than {MAX_NESTING} layers deep.")
        if decompressor := decompressor_for(head):
            opener: Opener = partial(self._decompress, stream.name, stream.open, decompressor)
            yield from self.contents(
                peek_stream(stream.name, opener, stream.reopens), None, depth + 1
            )
        elif head.startswith(b"PAR1"):
            yield parquet_stream(stream, path)
        elif head.startswith(b"PK\x03\x04") or head[257:262] == b"ustar":
            members = self._zip_members if head.startswith(b"PK\x03\x04") else self._tar_members
            seekable = stream.open if path else Copy(stream).open
            for name, size, opener in members(stream.name, seekable):
                self._count_member(size)
                if not _is_hidden(name):
                    member = peek_stream(f"{stream.name}:{name}", opener)
                    yield from self.contents(member, None, depth + 1)
        else:
            yield stream

    def _decompress(self, name: str, opener: Opener, decompressor: Decompressor) -> BinaryIO:
        new_decompressor, error = decompressor
        return self._guard(name, Decompressing(opener(), new_decompressor), (error,))

    def _guard(self, name: str, file: Any, errors: tuple[type[Exception], ...]) -> BinaryIO:
        damaged = partial(self._report_damage, name)
        errors = (EOFError, OSError, *errors)
        return io.BufferedReader(Unpacked(file, errors, damaged, self._check_size))

    def _tar_members(self, name: str, opener: Opener) -> Iterator[tuple[str, int, Opener]]:
        def open_member(member: tarfile.TarInfo) -> BinaryIO:
            return io.BufferedReader(Slice(opener(), member.offset_data, member.size))

        with opener() as file:
            try:
                for member in tarfile.open(fileobj=file, mode="r:"):  # noqa: SIM115
                    if member.isreg():
                        yield member.name, member.size, partial(open_member, member)
            except (tarfile.TarError, ValueError, OverflowError):
                self._report_damage(name, file.seek(0, io.SEEK_END))

    def _zip_members(self, name: str, opener: Opener) -> Iterator[tuple[str, int, Opener]]:
        errors = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)
        unreadable = (*errors, RuntimeError, ValueError, OSError)  # Also passwords and methods.

        def open_member(member: zipfile.ZipInfo) -> BinaryIO:
            try:
                file = archive.open(member.filename)
            except unreadable as error:
                raise TocsinError(f"{name} cannot be unpacked: {error}.") from error
            return self._guard(f"{name}:{member.filename}", file, errors)

        stored = opener()
        weakref.finalize(open_member, stored.close)
        try:
            archive = zipfile.ZipFile(stored)
        except unreadable as error:
            raise TocsinError(f"{name} is a damaged or incomplete zip archive.") from error
        if "xl/workbook.xml" in archive.NameToInfo:
            raise TocsinError(f"{name} is an Excel workbook. Save it as CSV.")
        for member in archive.infolist():
            if not member.filename.endswith("/"):
                yield member.filename, member.file_size, partial(open_member, member)

    def _count_member(self, size: int) -> None:
        self.members += 1
        self.member_bytes += size
        if self.members > MAX_MEMBERS:
            raise TocsinError(f"{self.name} holds more than {MAX_MEMBERS:,} files.")
        self._check_size(self.member_bytes)

    def _check_size(self, size: int) -> None:
        if size > max(FREE_EXPANSION, MAX_EXPANSION * self.stored_bytes()):
            raise TocsinError(
                f"{self.name} unpacks to more than {MAX_EXPANSION:,} times its size. "
                "If you trust it, unpack it first."
            )

    def _report_damage(self, name: str, position: int) -> None:
        tally = self.reading.tally
        sentence = f"{name} is damaged or cut short. What comes before that was read."
        if sentence not in tally.warnings:  # A stream may be opened more than once.
            tally.skip("damaged_archive", where=f"{name}, byte {position:,}")
            tally.warn(sentence)


def _is_hidden(member: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in PurePosixPath(member).parts)


def peek_stream(name: str, opener: Opener, reopens: bool = True) -> Stream:
    """A stream whose head has been read."""
    file = opener()
    head = file.read(HEAD_BYTES)
    if not reopens:
        return Stream(name, head, lambda: io.BufferedReader(Pipe(head, file)), reopens=False)
    file.close()
    return Stream(name, head, opener, is_small=len(head) < HEAD_BYTES)
