"""Finds the names of a table's columns at the start of a stream."""

import csv
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal

from tocsin.sources.tabular.envelopes import Envelope

PATH_MARK = "/"  # Between the keys of nested JSON.
SEPARATORS = ("\t", ",", ";", "|", " ")
ZEEK_FIELDS = b"#fields"
# Labelled Zeek logs of the Stratosphere Laboratory join their last columns like this.
LABEL_GAP = b"   "

_TITLE_LINES = 30
_SAMPLED_RECORDS = 4
_LINE = re.compile(rb"([^\r\n]*)(?:\r*\n|\r|\Z)")
_JSON_START = re.compile(rb'\s*+(?:(?:#|//|```)[^\n]*+\s*+)*+(\[\s*)?(?=\{\s*")')
_DATA_ROW = re.compile(rb"[\t,;| ]\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}([\t,;| ])\d+(?:\.[\d.]+)?\1")
_NUMBER = re.compile(r"[-+]?[\d.,]+")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name without case or punctuation, so that id.orig_h equals ID_ORIG_H."""
    if name == "_path":  # The name of a Zeek log, some of which have a `path` too.
        return name
    return re.sub(r"[\W_]", "", name).lower() or name


@dataclass(frozen=True)
class Header:
    """How a table is written. Tables with equal headers can be parsed as one."""

    syntax: Literal["delimited", "zeek", "json", "frame"]
    names: tuple[str, ...]
    separator: str = ""
    has_label_gap: bool = False
    one_per_line: bool = True  # False for a JSON array, and for indented JSON.
    textual: frozenset[str] = frozenset()  # JSON keys whose values were seen to be strings.
    set_separator: str = ","  # Between the members of a set in Zeek's text.
    path: str = ""  # Zeek's name for the log.
    envelope: Envelope | None = None  # What must first be taken off each line.

    @cached_property
    def by_plain_name(self) -> dict[str, str]:
        return {plain(name): name for name in reversed(self.names)}


@dataclass(frozen=True)
class Start:
    """A header, and where the rows under it begin."""

    header: Header
    offset: int = 0
    line: int = 1


def text_lines(head: bytes) -> Iterator[tuple[bytes, int]]:
    """The first lines, each with the offset of the next."""
    matches = _LINE.finditer(head, _after_bom(head))
    return ((match[1], match.end()) for match in islice(matches, _TITLE_LINES) if match[0])


def cells(line: bytes, separator: str) -> tuple[str, ...]:
    text = line.decode(errors="replace")
    if '"' in text:
        row = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        row = text.split(separator)
    return tuple(cell.strip() for cell in row)


@lru_cache(maxsize=1)
def possible_starts(head: bytes) -> tuple[Start, ...]:
    """Every line near the top that might name the columns, or else the keys of JSON records."""
    if b"\0" in head[:256]:
        return ()
    if start := json_start(head, _SAMPLED_RECORDS):
        return (start,)
    starts: list[Start] = []
    so_far = Header("zeek", ())
    for number, (line, end) in enumerate(text_lines(head), 2):
        so_far = after_zeek_comment(so_far, line)
        if line.lstrip(b'"').startswith(ZEEK_FIELDS):
            return (Start(so_far, end, number),)
        if _DATA_ROW.search(line):
            break
        starts += (Start(header, end, number) for header in _headers(line))
    return tuple(starts)


def json_start(head: bytes, records: int) -> Start | None:
    """The columns are the keys of the first few `records`."""
    if not (opening := _JSON_START.match(head, _after_bom(head))):
        return None
    header = _json_header(head[opening.end() :].decode(errors="replace"), not opening[1], records)
    return Start(header, opening.end(), head.count(b"\n", 0, opening.end()) + 1)


def _after_bom(head: bytes) -> int:
    return len(head) - len(head.removeprefix(BOM_UTF8))


def after_zeek_comment(header: Header, line: bytes) -> Header:
    """The header, updated by a line such as `#set_separator` or `#fields`."""
    if line.lstrip(b'"').startswith(ZEEK_FIELDS):
        return replace(zeek_header(line), set_separator=header.set_separator, path=header.path)
    if not (option := re.fullmatch(rb"#(set_separator|path).([^\t\r\n]+)\s*", line)):
        return header
    value = option[2].decode(errors="replace")
    if option[1] == b"path":
        return replace(header, path=value)
    # A spreadsheet quotes the separator, and pads the line with empty cells.
    return replace(header, set_separator=value[1] if value[:3:2] == '""' else value[0])


@lru_cache(maxsize=256)
def zeek_header(line: bytes) -> Header:
    line = line.replace(b'"', b"").rstrip()
    mark = line[len(ZEEK_FIELDS) : len(ZEEK_FIELDS) + 1].decode(errors="replace")
    separator = mark if mark in SEPARATORS else "\t"
    names = cells(line.replace(LABEL_GAP, separator.encode()), separator)[1:]
    while names and not names[-1]:
        names = names[:-1]
    return Header("zeek", names, separator, has_label_gap=LABEL_GAP in line)


@lru_cache(maxsize=256)
def _headers(line: bytes) -> tuple[Header, ...]:
    found = []
    for separator in SEPARATORS:
        names = cells(line, separator) if line.count(separator.encode()) > 1 else ()
        if names and not any(map(_NUMBER.fullmatch, names)):
            found.append(Header("delimited", names, separator))
    return tuple(found)


def _json_header(text: str, is_bare: bool, records: int) -> Header:
    keys: dict[str, bool] = {}
    one_per_line, position = is_bare, 0
    decode = json.JSONDecoder(strict=False).raw_decode
    for index in range(records):
        try:
            record, end = decode(text, position)
            keys.update(_leaves(record))
        except (ValueError, RecursionError):
            end = text.find("\n", position)
            if end < 0 and not keys:  # The first record is longer than the head.
                keys = dict.fromkeys(re.findall(r'"(\w+)"\s*:', text[:256]), True)
        else:
            following = text[end : end + 8].lstrip(" \t\r")[:1]
            if index == 0 and (following not in "\n" or "\n" in text[:end]):
                one_per_line = False
        if end < 0 or (position := text.find("{", end)) < 0:
            break
    textual = frozenset(key for key, is_text in keys.items() if is_text)
    return Header("json", tuple(sorted(keys)), one_per_line=one_per_line, textual=textual)


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, bool]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, prefix + key + PATH_MARK)
        else:
            yield prefix + key, isinstance(value, str)
