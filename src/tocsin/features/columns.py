"""Finding a table's columns, whatever the case and spacing of its header."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.cicflowmeter_names import cicflowmeter_key


def key(name: str) -> str:
    """A name without case and punctuation, so that ` Src Bytes` matches `src_bytes`."""
    return re.sub(r"[\W_]+", "", name).casefold()


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def find(table: pl.DataFrame, name: str) -> str | None:
    """The table's own spelling of a column."""
    if name in table:
        return name
    wanted = key(name)
    matches = [column for column in table.columns if key(column) == wanted]
    if not matches and (spelt := cicflowmeter_key(words(name))):
        matches = [it for it in table.columns if cicflowmeter_key(words(it)) == spelt]
    if len(matches) > 1:
        raise TocsinError(f'"{name}" could be any of the columns {listed(matches)}.')
    return matches[0] if matches else None


def named(table: pl.DataFrame, name: str) -> str:
    """Like `find`, but raises an error with suggestions if the column is missing."""
    if (column := find(table, name)) is not None:
        return column
    close = get_close_matches(name, table.columns)
    hint = f"Did you mean {listed(close)}?" if close else f"It has {listed(table.columns)}."
    raise TocsinError(f'The table has no column "{name}". {hint}')


def listed(names: Sequence[str], limit: int = 6) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(f'"{name[:60]}"' for name in names[:limit]) + rest
