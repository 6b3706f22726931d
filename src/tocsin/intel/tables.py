"""Feeds with columns: CSV, and Zeek's intelligence files."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from tocsin.intel.entries import NOT_FOR_DETECTION, OTHER_TYPE, entries
from tocsin.intel.indicators import NOT_AN_INDICATOR, indicators
from tocsin.intel.lists import HOSTS_LINE

_SAMPLE_LINES = 50
_SEPARATORS = "\t,;|"
# Names of columns, in lower case and without punctuation.
_ANY_VALUE = re.compile(r"(ioc|indicator|observable|attribute)(value)?|value")
_TYPED_VALUE = re.compile(
    r"(dst|dest|src|c2|bad)?(ip(v[46])?(addr(ess)?)?|address|cidr|network|subnet|domain(name)?"
    r"|host(name)?|fqdn|url|ja[34](md5|hash|fingerprint)?)"
)
_NO_VALUE = re.compile(r"ref|link|source|reporter|detail|file|name$")
_TYPE = re.compile(r"(ioc|indicator|attribute)?type")
_DESCRIPTIONS = (
    "description", "desc", "metadesc", "malwareprintable", "malware", "listingreason", "reason",
    "threat", "comment", "notes", "note", "eventinfo", "name", "family", "tags", "category",
    "threattype", "metasource",
)  # fmt: skip
# A file's name looks like a domain, and its MD5 like a JA3, so a stated type must be heeded.
_OTHER_TYPES = r"(?i)file|hash|sha-?[0-9]|md5|mail|mutex|regkey|user|software|link|comment|text"
_UNKNOWN = ("", "-", "None", "null")


class _Layout(NamedTuple):
    separator: str
    names: list[str]  # Empty where a column has none.
    has_header_row: bool
    values: list[int]  # The columns of indicators.


def read_table(lines: pl.DataFrame, comments: Sequence[str]) -> pl.DataFrame | None:
    """None if the lines are no table of indicators. One of the comments may name the columns."""
    sample = lines["text"].head(_SAMPLE_LINES)
    if sample.is_empty() or sample.str.contains(HOSTS_LINE).any():
        return None
    layouts = (_layout(sample.to_list(), comments, separator) for separator in _SEPARATORS)
    if not (layout := next(filter(None, layouts), None)):
        return None
    lines = lines.slice(layout.has_header_row)
    types = [n for n, name in enumerate(layout.names) if _TYPE.fullmatch(name)]
    flags = [n for n, name in enumerate(layout.names) if name == "toids"]
    described = [layout.names.index(name) for name in _DESCRIPTIONS if name in layout.names]
    if not any(layout.names):
        described = [n for n in range(len(layout.names)) if n not in layout.values]
    cells = _cells(lines["text"], layout, {*layout.values, *types, *flags, *described})
    skipped = pl.lit(None, pl.String)
    for type in map(_column, types):
        is_other = type.str.contains(_OTHER_TYPES) & ~type.str.contains("(?i)ja[34]")
        skipped = pl.when(is_other).then(pl.lit(OTHER_TYPE)).otherwise(skipped)
    for flag in map(_column, flags):
        is_off = flag.is_in(["0", "false", "False"])
        skipped = pl.when(is_off).then(pl.lit(NOT_FOR_DETECTION)).otherwise(skipped)
    words = (pl.when(it.str.contains(r"\pL{2}")).then(it) for it in map(_column, described))
    rows = cells.with_columns(
        lines["line"], skipped=skipped, description=pl.coalesce(*words, pl.lit(None, pl.String))
    )
    values = list(map(_column, layout.values))
    is_blank = pl.all_horizontal(value.is_null() for value in values)
    parts = [rows.with_columns(text=value).drop_nulls("text") for value in values]
    blank = rows.filter(is_blank).with_columns(text=pl.lit(""))
    return pl.concat(map(entries, [*parts, blank]))


def _layout(sample: list[str], comments: Sequence[str], separator: str) -> _Layout | None:
    rows = [_split(line, separator) for line in sample]
    remarks = [_split(re.sub(r"^#(fields\t)?\W*", "", it), separator) for it in comments]
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if width < 2 or count <= len(rows) / 2:
        return None
    is_value = _are_indicators([row[:width] + [""] * (width - len(row)) for row in rows])
    has_header_row = not any(is_value[0]) and len(rows[0]) >= width
    header = rows[0] if has_header_row else next((r for r in remarks[::-1] if _names(r)), [])
    names = [re.sub(r"[\W_]", "", name).lower() for name in header]
    names += [""] * (width - len(names))
    body = is_value[has_header_row:]
    filled = [n for n in range(width) if 2 * sum(row[n] for row in body) >= max(len(body), 1)]
    values = _value_columns(names) or [n for n in filled if not _NO_VALUE.search(names[n])][:1]
    if len(filled) == width and not any(names):
        values = filled
    return _Layout(separator, names, has_header_row, values) if values else None


def _names(cells: list[str]) -> bool:
    """Whether a comment is a header."""
    return len(cells) > 1 and bool(_value_columns([re.sub(r"[\W_]", "", c).lower() for c in cells]))


def _value_columns(names: list[str]) -> list[int]:
    """After a URL, its host and address may be shared with others. After those, it is a source."""
    if general := [n for n, name in enumerate(names) if _ANY_VALUE.fullmatch(name)]:
        return general[:1]
    typed = [n for n, name in enumerate(names) if _TYPED_VALUE.fullmatch(name)]
    if typed and names[typed[0]].endswith("url"):
        return typed[:1]
    return [n for n in typed if not names[n].endswith("url")]


def _split(line: str, separator: str) -> list[str]:
    if separator == "\t":
        return [cell.strip() for cell in line.split(separator)]
    reader = csv.reader(
        [line[:10_000].replace("\r", " ")], delimiter=separator, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader, [])]


def _are_indicators(rows: list[list[str]]) -> list[list[bool]]:
    cells = pl.DataFrame({"text": [cell for row in rows for cell in row]})
    known = (indicators(entries(cells))["skipped"].ne_missing(NOT_AN_INDICATOR)).to_list()
    return [known[start : start + len(rows[0])] for start in range(0, len(known), len(rows[0]))]


def _cells(texts: pl.Series, layout: _Layout, wanted: set[int]) -> pl.DataFrame:
    """Each line is one row, so that a stray quote cannot swallow the lines after it."""
    separator, last = re.escape(layout.separator).replace("\\\t", "\t"), max(wanted)
    if layout.separator != "\t" and texts.str.contains('"', literal=True).any():
        cell = rf' *(?:"(?:[^"]|"")*"?)?[^{separator}]*'
        cells = (texts + layout.separator).str.extract_all(rf"{cell}(?:{separator}|$)")
    else:
        cells = texts.str.split(layout.separator)
    columns = {
        str(n): cells.list.get(n, null_on_oob=True).str.strip_chars(f' "{layout.separator}')
        for n in range(last + 1)
        if n in wanted
    }
    return pl.DataFrame(columns).select(pl.when(~pl.all().is_in(_UNKNOWN)).then(pl.all()))


def _column(number: int) -> pl.Expr:
    return pl.col(str(number))
