"""Infers which columns of a plain table are numeric."""

from collections.abc import Collection

import polars as pl

from tocsin.records.tally import Tally
from tocsin.sources.tabular.number_formats import plain_numbers
from tocsin.sources.tabular.values import decimals, is_blank, only

_SAMPLED_ROWS = 20
_STRAY_TEXT = 0.01  # A column with no more than this share of words is one of numbers.


def with_numbers(text: pl.DataFrame, separator: str, textual: Collection[str]) -> pl.DataFrame:
    """Make numeric the columns that hold nothing else, but for the `textual` ones."""
    open_to_doubt = text.drop(textual)
    cast = pl.DataFrame(list(map(_cast, open_to_doubt)))
    if any(map(_has_numbers, cast.select(pl.col(pl.String)))):
        cast = pl.DataFrame(list(map(_cast, plain_numbers(open_to_doubt, separator))))
    return text.with_columns(cast.select(pl.selectors.numeric()).get_columns())


def settle_types(
    table: pl.DataFrame, separator: str, textual: Collection[str], name: str, tally: Tally
) -> pl.DataFrame:
    """Convert the text columns that hold numbers, apart from gaps and a few stray words."""
    text = table.select(pl.col(pl.String))
    mixed = pl.DataFrame([it for it in text if it.name not in textual and _has_numbers(it)])
    table = table.with_columns(
        _numbers_or_text(tidy, mixed[tidy.name], name, tally)
        for tidy in plain_numbers(mixed, separator)
    )
    return table.with_columns(map(_words, table.select(pl.col(pl.String))))


def starts_with_units(text: pl.DataFrame, separator: str) -> bool:
    """Whether the first row has no number, and has words or dashes over two columns of numbers."""
    cells = pl.Series(text.row(0) if text.height else (), dtype=pl.String)
    if decimals(cells).count() > 1:
        return False
    top = plain_numbers(text.head(_SAMPLED_ROWS), separator)
    firsts = [column[:1].alias("") for column in top if _is_numeric(column[1:])]
    if len(firsts) < 2:
        return False
    row = pl.concat(firsts)
    # A record may lack all its numbers, but then it has words elsewhere.
    return decimals(row).count() == 0 and (is_blank(cells).all() or not is_blank(row).all())


def ends_with_totals(text: pl.DataFrame) -> bool:
    """Whether the last row is called "Total", and has an empty cell, as sums leave."""
    last = [(cell or "").strip(" :").lower() for row in text.tail(1).rows() for cell in row[:2]]
    return not {"total", "totals", "grand total", "sum"}.isdisjoint(last) and None in text.row(-1)


def _is_numeric(text: pl.Series) -> bool:
    return bool(0 < decimals(text).count() == (~is_blank(text)).sum())


def _cast(text: pl.Series) -> pl.Series:
    """The column as numbers, if that is all that it holds."""
    for dtype in (pl.Int64, pl.Float64):
        if text.head(50).cast(dtype, strict=False).count() == text.head(50).count():
            numbers = text.cast(dtype, strict=False)
            if numbers.count() == text.count():
                return numbers
    return text


def _has_numbers(text: pl.Series) -> bool:
    return text.str.contains(r"^[\s\d.,'eE+-]*\d\s*$").any()


def _words(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return only(text, ~text.is_in(["", "?"]))


def _numbers_or_text(tidy: pl.Series, written: pl.Series, name: str, tally: Tally) -> pl.Series:
    if (numbers := _cast(tidy)).dtype.is_numeric():
        return numbers
    numbers = decimals(tidy)
    words = written.filter(numbers.is_null() & ~is_blank(written))
    # A word among one or two numbers is a class of its own, as in a label.
    min_distinct = 3 if len(words) else 1
    if numbers.drop_nulls().n_unique() < min_distinct or len(words) > _STRAY_TEXT * len(written):
        return written
    if len(words):
        where = f'{name}, column {written.name}: "{words[0][:60]}"'
        tally.skip("cell_not_a_number", len(words), where)
    return _cast(only(tidy.str.strip_chars(), numbers.is_not_null()))
