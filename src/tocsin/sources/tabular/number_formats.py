"""Rewrites numbers that a spreadsheet has formatted: 1,234.5 or 1.234,5 or 1 234,5."""

import polars as pl

_SAMPLED_ROWS = 2000
_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_IPV4 = rf"^\s*{_OCTET}(?:\.{_OCTET}){{3}}\s*$"  # 192.168.100.148 is no number with three points.


def _shows(mark: str, grouping: str) -> str:
    """A number that makes sense only if `mark` is the decimal one. 1,234 could be either."""
    mark, grouping = f"[{mark}]", f"[{grouping}]"
    return (
        rf"^\s*-?(?:[\d\s']*\d{mark}(?:\d\d?|\d{{4,}})|(?:0|\d{{4,}}){mark}\d+"
        rf"|\d{{1,3}}(?:{grouping}\d{{3}})+{mark}\d+|\d{{1,3}}(?:{grouping}\d{{3}}){{2,}})"
        r"(?:[eE][-+]?\d+)?\s*$"
    )


def plain_numbers(cells: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Rewrite formatted numbers in text columns. One decimal mark is inferred for the table."""
    cells = cells.with_columns(pl.all().str.normalize("NFKC"))
    sample = cells.head(_SAMPLED_ROWS).unpivot()["value"] if cells.width else pl.Series([""])
    sample = sample.filter(~sample.str.contains(_IPV4))
    commas, points = (sample.str.contains(_shows(*marks)).sum() for marks in (",.", ".,"))
    if commas > points:
        return pl.DataFrame([_as_plain_numbers(column, ",", ".") for column in cells])
    grouping = "," if points or separator == "," else ""
    return pl.DataFrame(
        [
            column if _is_plain(column) else _as_plain_numbers(column, ".", grouping)
            for column in cells
        ]
    )


def _is_plain(column: pl.Series) -> bool:
    return not column.str.contains(r"\d[,'\s]\d").any()


def _as_plain_numbers(column: pl.Series, mark: str, grouping: str) -> pl.Series:
    gap = rf"[{grouping}'\s]"
    number = rf"^\s*-?(?:\d+|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+)(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?\s*$"
    plain = column.str.replace_all(gap, "").str.replace(mark, ".", literal=True)
    is_number = column.str.contains(number).fill_null(False)
    if mark == "," and 2 * column.str.contains(_IPV4).sum() > is_number.sum():
        return column
    return plain.zip_with(is_number, column)
