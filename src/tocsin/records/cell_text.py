"""Escapes text from traffic against CSV (formula) injection, reversibly.

A cell that a spreadsheet or a terminal would obey starts with an apostrophe, and only such a cell
has escapes in it. Empty text has the apostrophe too, or it would pass for a missing value.
All other text stands as it is.
"""

import polars as pl

_MARK = "'"
_CONTROLS = [
    *range(0x20), *range(0x7F, 0xA0), 0x061C, 0x200E, 0x200F, *range(0x2028, 0x202F),
    *range(0x2066, 0x206A),
]  # fmt: skip
# In much of the world a spreadsheet starts a new cell at a semicolon.
_ESCAPES = {chr(code): f"\\u{code:04x}" for code in (*_CONTROLS, ord(";"), ord("\\"))}
_UNSAFE = rf"""^$|^{_MARK}|(^|;)[\s"]*[=+\-@]|[{"".join(_ESCAPES[chr(c)] for c in _CONTROLS)}]"""


def protect(cells: pl.Series) -> pl.Series:
    unsafe = cells.str.contains(_UNSAFE).fill_null(False)
    if not unsafe.any():
        return cells
    return cells.zip_with(~unsafe, _MARK + cells.str.replace_many(_ESCAPES))


def restore(cells: pl.Series) -> pl.Series:
    marked = cells.str.starts_with(_MARK).fill_null(False)
    if not marked.any():
        return cells
    originals = cells.str.slice(1).str.replace_many(list(_ESCAPES.values()), list(_ESCAPES))
    return cells.zip_with(~marked, originals)
