"""The common schema that every feed format is read into."""

from collections.abc import Callable

import polars as pl

from tocsin.records.flow import TIME

ENTRY = pl.Schema(
    {
        "line": pl.UInt32(),  # Or the entry's number, in a document.
        "text": pl.String(),  # As published.
        "description": pl.String(),
        "valid_until": TIME,
        "skipped": pl.String(),  # Why it cannot be used.
    }
)
OTHER_TYPE, NOT_FOR_DETECTION = "type_not_seen_in_traffic", "not_for_detection"


def entries(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with exactly the columns of an entry. Those that they lack are null."""
    return rows.select(
        (pl.col(name) if name in rows else pl.lit(None)).cast(type).alias(name)
        for name, type in ENTRY.items()
    )


def changed_where(
    texts: pl.Series, pattern: str, change: Callable[[pl.Series], pl.Series]
) -> pl.Series:
    """Apply a costly change only to the texts that have the pattern, which is most often few."""
    rows = texts.str.contains(pattern).arg_true()
    return texts.clone().scatter(rows, change(texts.gather(rows))) if len(rows) else texts
