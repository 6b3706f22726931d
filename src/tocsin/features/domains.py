"""Names split at the domain that somebody registered."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import polars as pl


def with_domains(named: pl.LazyFrame) -> pl.LazyFrame:
    """Add each `name`'s registered `domain` (or ""), and `is_public` if its suffix exists."""
    rules, name = _suffix_rules(), pl.col("name")
    # The leftmost match is the longest suffix. No name holds a line break, so one marks the end.
    endings = ("." + name + "\n").str.extract_many(rules["ending"].implode(), leftmost=True)
    labels = endings.list.first().replace_strict(rules["ending"], rules["labels"], default=None)
    is_public = pl.col("labels").is_not_null()
    # A tunnel that talks straight to its server needs no domain, and its names end in data.
    has_domain = is_public | name.str.contains(r"(^|\.)[a-z][a-z-]{0,14}$")
    domain = name.str.split(".").list.tail(pl.col("labels").fill_null(2)).list.join(".")
    return (
        named.with_columns(labels=labels)
        .with_columns(domain=pl.when(has_domain).then(domain).otherwise(pl.lit("")))
        .with_columns(is_public=is_public)
        .drop("labels")
    )


def is_rented(name: pl.Expr) -> pl.Expr:
    """Whether a name lies under a domain whose owner hands out names, as dynamic DNS does."""
    endings = _suffix_rules().filter("is_private")["ending"]
    return (name + "\n").str.contains_any(endings.to_list())


@cache
def _suffix_rules() -> pl.DataFrame:
    """Each `ending` of the Public Suffix List, with the `labels` of a domain that has it."""
    package = find_spec("publicsuffixlist")  # Importing it would cost more than reading its file.
    assert package and package.origin
    text = Path(package.origin).with_name("public_suffix_list.dat").read_text(encoding="utf-8")
    public, private = (
        [line for line in part.splitlines() if line and not line.startswith("//")]
        for part in text.split("// ===BEGIN PRIVATE DOMAINS===")
    )
    lines = public + private
    rule = pl.col("rule")
    return (
        pl.DataFrame({"rule": [line if line.isascii() else _punycode(line) for line in lines]})
        .select(
            ending="." + rule.str.strip_chars_start("*.!") + "\n",
            # "!" marks a name that a wildcard covers and that is no suffix after all.
            labels=rule.str.count_matches(".", literal=True) + 2 - rule.str.starts_with("!"),
            is_private=pl.int_range(pl.len()) >= len(public),
        )
        .group_by("ending")
        .max()
    )


def _punycode(rule: str) -> str:
    labels = rule.split(".")
    return ".".join(x if x.isascii() else f"xn--{x.encode('punycode').decode()}" for x in labels)
