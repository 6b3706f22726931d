"""Feeds with an indicator on each line: plain and defanged lists, and hosts files."""

import polars as pl

from tocsin.intel.entries import changed_where, entries
from tocsin.intel.indicators import refang

COMMENT = r"^(?:[#!]|;\s|;[^;]*$|;+$|//|\[Adblock)"
# A hosts file sends each bad name to an address that leads nowhere.
HOSTS_LINE = r"^(?:0(?:\.0\.0\.0)?|127\.0\.0\.1|::1?)\s+[^\s#]"
_STOCK_HOSTS = r"^\S+\s+(?:local(?:host\S*)?|broadcasthost|ip6-\S+|0\.0\.0\.0)(?:\s|$)"


def read_list(lines: pl.DataFrame) -> pl.DataFrame:
    """`lines` has the `line` and `text` of all but the blank lines and the comments."""
    has_more = lines["text"].str.contains(r"\s")
    rest = lines.filter(has_more).remove(pl.col("text").str.contains(_STOCK_HOSTS))
    texts = changed_where(
        refang(rest["text"]), r"[^\S ]", lambda it: it.str.replace_all(r"\s", " ")
    )
    rest, text = rest.with_columns(texts), pl.col("text")
    is_hosts = texts.str.contains(HOSTS_LINE)
    names, comment = (text.str.splitn("#", 2).struct[n] for n in range(2))
    hosts = (
        rest.filter(is_hosts)
        .with_columns(text=names.str.split(" ").list.slice(1), description=comment)
        .explode("text")
        .filter(text != "")
    )
    first, remark = (text.str.splitn(" ", 2).struct[n] for n in range(2))
    noted = rest.filter(~is_hosts).with_columns(
        text=first.str.strip_chars_end(",;"), description=remark.str.strip_chars_start(" #;/-")
    )
    return pl.concat(map(entries, (lines.filter(~has_more), hosts, noted)))
