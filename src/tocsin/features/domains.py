"""Names split at the domain that somebody registered."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from tocsin.features.merging import MAX, merge_by_key

_MANY_NAMES = 5_000  # From here, choosing among the rules costs more than it saves.


def with_domains(named: pl.DataFrame) -> pl.DataFrame:
    """Add each `name`'s registered `domain` (or ""), and `is_public` if its suffix exists."""
    rules, name = _rules_for(named["name"]), pl.col("name")
    # The leftmost match is the longest suffix. No name holds a line break, so one marks the end.
    endings = ("." + name + "\n").str.extract_many(rules["ending"].implode(), leftmost=True)
    labels = endings.list.first().replace_strict(
        rules["ending"], rules["labels"], default=None, return_dtype=pl.UInt32
    )
    is_public = pl.col("labels").is_not_null()
    # A tunnel that talks straight to its server needs no domain, and its names end in data.
    has_domain = is_public | name.str.contains(r"(^|\.)[a-z][a-z-]{0,14}$")
    domain = name.str.split(".").list.tail(pl.col("labels").fill_null(2)).list.join(".")
    return (
        named.with_columns(labels=labels)
        .with_columns(
            domain=pl.when(has_domain).then(domain).otherwise(pl.lit("")), is_public=is_public
        )
        .drop("labels")
    )


def is_rented(name: pl.Expr, names: pl.Series) -> pl.Expr:
    """Whether each of the names lies under a domain that hands out names, as dynamic DNS does."""
    endings = _rules_for(names.unique()).filter("is_private")["ending"]
    return (name + "\n").str.contains_any(pl.lit(endings.to_list(), pl.List(pl.String)))


def _rules_for(names: pl.Series) -> pl.DataFrame:
    """The rules that could match the names. A matcher for all takes over 10 ms to build."""
    if names.count() == 0:
        return _as_rules([], [])
    rules = _suffix_rules(with_punycode=names.str.contains("xn--", literal=True).any())
    if len(names) >= _MANY_NAMES:
        return rules
    tails = names.str.split(".").list.tail(2).list.join(".").unique()
    top_levels = tails.str.split(".").list.last()
    return rules.filter(rules["tail"].is_in(pl.concat([tails, top_levels]).implode()))


@cache
def _suffix_rules(with_punycode: bool) -> pl.DataFrame:
    """The Public Suffix List. Its international rules are slow to encode, and seldom needed."""
    package = find_spec("publicsuffixlist")  # Importing it would cost more than reading its file.
    assert package and package.origin
    text = Path(package.origin).with_name("public_suffix_list.dat").read_text(encoding="utf-8")
    public, private = (
        [
            line if line.isascii() else _punycode(line)
            for line in part.splitlines()
            if line and line[0] != "/" and (with_punycode or line.isascii())
        ]
        for part in text.split("// ===BEGIN PRIVATE DOMAINS===")
    )
    return _as_rules(public, private)


def _as_rules(public: list[str], private: list[str]) -> pl.DataFrame:
    """Each `ending`, with its last two labels as `tail` and the `labels` of a domain under it."""
    rule = pl.col("rule")
    suffix = rule.str.strip_chars_start("*.!")
    rules = pl.DataFrame({"rule": public + private}, {"rule": pl.String}).select(
        ending="." + suffix + "\n",
        tail=suffix.str.split(".").list.tail(2).list.join("."),
        # "!" marks a name that a wildcard covers and that is no suffix after all.
        labels=rule.str.count_matches(".", literal=True) + 2 - rule.str.starts_with("!"),
        is_private=pl.int_range(pl.len()) >= len(public),
    )
    return merge_by_key(rules, ["ending", "tail"], {"labels": MAX, "is_private": MAX})


def _punycode(rule: str) -> str:
    labels = rule.split(".")
    return ".".join(x if x.isascii() else f"xn--{x.encode('punycode').decode()}" for x in labels)
