"""Finds where a plain table's rows begin, and what its columns are called."""

import re
from collections import Counter

import polars as pl

from tocsin.errors import TocsinError
from tocsin.sources.format import Stream
from tocsin.sources.tabular.header import (
    SEPARATORS,
    Header,
    Start,
    cells,
    json_start,
    possible_starts,
    text_lines,
)
from tocsin.sources.tabular.values import decimals

_ARFF_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|(\S+))""", re.IGNORECASE)
_ARFF = re.compile(r"(?:\s*+%[^\n]*+)*+\s*+@relation", re.IGNORECASE)
_SAMPLED_RECORDS = 1000


def is_arff(head: bytes) -> bool:
    return bool(_ARFF.match(head.decode("utf-8-sig", errors="replace")))


def arff_start(stream: Stream) -> Start:
    """The attributes may be too many for the stream's head."""
    names, offset = [], 0
    with stream.open() as file:
        for number, line in enumerate(file, 2):
            offset += len(line)
            if attribute := _ARFF_ATTRIBUTE.match(line.decode(errors="replace")):
                names.append("".join(attribute.groups("")))
            elif line.strip().lower() == b"@data" and names:
                if file.read(100).lstrip().startswith(b"{"):
                    raise TocsinError(
                        f"{stream.name} is sparse ARFF. Save it in the dense form, or as CSV."
                    )
                return Start(Header("delimited", _distinct(tuple(names)), ","), offset, number)
    raise TocsinError(f"{stream.name} is ARFF without @attribute or @data lines.")


def text_start(head: bytes) -> Start | None:
    """Find the header: the first line with the most common number of cells."""
    if b"\0" in head[:256]:
        return None
    if start := json_start(head, _SAMPLED_RECORDS):
        return start
    if (starts := possible_starts(head)) and starts[0].header.syntax == "zeek":
        return starts[0]
    lines = [(number, *line) for number, line in enumerate(text_lines(head), 1) if line[0].strip()]
    best, width, separator = 0, 0, ""
    for mark in SEPARATORS[:-1]:
        widths = Counter(len(cells(line, mark)) for _, line, _ in lines)
        for count, times in widths.items():
            if count > 1 and 2 * times > len(lines) and count * times > best:
                best, width, separator = count * times, count, mark
    if not best:
        return _one_column(lines)
    for number, line, end in lines:
        names = cells(line, separator)
        if 2 * sum(map(bool, names)) > width and abs(len(names) - width) <= 1:
            if 2 * pl.Series(names).cast(pl.Float64, strict=False).null_count() > len(names):
                return Start(Header("delimited", _distinct(names), separator), end, number + 1)
            numbered = tuple(f"column_{index + 1}" for index in range(width))
            return Start(
                Header("delimited", numbered, separator), head.rindex(line, 0, end), number
            )
    return None


def _one_column(lines: list[tuple[int, bytes, int]]) -> Start | None:
    """Find the header of a one-column table, which must have numbers under a name."""
    names = [cells(line, ",") for _, line, _ in lines]
    is_word = decimals(pl.Series(["".join(row) for row in names], dtype=pl.String)).is_null()
    first = is_word.arg_min()
    if not first or is_word[first:].mean() > 0.25 or len(names[first - 1]) > 1:  # type: ignore[operator]
        return None
    number, _, end = lines[first - 1]
    return Start(Header("delimited", names[first - 1], ","), end, number + 1)


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    distinct: dict[str, None] = {}
    for index, name in enumerate(names, 1):
        name = name or f"column_{index}"
        while name in distinct:
            name += f"_{index}"
        distinct[name] = None
    return tuple(distinct)
