"""How one of Zeek's logs is declared."""

from collections.abc import Callable, Mapping
from functools import partial

import polars as pl

from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import EPOCH

BLANKS = ("-", "(empty)")
# A set or a vector. `zeek_log` makes it a list, however it was written.
LIST = values.ValueType("a list", pl.String(), lambda column: column, may_be_null=True)
CONNECTION = {
    "start": Field(EPOCH, "ts"),
    "link": Field(values.TEXT, "uid"),
    "src_ip": Field(values.ADDRESS, "id.orig_h"),
    "src_port": Field(values.PORT, "id.orig_p"),
    "dst_ip": Field(values.ADDRESS, "id.resp_h"),
    "dst_port": Field(values.PORT, "id.resp_p"),
}
_ESCAPES = {"\\\\": "\\"} | {f"\\x{code:02x}": chr(code) for code in range(0x20, 0x7F)}


def zeek_log(
    name: str,
    fields: Mapping[str, Field],
    marks: tuple[str, ...],
    convert: Callable[[pl.DataFrame], Records],
    where: pl.Expr | None = None,
    required: tuple[str, ...] = ("start", "src_ip", "dst_ip"),
) -> Layout:
    """The layout of one log.

    A row is of this log if it has a value in any of the fields `marks`, and meets `where`.
    `convert` gets those rows with `fields`, the connection's columns, `time`, and Zeek's `uid` as
    `link`.
    """
    is_marked = has(*marks) & pl.col("state").is_null()  # Sites add fields to conn.log, too.
    return Layout(
        name=name,
        fields={**CONNECTION, "state": Field(None, "conn_state"), **fields},
        marks=(),
        cues=marks,
        wanted=is_marked if where is None else is_marked & where,
        required=required,
        blanks=BLANKS,
        convert=partial(_convert_rows, convert, fields),
    )


def has(*fields: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).is_not_null() for name in fields)


def text(*spellings: str) -> Field:
    return Field(values.TEXT, *spellings)


def _convert_rows(
    convert: Callable[[pl.DataFrame], Records],
    fields: Mapping[str, Field],
    rows: pl.DataFrame,
    header: Header,
) -> Records:
    tidied = []
    for name, field in fields.items():
        if field.kind is LIST:
            tidied.append(_as_list(rows[name], header))
        elif field.kind is values.TEXT and _has_escapes(rows[name], header):
            tidied.append(rows[name].str.replace_many(_ESCAPES))
    return convert(rows.with_columns(*tidied, time="start"))


def _has_escapes(column: pl.Series, header: Header) -> bool:
    return header.syntax == "zeek" and bool(column.str.contains("\\", literal=True).any())


def _as_list(column: pl.Series, header: Header) -> pl.Series:
    if isinstance(column.dtype, pl.List):
        return column.cast(pl.List(pl.String))
    column = column.cast(pl.String)
    items = column.replace("", None).str.split(header.set_separator)
    # Polars gives a list of JSON as its text, and a spreadsheet's cell may hold that too.
    if header.syntax != "zeek" and (is_json := column.str.starts_with("[")).any():
        bare = column.str.strip_prefix("[").str.strip_suffix("]").str.strip_chars('"')
        of_json = (
            bare.replace("", None).str.replace_all('","', '", "', literal=True).str.split('", "')
        )
        return of_json.zip_with(is_json.fill_null(False), items)
    if _has_escapes(column, header):
        return items.list.eval(pl.element().str.replace_many(_ESCAPES))
    return items
