"""Sniff the type of a body or file from its first bytes, ignoring its declared type."""

import numpy as np

from tocsin.capture.wire import Bytes, byte, le32, starts_with, wide
from tocsin.compilation import subroutine
from tocsin.records.events.content import CONTENTS

(PROGRAM, SCRIPT, ARCHIVE, DOCUMENT, SERIALIZED, HTML, MEDIA, TEXT, BINARY) = range(len(CONTENTS))

_LOOKED_AT = 256
_MAGIC = {
    PROGRAM: (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"dex\n0"),
    SCRIPT: (b"#!/", b"#! /", b"L\0\0\0\x01\x14\x02\0", b"#@~^"),  # With shortcuts, which run one.
    ARCHIVE: (
        b"PK\x03\x04", b"\x1f\x8b\x08", b"Rar!\x1a", b"7z\xbc\xaf", b"MSCF\0", b"\xfd7zXZ", b"BZh9",
        b"\x28\xb5\x2f\xfd", b"!<arch>", b"\xed\xab\xee\xdb", b"xar!", b"Cr24",
    ),
    DOCUMENT: (b"%PDF", b"\xd0\xcf\x11\xe0", b"{\\rt", b"\xe4\x52\x5c\x7b"),
    SERIALIZED: (b"\xac\xed\0\x05", b"rO0AB", b"\0\x01\0\0\0\xff\xff\xff", b"AAEAAAD/"),
    MEDIA: (
        b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"OggS", b"ID3", b"FLV\x01", b"wOFF",
        b"wOF2", b"\x1a\x45\xdf\xa3", b"\0\0\x01\0", b"CWS", b"FWS", b"ZWS", b"fLaC",
        b"\0\x01\0\0\0",
    ),
}  # fmt: skip
# Text is classified by its prefix, or else by keywords anywhere in it. All are in lower case.
_TEXT_STARTS = {
    HTML: (b"<!doctype h", b"<html", b"<head", b"<body", b"<meta", b"<title", b"<div", b"<!--"),
    SCRIPT: (b"<?php", b"<%", b"@echo ", b"<job", b"<package", b"<hta:", b"dim ", b"param("),
    MEDIA: (b"<svg", b"#extm3u"),
}  # fmt: skip
_SCRIPT_WORDS = (
    b"powershell", b"new-object ", b"createobject(", b"activexobject", b"wscript.", b"[system.",
    b"invoke-", b"frombase64string", b"on error resume", b"chmod +x", b"chmod 777", b"cd /tmp",
    b"$env:", b"-bxor", b"iex(", b"iex (", b"set-strictmode",
)  # fmt: skip


def _table(patterns: dict[int, tuple[bytes, ...]]) -> tuple[Bytes, Bytes]:
    """Rows of a content, a length and a pattern; and by first byte, where its rows start."""
    pairs = sorted((pattern, content) for content, some in patterns.items() for pattern in some)
    rows = [[content, len(pattern), *pattern.ljust(16)] for pattern, content in pairs]
    starts = np.searchsorted([pattern[0] for pattern, _ in pairs], np.arange(257))
    return np.array(rows, np.uint8), starts.astype(np.uint8)


_MAGIC_ROWS, _MAGIC_STARTS = _table(_MAGIC)
_START_ROWS, _START_STARTS = _table(_TEXT_STARTS)
_WORD_ROWS, _WORD_STARTS = _table({SCRIPT: _SCRIPT_WORDS})
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_IS_CONTROL = np.array([it < 0x20 and it not in b"\t\n\f\r\x1b" for it in range(256)], np.int8)
_FTYP = np.frombuffer(b"ftyp", np.uint8)
_PE, _PE_POINTER = 0x4550, 0x3C
_UTF8_MARK = 0xBFBBEF
_NONE = -1


@subroutine
def content_of(data: Bytes, start: int, end: int) -> int:
    """A position in CONTENTS. The span must not be empty."""
    first = byte(data, start)
    for row in range(_MAGIC_STARTS[first], _MAGIC_STARTS[first + 1]):
        length, same = wide(_MAGIC_ROWS[row, 1]), 0
        while same < min(length, end - start) and data[start + same] == _MAGIC_ROWS[row, 2 + same]:
            same += 1
        if same == length:
            return wide(_MAGIC_ROWS[row, 0])
    if starts_with(data, start + 4, end, _FTYP):
        return MEDIA
    controls = high = 0
    stop = min(end, start + _LOOKED_AT)
    for at in range(start, stop):
        controls += _IS_CONTROL[np.uintp(byte(data, at))]
        high += byte(data, at) >> 7
    if controls:
        return PROGRAM if _is_windows_program(data, start, end) else BINARY
    return _kind_of_text(data, start, stop, high)


@subroutine
def _is_windows_program(data: Bytes, start: int, end: int) -> bool:
    """Check for a PE header as well, since random bytes sometimes start with MZ."""
    if end - start < _PE_POINTER + 4 or le32(data, start) & 0xFFFF != 0x5A4D:
        return False
    at = start + le32(data, start + _PE_POINTER)
    return le32(data, at) == _PE if at + 4 <= end else at - start < 1 << 16


@subroutine
def _kind_of_text(data: Bytes, start: int, end: int, high: int) -> int:
    if end - start >= 4 and le32(data, start) & 0xFFFFFF == _UTF8_MARK:
        start += 3
    while start < end and byte(data, start) <= 0x20:
        start += 1
    found = _found(data, start, end, _START_ROWS, _START_STARTS) if start < end else _NONE
    if found != _NONE:
        return found
    for at in range(start, end - 4):
        if _found(data, at, end, _WORD_ROWS, _WORD_STARTS) != _NONE:
            return SCRIPT
    # A few random bytes may well hold no control character, but half of them are not ASCII.
    return BINARY if end - start < 32 and 3 * high > end - start else TEXT


@subroutine
def _found(data: Bytes, at: int, end: int, rows: Bytes, starts: Bytes) -> int:
    first = wide(_LOWER[np.uintp(byte(data, at))])
    for row in range(starts[first], starts[first + 1]):
        length, same = wide(rows[row, 1]), 1
        while same < min(length, end - at) and _LOWER[data[at + same]] == rows[row, 2 + same]:
            same += 1
        if same == length:
            return wide(rows[row, 0])
    return _NONE
