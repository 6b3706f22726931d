"""Ordinal encoding of a table as a float matrix, the same in training and in scoring."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.records.tally import Tally
from tocsin.stored import Floats, Stored, require

MAX_LEVELS = 255  # Rarer categories share the code of unseen ones.
_MISSING = ["", "-", "?", "na", "n/a", "nan", "null", "none"]
_BOOLEANS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Feature(Stored, kind="feature"):
    name: str
    levels: tuple[str, ...] | None = None  # Its categories, commonest first. None for a number.

    def __post_init__(self) -> None:
        require(len(set(self.levels or ())) == len(self.levels or ()), "a category is repeated")


@dataclass(frozen=True)
class Encoding(Stored, kind="encoding"):
    """One matrix column for each feature.

    A number stays as it is. A category becomes its rank among the levels, and an unseen one the
    rank after the last. Whatever is missing or infinite becomes NaN.
    """

    features: tuple[Feature, ...]

    @classmethod
    def fit(cls, table: Iterable[pl.Series]) -> "Encoding":
        return cls(tuple(map(_feature, table)))

    def matrix(self, table: pl.DataFrame, tally: Tally | None = None, first_row: int = 1) -> Floats:
        """Encode a table. `first_row` numbers its rows in errors, if it is part of a longer one."""
        found = [columns.find(table, feature.name) for feature in self.features]
        if absent := [f.name for f, name in zip(self.features, found, strict=True) if name is None]:
            raise TocsinError(
                f"The table lacks {len(absent)} of the model's {len(found)} features: "
                f"{columns.listed(absent)}. Add them, or train a model on tables like this one. "
                "`tocsin lab compare --test` uses the columns that two tables share."
            )
        matrix = np.empty((table.height, len(found)), np.float32, order="F")
        for index, (feature, name) in enumerate(zip(self.features, found, strict=True)):
            column = table[str(name)]
            if feature.levels is None:
                values = _numbers(column, tally or Tally(), first_row)
            else:
                values = _ranks(column, feature.levels)
            cells = matrix[:, index]
            cells[:] = values.cast(pl.Float32).to_numpy()
            cells[np.isinf(cells)] = np.nan
        return matrix


def is_encodable(column: pl.Series) -> bool:
    return not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object))


def _feature(column: pl.Series) -> Feature:
    if _is_number(column):
        return Feature(column.name)
    text = _text(column).drop_nulls().rename("level")
    if 10 * _parse_numbers(text).null_count() <= len(
        text
    ):  # A stray word does not make a category.
        return Feature(column.name)
    counts = text.value_counts().sort("count", "level", descending=[True, False])
    return Feature(column.name, tuple(counts["level"].head(MAX_LEVELS)))


def _is_number(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Duration)


def _text(column: pl.Series) -> pl.Series:
    if not is_encodable(column):
        raise TocsinError(f'Column "{column.name}" holds neither numbers nor text.')
    text = column.cast(pl.String)
    spellings = text.unique()
    tidy = spellings.str.strip_chars().str.to_lowercase().replace(_MISSING, [None])
    return text if tidy.equals(spellings) else text.replace_strict(spellings, tidy)


def _parse_numbers(text: pl.Series) -> pl.Series:
    return text.replace(_BOOLEANS).cast(pl.Float64, strict=False)


def _numbers(column: pl.Series, tally: Tally, first_row: int) -> pl.Series:
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if _is_number(column):
        return column
    text = _text(column)
    numbers = _parse_numbers(text)
    unread = (text.is_not_null() & numbers.is_null()).arg_true()
    if len(unread):
        where = f'row {first_row + unread[0]:,}: {column.name} is "{column[unread[0]]!s:.40}"'
        if 2 * len(unread) > text.count():
            raise TocsinError(f"In {where}, not a number as it was in training.")
        tally.skip("value_not_a_number", len(unread), where)
    return numbers


def _ranks(column: pl.Series, levels: tuple[str, ...]) -> pl.Series:
    text = _text(column)
    ranks = text.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Float32)
    return ranks.fill_null(len(levels)).set(text.is_null(), None)
