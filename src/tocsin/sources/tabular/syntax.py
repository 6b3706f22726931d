"""Splits a block of lines into cells: in one typed pass if it is clean, else carefully as text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from tocsin.sources.tabular.blocks import TextBlock, occurrences
from tocsin.sources.tabular.header import LABEL_GAP, PATH_MARK, plain
from tocsin.sources.tabular.number_formats import plain_numbers

Types = Mapping[str, pl.DataType]

_REFUSED = "tocsin.refused"
_PACKED = (b"\x1f", b"x", b"(")  # Polars would try to unpack text that begins like gzip or zstd.


@dataclass(frozen=True)
class Cells:
    """One row for each line of a block, in the columns that were asked for."""

    frame: pl.DataFrame
    broken: pl.Series | None = None  # Lines that are no whole record.
    filler: pl.Series | None = None  # Blank lines, comments, rules and repeated headers.


def split(block: TextBlock, types: Types, blanks: tuple[str, ...] = ()) -> Cells:
    if block.header.syntax == "json":
        return _json(block, types)
    return _parse_delimited(block, types, blanks)


def _parse_delimited(block: TextBlock, types: Types, blanks: tuple[str, ...]) -> Cells:
    header, text = block.header, block.text
    if header.has_label_gap:
        text = text.replace(LABEL_GAP, header.separator.encode())
    padding = f"{header.separator} ".encode()
    if text.count(padding, 0, text.find(b"\n")) == len(header.names) - 1:
        text = text.replace(padding, header.separator.encode())
    # Zeek does not quote, but a spreadsheet that saves its log again may.
    quoted = b'"' in text and (header.syntax == "delimited" or header.separator != "\t")
    quoted |= text.startswith(b'"')
    positions = {name: header.names.index(name) for name in types}

    def read(text: bytes, types: Types, ragged: bool = False) -> pl.DataFrame:
        looks_packed = int(text.startswith(_PACKED))
        schema = {str(index): pl.String() for index in range(len(header.names))}
        table = pl.scan_csv(
            b"\n" * looks_packed + text,
            skip_lines=looks_packed,
            has_header=False,
            schema=schema | {str(positions[name]): dtype for name, dtype in types.items()},
            separator=header.separator,
            quote_char='"' if quoted else None,
            null_values=list(blanks) or None,
            truncate_ragged_lines=ragged,
            missing_columns="insert",
            extra_columns="ignore" if ragged else "raise",
        )
        return table.select(pl.col(str(at)).alias(name) for name, at in positions.items()).collect()

    surplus = occurrences(text, header.separator) - block.lines * (len(header.names) - 1)
    if surplus == 0 or (quoted and surplus > 0):
        try:
            frame = read(text, types)
            # Separators inside quotes can make up for those that a short line lacks.
            is_all_text = set(types.values()) == {pl.String}
            is_plain_table = is_all_text and len(types) == len(header.names)
            may_be_short = surplus and is_plain_table and frame[header.names[-1]].has_nulls()
            # Where a column is of numbers, a header among the rows has failed to parse already.
            has_header = is_all_text and (frame.to_series() == frame.columns[0]).any()
            if frame.height == block.lines and not (may_be_short or has_header):
                return Cells(frame)
        except pl.exceptions.PolarsError:
            pass
    bare = text = _as_utf8(text)
    if quoted:
        text, bare = _with_sound_quotes(text, header.separator)
    frame = read(text, dict.fromkeys(types, pl.String()), ragged=True)
    numeric = [name for name, dtype in types.items() if dtype.is_numeric()]
    frame = frame.with_columns(
        plain_numbers(frame.select(pl.selectors.by_name(numeric)), header.separator).get_columns()
    )
    return _check_field_counts(frame, _lines(bare), block, max(positions.values()))


def _with_sound_quotes(text: bytes, separator: str) -> tuple[bytes, bytes]:
    """The text without stray quotes, and the same without separators inside quotes."""
    edge = re.escape(separator.encode())
    cell = rb'(?<![^\n%b]) *+("(?:[^"]|""){0,8192}+") *+(?![^\r\n%b])' % (edge, edge)
    parts = re.split(cell, text)
    outside = [part.replace(b'"', b"") for part in parts[::2]]
    parts[::2] = outside
    sound = b"".join(parts)
    parts[1::2] = [re.sub(rb'["\r\n%b]' % edge, b"", cell) for cell in parts[1::2]]
    return sound, b"".join(parts)


def _check_field_counts(
    frame: pl.DataFrame, lines: pl.Series, block: TextBlock, last_used: int
) -> Cells:
    header = block.header
    edge = re.escape(header.separator).replace("\\ ", " ").replace("\\\t", "\t")
    separators = lines.str.count_matches(header.separator, literal=True)
    # A value is whole only if a separator or the row's end follows it. Later cells may be left off.
    too_short = separators < min(last_used + 1, len(header.names) - 1)
    filled = lines.str.strip_chars_end(header.separator + " \r")
    too_long = filled.str.count_matches(header.separator, literal=True) >= len(header.names)
    names = plain("".join(header.names))
    again = r"[\W_]*".join(map(re.escape, names[:20])) + r"\W*$" * (len(names) <= 20)
    filler = lines.str.contains(rf"(?i)^(?:[-=\s{edge}]*$|\W*{again})")
    filler |= too_short & lines.str.contains("^(?:#|```)")
    return Cells(frame, (too_short | too_long) & ~filler, filler)


def _as_utf8(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()


def lines_of(text: bytes) -> pl.Series:
    return _lines(text if text.isascii() else _as_utf8(text))


def _lines(text: bytes) -> pl.Series:
    return pl.read_lines(b"\n" + text).to_series()[1:]


def _json(block: TextBlock, types: Types) -> Cells:
    try:
        if block.text.startswith(b"{"):
            frame = _read_json(block.text, types, lenient=False)
            if frame.height == block.lines:
                return Cells(frame)
    except pl.exceptions.PolarsError:
        pass
    lines = _lines(_as_utf8(block.text)).str.strip_chars(" \t\r\ufeff,")
    filler = lines.str.contains(r"^(?:[\[\]]?$|#|//|```)")
    sound = lines.str.starts_with("{") & lines.str.json_path_match("$").is_not_null()
    as_text = {name: dtype if dtype.is_nested() else pl.String() for name, dtype in types.items()}
    frame = _read_sound(lines.zip_with(sound, pl.Series(["{}"])), as_text)
    return Cells(frame, frame[_REFUSED].is_not_null() | (~sound & ~filler), filler)


def _read_sound(lines: pl.Series, types: Types) -> pl.DataFrame:
    """Polars refuses some valid JSON, such as endless numbers. Halving finds those lines."""
    try:
        text = lines.str.join("\n").cast(pl.Binary).item()
        return _read_json(text, {**types, _REFUSED: pl.Boolean()}, lenient=True)
    except pl.exceptions.PolarsError:
        if len(lines) == 1:
            return _read_sound(pl.Series([f'{{"{_REFUSED}":true}}']), types)
        half = len(lines) // 2
        return pl.concat([_read_sound(lines[:half], types), _read_sound(lines[half:], types)])


def _read_json(text: bytes, types: Types, lenient: bool) -> pl.DataFrame:
    tree: dict[str, Any] = {}
    columns = []
    for path, dtype in types.items():
        *parents, leaf = keys = path.split(PATH_MARK)
        branch = tree
        for key in parents:
            branch = branch.setdefault(key, {})
        branch[leaf] = dtype
        column = pl.col(keys[0])
        for key in keys[1:]:
            column = column.struct.field(key)
        columns.append(column.alias(path))
    return pl.read_ndjson(text, schema=_schema(tree), ignore_errors=lenient).select(columns)


def _schema(tree: dict[str, Any]) -> dict[str, pl.DataType]:
    return {
        key: pl.Struct(_schema(value)) if isinstance(value, dict) else value
        for key, value in tree.items()
    }
