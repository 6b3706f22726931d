"""Accounts, shares and paths, in the form that events have whatever their source."""

import polars as pl


def share_name(path: pl.Expr) -> pl.Expr:
    r"""`ADMIN$` of `\\server\ADMIN$`."""
    return path.str.extract(r"([^\\]+)\\*$")


def within_share(path: pl.Expr) -> pl.Expr:
    return path.str.strip_chars_start("\\").replace("<share_root>", "")


def pipe_name(path: pl.Expr) -> pl.Expr:
    return within_share(path).str.replace(r"(?i)^pipe\\", "")


def account_columns(name: pl.Expr) -> dict[str, pl.Expr]:
    r"""`user` and `domain`, of `user`, `DOMAIN\user` or `user@domain`."""
    return {
        "user": name.str.replace(r"^[^\\=]*\\", "").str.replace(r"^([^=@][^=]*)@[^@]*$", "${1}"),
        "domain": pl.coalesce(
            name.str.extract(r"^([^\\=]+)\\"), name.str.extract(r"^[^=@][^=]*@([^@]+)$")
        ),
    }
